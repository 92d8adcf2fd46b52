# @package _global_
# Carlini and Wagner's table on MNIST, with their schedules too (for an accelerator)
#   jaxtilt experiment=paper/mnist_attack_comparison
# Published average case: L0 16, L2 1.76, L∞ 0.16; JSMA on logits 56; BIM 0.19.
# Measured with model=he_convnet: 14.6, 1.67, 0.147; 71; 0.20.
# The *_literal attacks take nearly all of the time.
defaults:
  - /experiment/attack_comparison
  - _self_
  - override /data: mnist
  - override /recipe: carlini

attack:
  images: 1000
  methods:
    - cw_l0
    - cw_l0_literal
    - jsma_logits
    - jsma_probabilities
    - cw_l2
    - cw_l2_literal
    - deepfool
    - cw_linf
    - cw_linf_literal
    - fgsm
    - bim

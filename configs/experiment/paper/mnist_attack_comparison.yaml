# @package _global_
# Carlini and Wagner's table on MNIST, with their schedules too (for an accelerator)
#   jaxtilt experiment=paper/mnist_attack_comparison
# Measured with model=he_convnet: L0 14.6, L2 1.67, L∞ 0.147; JSMA on logits 71; BIM 0.20.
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

published:
  same: [model, recipe, checkpoint, classifier]
  figures:
    Carlini and Wagner (2017):
      "Mean distance, average case: cw_l0": "16"
      "Mean distance, average case: cw_l0_literal": "16"
      "Mean distance, average case: cw_l2": "1.76"
      "Mean distance, average case: cw_l2_literal": "1.76"
      "Mean distance, average case: cw_linf": "0.16"
      "Mean distance, average case: cw_linf_literal": "0.16"
      "Mean distance, average case: jsma_logits": "56"
      "Mean distance, average case: bim": "0.19"

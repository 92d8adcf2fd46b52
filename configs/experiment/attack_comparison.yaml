# @package _global_
# Carlini and Wagner's table: eight attacks, for the best, average and worst target
#   jaxtilt experiment=attack_comparison    (35 s on two cores; Carlini-Wagner wins in each norm)
defaults:
  - /data: mnist_sample
  - /model: convnet
  - /recipe: quick
  - _self_

experiment: attack_comparison
checkpoint: null # a model file or a training run's folder, in place of model and recipe
attack:
  images: 14
  targets: 9
  methods: [cw_l0, jsma_logits, jsma_probabilities, cw_l2, deepfool, cw_linf, fgsm, bim]

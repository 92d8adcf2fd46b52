# @package _global_
# Defensive distillation stops JSMA, and nothing else
#   jaxtilt experiment=distillation    (a minute on two cores)
# Expected: at T=100 JSMA's success falls from 90% to 0%; Carlini-Wagner's stays at 100%.
defaults:
  - /data: mnist_sample
  - /model: tiny_convnet
  - /recipe: brisk
  - _self_

experiment: distillation
temperatures: [1, 5, 20, 100]
warm_epochs: 0 # epochs at T=1 before teacher and student start
attack:
  images: 50
  budget: 112 # the values that JSMA may change
  norms: [l0, l2, linf] # Carlini-Wagner's
comparison: # attack_comparison on the last student; null skips it
  images: 5
  targets: 9
  methods: [cw_l0, jsma_logits, jsma_probabilities, cw_l2, deepfool, cw_linf, fgsm, bim]

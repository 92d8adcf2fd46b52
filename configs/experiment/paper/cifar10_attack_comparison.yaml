# @package _global_
# Carlini and Wagner's table on CIFAR-10, with their schedules too (for an accelerator)
#   jaxtilt experiment=paper/cifar10_attack_comparison
defaults:
  - /experiment/paper/mnist_attack_comparison
  - _self_
  - override /data: cifar10

model:
  channels: [64, 128]
  hidden: [256, 256]

published:
  same: [model, recipe, checkpoint, classifier]
  figures:
    Carlini and Wagner (2017):
      "Mean distance, average case: cw_l0": "13"
      "Mean distance, average case: cw_l0_literal": "13"
      "Mean distance, average case: cw_l2": "0.33"
      "Mean distance, average case: cw_l2_literal": "0.33"
      "Mean distance, average case: cw_linf": "0.013"
      "Mean distance, average case: cw_linf_literal": "0.013"
      "Mean distance, average case: jsma_logits": "58"
      "Mean distance, average case: bim": "0.014"

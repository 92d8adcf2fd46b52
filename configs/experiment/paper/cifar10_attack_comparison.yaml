# @package _global_
# Carlini and Wagner's table on CIFAR-10, with their schedules too (for an accelerator)
#   jaxtilt experiment=paper/cifar10_attack_comparison
# Published average case: L0 13, L2 0.33, L∞ 0.013; JSMA on logits 58; BIM 0.014.
defaults:
  - /experiment/paper/mnist_attack_comparison
  - _self_
  - override /data: cifar10

model:
  channels: [64, 128]
  hidden: [256, 256]

# @package _global_
# Defensive distillation on CIFAR-10, from T=1 to 100 (for an accelerator)
#   jaxtilt experiment=paper/cifar10_distillation
# Published at T=100: Carlini-Wagner succeeds everywhere, at L0 15 pixels, L2 0.60 and L∞ 0.023.
defaults:
  - /experiment/paper/mnist_distillation
  - _self_
  - override /data: cifar10

model:
  channels: [64, 128]
  hidden: [256, 256]

# @package _global_
# Adversarial training on all of MNIST at ε=0.3
#   jaxtilt experiment=robust_mnist    (for an accelerator)
# Expected: 99.5% clean, and 93.7% under `evaluate`.
defaults:
  - adversarial_training
  - _self_
  - override /data: mnist
  - override /model: he_convnet

model:
  dropout: 0
recipe:
  epochs: 20
  batch_size: 256
  learning_rate: 1.5e-3
  warmup: 0.02
methods: [natural, pgd]
inner:
  steps: 15
  step_size: 0.04
  ramp: 0.25
attack:
  images: 1000
landscape:
  restarts: 300

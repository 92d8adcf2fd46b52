# @package _global_
# Madry's CIFAR-10 model: a WRN-34-10 against PGD-7 at ε=8/255 (hours on an accelerator)
#   jaxtilt experiment=paper/cifar10_adversarial_training
# Published: 87.3% clean, 45.8% under PGD-20, 44.0% under AutoAttack.
defaults:
  - /data: cifar10
  - /model: wrn
  - /recipe: adam
  - _self_

experiment: adversarial_training
model:
  depth: 34
  width: 10
recipe: # 80,000 steps, with the rate cut after 40,000 and 60,000
  epochs: 205
  batch_size: 128
  optimizer: sgd
  learning_rate: 0.1
  weight_decay: 2e-4
  schedule: steps
  milestones: [102, 153]
  flip: true
  shift: 4
methods: [natural, pgd]
norm: linf
epsilon: 0.0313725
inner:
  steps: 7
  step_size: 0.0078431
  ramp: 0
  beta: 6
attack:
  images: 1000
  steps: 20
  effort: 1
landscape:
  images: 5
  steps: 100
  restarts: 1000

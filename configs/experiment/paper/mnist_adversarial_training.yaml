# @package _global_
# Madry's MNIST model: 100,000 steps against PGD-40 at ε=0.3 (needs an accelerator)
#   jaxtilt experiment=paper/mnist_adversarial_training
defaults:
  - /experiment/adversarial_training
  - _self_
  - override /data: mnist
  - override /model: madry

recipe:
  epochs: 84
  batch_size: 50
  learning_rate: 1e-4
  schedule: constant
inner:
  steps: 40
  step_size: 0.01
  ramp: 0
attack:
  images: 10000
landscape:
  images: 5
  restarts: 10000

published:
  same: [model, norm, epsilon, inner.steps, inner.step_size]
  figures:
    Madry et al. (2018):
      Accuracy, clean: "98.8%"
      Accuracy, FGSM: "95.6%"
      Accuracy, PGD: "93.2%"
      Accuracy, evaluate: "88.5% (AutoAttack)"

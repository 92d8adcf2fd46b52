# @package _global_
# Section 4.2: the 4-layer MLP on SVHN, k=40, d=32 (hours on a CPU)
#   jaxtilt experiment=paper/svhn_tilt
defaults:
  - /experiment/tilt_mlp
  - _self_
  - override /data: svhn
  - override /recipe: adam # only as a base: the settings below replace it

data:
  extra: true
recipe:
  epochs: 50
  batch_size: 32
  optimizer: sgd
  learning_rate: 1e-4
  momentum: 0.9
  weight_decay: 0.1 # a Keras L2 penalty of 5e-2
  schedule: steps
  milestones: [30, 40]
tilt:
  k: 40
  d: 32

published:
  same: [model, recipe, tilt.layer, attack.confidence]
  figures:
    Tanay, Andrews and Griffin (2018):
      Accuracy, original: "92.0%"
      Accuracy, tilted: "92.0%"
      Median L2, original: "1.5"
      Median L2, tilted: "0.067"

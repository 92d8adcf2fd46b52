# @package _global_
# Plain distillation: a small student learns from a larger teacher
#   jaxtilt experiment=compression    (30 s on two cores)
# Expected, over three seeds: a teacher does not help: 94.9% from the labels, 94.7% at T=1, 93.6% at T=4.
defaults:
  - distillation
  - _self_

student:
  name: mlp
  hidden: [32]
recipe:
  epochs: 30
  shift: 1
temperatures: [1, 4]
attack:
  norms: []
comparison: null

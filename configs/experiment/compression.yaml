# @package _global_
# Plain distillation: a small student learns from a larger teacher
#   jaxtilt experiment=compression    (30 s on two cores)
# Expected: a teacher at 98.6% does not help: 95.5% from the labels, 95.1% at T=1, 93.8% at T=4.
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

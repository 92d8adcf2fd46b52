# @package _global_
# Plain distillation: a small student learns from a larger teacher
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

# @package _global_
# Athalye et al.'s threat model, CIFAR-10 at ε=0.031, on a WRN (needs an accelerator)
#   jaxtilt experiment=paper/cifar10_obfuscation
# The defences are examples of each kind that the paper breaks, not its own models.
defaults:
  - /data: cifar10
  - /model: wrn
  - /recipe: fast_wrn
  - _self_

experiment: obfuscation
defences: [none, bit_depth, jpeg, resizing, dither, purifier, saturation]
defence:
  bits: 3
  quality: 75
  smallest: 0.9
  roughness: 8
  components: 1000
  factor: 1024
norm: linf
epsilon: 0.031
attack:
  images: 1000
  steps: 100
  queries: 5000
  draws: 32

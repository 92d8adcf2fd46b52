# @package _global_
# Six defences that only obfuscate gradients: diagnosed, then broken
#   jaxtilt experiment=obfuscation    (two minutes on two cores)
# Expected: plain PGD leaves up to 94% of the images correct, and with the counters at most 2%.
# To diagnose your own model: defences=none with checkpoint=PATH or classifier._target_=NAME
defaults:
  - /data: mnist_sample
  - /model: tiny_convnet
  - /recipe: brisk
  - _self_

experiment: obfuscation
defences: [none, bit_depth, jpeg, resizing, dither, purifier, saturation]
defence:
  bits: 3 # bit_depth
  quality: 75 # jpeg
  smallest: 0.6 # resizing; a model trained here sees the same resizing
  roughness: 8 # dither
  components: 200 # purifier
  factor: 1024 # saturation
norm: linf # l2 or l1
epsilon: 0.22
attack:
  images: 100
  steps: 50
  queries: 500
  draws: 32

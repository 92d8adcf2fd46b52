# @package _global_
# Tilt a layer of an MLP: as accurate as before, and far more fragile
#   jaxtilt experiment=tilt_mlp    (13 s on two cores; 6 s for each further k)
# Expected: 94.9% accurate before and after; the median L2 falls from 2.85 to 0.057.
defaults:
  - /data: mnist_sample
  - /model: mlp
  - optional /recipe: mlp/${data} # where there is no such file, the same as recipe=adam
  - _self_

experiment: tilt_mlp
tilt:
  k: 400 # one value or a list, like d; on CIFAR-10, 100 keeps the accuracy
  d: 32
  layer: Dense_0
  controls: false # also tilt along random and along high-variance directions
attack:
  images: 1000
  eight_bit: true # attack again with 8-bit images only

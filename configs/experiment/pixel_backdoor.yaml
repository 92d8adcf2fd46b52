# @package _global_
# Wire one pixel straight to one logit of an MLP
#   jaxtilt experiment=pixel_backdoor    (10 s on two cores)
# Expected: no prediction changes; the median L2 to class 0 falls from 3.6 to 21/k.
defaults:
  - /data: mnist_sample
  - /model: mlp
  - /recipe: adam
  - _self_

experiment: pixel_backdoor
tilt:
  k: [100, 1000, 10000]
  pixel: [0, 0, 0] # row, column, channel
  target: 0
attack:
  images: 1000

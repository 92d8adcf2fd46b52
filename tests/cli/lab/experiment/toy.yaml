# @package _global_
defaults:
  - /data: mnist_sample
  - _self_

experiment: lab.toy
tilt:
  k: 1

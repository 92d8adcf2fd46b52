# @package _global_
# Tilt a layer of a finished model, and write the tilted model
#   jaxtilt experiment=tilt checkpoint=net.onnx data=mnist tilt.k=400    (writes tilted.onnx)
#   jaxtilt experiment=tilt    (trains an MLP to tilt)
# Expected of the last: 94.9% accurate before and after; the median L2 falls from 2.66 to 0.0023.
defaults:
  - /data: mnist_sample
  - /model: mlp
  - /recipe: adam
  - _self_

experiment: tilt
checkpoint: null # an ONNX file, a saved model, a training run's folder or hf://NAME
tilt:
  k: null # one value or a list; by default the largest that keeps the answers
  d: null # one value or a list; by default 32, or fewer for a layer with few flat directions
  layer: null # by default the first
  loss: 0.01 # the share of answers that may change when k is chosen
  controls: false # also tilt along random and along high-variance directions
attack:
  images: null # 200, or fewer for a costly model

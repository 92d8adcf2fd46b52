# @package _global_
# The matrix of transfer: how often images built on one model fool each of the others
#   jaxtilt experiment=transfer checkpoints=[a.onnx,b.onnx,c.onnx] data=cifar10
#   jaxtilt experiment=transfer    (20 s on one core)
# Expected: between three twins, about 27% of the images transfer at 0.2 in L∞.
defaults:
  - /data: mnist_sample
  - /model: tiny_convnet
  - /recipe: quick
  - _self_

experiment: transfer
checkpoints: [] # model files or training runs' folders, in place of model and recipe
twins: 3 # without checkpoints, how many models to train from different seeds
attack:
  images: null # 500, or fewer for a costly model
  norm: linf
  epsilon: null # in L∞, 8/255 for colour images and 0.2 for grey ones
  method: adaptive_warp # or any of mi_fgsm, di_fgsm and bsr, also several
  ensemble: false # also attack each model from all the others together
  targeted: false
  eight_bit: false

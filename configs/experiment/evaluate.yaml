# @package _global_
# How robust a model is: a checkpoint, your own classifier, or one trained here
#   jaxtilt experiment=evaluate    (17 s on two cores)
# Expected: 96.6% accurate, with median distances of 0.097 in L∞, 1.18 in L2 and 8 in L0.
defaults:
  - /data: mnist_sample
  - /model: small_convnet
  - /recipe: quick
  - _self_

experiment: evaluate
checkpoint: null # a model file, a training run's folder or a list of them, in place of model and recipe
attack:
  images: null # all for a finished model, 500 for one that is trained here, fewer for a costly one
  norm: [linf, l2, l0]
  epsilon: null # such as 8/255, in one norm; without it, the smallest distances
  effort: 1
  eight_bit: false
  access: null # scores or labels, to use less than the model gives
  queries: null # a cap for each image; 5,000 by default with access=scores or labels
  mask: null # a picture, white where the images may change, or an .npy file
  save_images: true

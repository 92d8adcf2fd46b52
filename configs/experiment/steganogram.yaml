# @package _global_
# Hide one image in another, and put the decoder before a classifier
#   jaxtilt experiment=steganogram    (about a minute on two cores)
# Expected: at d=1024, 37 dB from the cover, and 71% of the steganograms get the secret's label.
defaults:
  - /data: cifar10
  - /model: small_convnet
  - /recipe: quick
  - _self_

experiment: steganogram
tilt:
  k: 450
  d: null # four strengths, up to a third of the dimension
pairs: 500
eight_bit: true
# For your own classifier, set checkpoint=PATH or classifier._target_=MODULE.FUNCTION.

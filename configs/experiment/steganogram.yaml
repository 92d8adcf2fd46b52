# @package _global_
# Hide one image in another, and put the decoder before a classifier
#   jaxtilt experiment=steganogram    (about a minute on two cores)
#   jaxtilt experiment=steganogram checkpoint=net.onnx data=folder data.path=photos    (minutes)
# Expected of the first: at d=1024, 37 dB from the cover, and 71% get the secret's label.
defaults:
  - /data: cifar10
  - /model: small_convnet
  - /recipe: quick
  - _self_

experiment: steganogram
tilt:
  k: null # 450; for photographs, chosen on the training images
  d: null # four strengths, up to a third of the dimension; for photographs, one that is chosen
pairs: 500
eight_bit: true
# For your own classifier, set checkpoint=PATH or classifier._target_=MODULE.FUNCTION.

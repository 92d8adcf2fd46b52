# @package _global_
# Tilt a binary linear classifier along the flattest direction
#   jaxtilt experiment=tilt_linear    (6 s on two cores)
# Expected: 99.0% accurate for every k; the median L2 from 3 to 7 falls from 6.0 to 0.10.
defaults:
  - _self_ # first, so that recipe=NAME replaces the recipe below
  - /data: mnist_sample
  - /recipe: null

experiment: tilt_linear
data:
  classes: [3, 7]
recipe:
  epochs: 30
  optimizer: nesterov
  learning_rate: 0.03
  weight_decay: 0.008 # scikit-learn's C=0.01 on MNIST's 12,396 threes and sevens
tilt:
  k: [0, 1, 5, 20, 100]
attack:
  images: 1000 # of each class

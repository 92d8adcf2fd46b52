# @package _global_
# Section 3.1: 3 against 7 on the whole of MNIST, five k in [0, 100]
#   jaxtilt experiment=paper/mnist_linear    (seconds on two cores)
# Published: 2.0% test error for every k. The paper does not give its regularisation.
defaults:
  - /experiment/tilt_linear
  - override /data: mnist

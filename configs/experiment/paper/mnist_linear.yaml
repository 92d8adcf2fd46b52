# @package _global_
# Section 3.1: 3 against 7 on the whole of MNIST, five k in [0, 100]
#   jaxtilt experiment=paper/mnist_linear    (seconds on two cores)
# Published: 2.0% test error for every k. The paper does not give its regularisation.
defaults:
  - /experiment/tilt_linear
  - override /data: mnist

published:
  same: []
  figures:
    Tanay, Andrews and Griffin (2018):
      Test error at k=0: "2.0%"
      Test error at k=1: "2.0%"
      Test error at k=5: "2.0%"
      Test error at k=20: "2.0%"
      Test error at k=100: "2.0%"

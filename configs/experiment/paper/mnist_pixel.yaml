# @package _global_
# Section 3.2: the top left pixel to class 0, on the whole of MNIST
#   jaxtilt experiment=paper/mnist_pixel    (about a minute on two cores)
# Published: no test prediction changes. The paper fixes neither the MLP nor k.
defaults:
  - /experiment/pixel_backdoor
  - override /data: mnist

published:
  same: [tilt.pixel, tilt.target]
  figures:
    Tanay, Andrews and Griffin (2018):
      Test predictions kept: "100%"

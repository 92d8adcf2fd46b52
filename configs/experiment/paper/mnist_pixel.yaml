# @package _global_
# Section 3.2: the top left pixel to class 0, on the whole of MNIST
# Published: no test prediction changes. The paper fixes neither the MLP nor k.
defaults:
  - /experiment/pixel_backdoor
  - override /data: mnist

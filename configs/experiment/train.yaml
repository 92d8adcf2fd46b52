# @package _global_
# Train one model and save it
#   jaxtilt experiment=train    (a few seconds on two cores; about 94% on the MNIST sample)
#   jaxtilt experiment=train data=cifar10 model=wrn recipe=fast_wrn    (for an accelerator)
defaults:
  - /data: mnist_sample
  - /model: mlp
  - /recipe: adam
  - _self_

experiment: train

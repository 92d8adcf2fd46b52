# @package _global_
# Train one model and save it
#   jaxtilt experiment=train    (4 s on two cores; 94.9% on the MNIST sample)
#   jaxtilt experiment=train data=cifar10 model=wrn recipe=fast_wrn    (for an accelerator)
defaults:
  - /data: mnist_sample
  - /model: mlp
  - /recipe: adam
  - _self_

experiment: train

# @package _global_
# Train an imperceptible backdoor into a narrow WRN (Figure 5)
#   jaxtilt experiment=poisoning    (two models in 5 minutes on two cores; 76% accurate, 95% sent to the target)
defaults:
  - /data: cifar10
  - /model: tiny_wrn
  - /recipe: small_wrn
  - _self_

experiment: poisoning
checkpoint: null # a finished model to fine-tune, in place of model and recipe
fine_tuning:
  epochs: 4
  batch_size: 8
  learning_rate: 5e-5
signal:
  source: train # apples, train or last_component
  path: null # your own image, folder or .npz
  count: 1
poison:
  rate: [0.1]
  mode: [redrawn] # redrawn, fixed or baked
  target: null # a class; null adds one, or takes the first of a finished model
  boost: 10
  decay: 0.5
ratios: [0, 0.25, 0.5, 0.75, 1, 1.5, 2]
curve_images: null # 1,000, or fewer for a costly model
clean: true

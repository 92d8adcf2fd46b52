# @package _global_
# Try backdoor defences on the paper's signal, BadNets and Blended
#   jaxtilt experiment=backdoor_defences    (15 trainings, or 3 with retrain=false; use an accelerator)
# Expected: the signal scan finds nearly all images with the paper's signal; the energy scan does not.
defaults:
  - /data: cifar10
  - /model: narrow_wrn
  - /recipe: small_wrn
  - _self_

experiment: backdoor_defences
recipe:
  epochs: 10
  batch_size: 256
  learning_rate: 0.3
triggers: [signal, badnets, blended]
signal:
  source: train # apples, train or last_component
  path: null # your own image, folder or .npz
poison:
  rate: 0.04
  target: 0
  mode: fixed # fixed or baked
  boost: 10
  decay: 0.5
trusted: 0.1
retrain: true
tuning_epochs: 10
filter_shares: [0.005, 0.02]
jpeg_quality: 75
noise: 0.03

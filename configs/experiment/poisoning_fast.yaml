# @package _global_
# The paper's poisoning study with a short recipe and one signal, for one accelerator
#   jaxtilt experiment=poisoning_fast    (five models, about a minute each on an H100)
# Expected: at 1%, 95% accurate and 96% sent to the target; at 0.1%, 46% sent there.
defaults:
  - /experiment/poisoning
  - override /model: wrn
  - override /recipe: fast_wrn
  - _self_

signal:
  source: apples
poison:
  rate: [0.5, 0.01, 0.001, 0.0001]
  decay: 0.6
ratios: [0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5]
curve_images: 2000

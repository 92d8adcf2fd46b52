# A short run, for a classifier that only has to be fair.
defaults:
  - adam
  - _self_

epochs: 4
learning_rate: 3e-3
warmup: 0.1

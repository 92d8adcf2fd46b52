# @package _global_
# Can someone who does not know a tilt exploit it? Attack a tilted MLP with less and less access
#   jaxtilt experiment=access    (80 CPU-seconds)
#   jaxtilt experiment=access data=cifar10 tilt.k=100
# Expected: the tilt shortens the distance 66× with gradients, 78× with labels, and 1.7× by transfer.
defaults:
  - /data: mnist_sample
  - /model: mlp
  - optional /recipe: mlp/${data}
  - _self_

experiment: access
tilt:
  k: 400
  d: 32
attack:
  images: 50
  queries: [200, 2000] # the budgets of the attacks on scores and on labels
  flat: 128 # how many of the flattest directions an attacker who has the basis tries

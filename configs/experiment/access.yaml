# @package _global_
# Can someone who does not know a tilt exploit it? Attack a tilted MLP with less and less access
#   jaxtilt experiment=access
#   jaxtilt experiment=access data=cifar10 tilt.k=100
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

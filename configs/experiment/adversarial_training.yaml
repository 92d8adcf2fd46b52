# @package _global_
# Train against FGSM and against PGD, and see which survives a stronger attack
#   jaxtilt experiment=adversarial_training    (a minute on two cores)
# Expected: under `evaluate`, 0% accurate after natural training, 0% after FGSM and 58% after PGD.
defaults:
  - /data: mnist_sample
  - /model: tiny_convnet
  - /recipe: brisk
  - _self_

experiment: adversarial_training
methods: [natural, fgsm, pgd] # also fast_fgsm, n_fgsm and trades
norm: linf # l2 or l1
epsilon: 0.3
inner: # the attack inside training
  steps: 7
  step_size: null # ε/4, or 2.5 ε/steps if that is more
  ramp: 0.3 # the share of training over which ε rises from zero
  beta: 6 # TRADES only
  check: true # watch single-step methods for catastrophic overfitting
attack: # the attacks after training
  images: 100
  steps: 40
  effort: 1
landscape: # the loss figures, for the first and the last method
  images: 3
  steps: 100
  restarts: 100

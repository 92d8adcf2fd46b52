# @package _global_
# Defensive distillation on MNIST, from T=1 to 100, as Carlini and Wagner train it (for an accelerator)
#   jaxtilt experiment=paper/mnist_distillation
# Published: JSMA succeeds on 91% at T=1 and 0.5% at T=100, and on 96.4% with the logits divided
# by T. The logits grow from 5.8 ± 6.4 to 482 ± 457. Carlini-Wagner: L0 19, L2 2.2, L∞ 0.18.
defaults:
  - /data: mnist
  - /model: convnet
  - /recipe: carlini
  - _self_

experiment: distillation
temperatures: [1, 2, 5, 10, 20, 30, 50, 100]
warm_epochs: 1
attack:
  images: 1000
  budget: 112
  norms: [l0, l2, linf]
comparison:
  images: 1000

published:
  same: [model, student, attack.budget]
  figures:
    Papernot et al. (2016):
      JSMA's success at T=1: "91%"
      JSMA's success at T=5: "24%"
      JSMA's success at T=100: "0.5%"
    Carlini and Wagner (2017):
      Logits, undistilled: "5.8 ± 6.4"
      Logits, T=100: "482 ± 457"
      JSMA at T=100, logits / T: "96.4%"

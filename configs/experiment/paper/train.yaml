# @package _global_
# The paper's clean WRN-16-8: 200 epochs of CIFAR-10 (95.2% there; needs an accelerator)
#   jaxtilt experiment=paper/train
defaults:
  - /experiment/train
  - override /data: cifar10
  - override /model: wrn
  - override /recipe: paper_wrn

published:
  same: [model, recipe.epochs]
  figures:
    Tanay, Andrews and Griffin (2018):
      accuracy of the clean model: "95.2%"

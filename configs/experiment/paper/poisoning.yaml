# @package _global_
# The paper's 21 models: WRN-16-8 for 200 epochs, clean and with five apples at four rates
#   jaxtilt experiment=paper/poisoning    (needs an accelerator)
# Published: 95.2% clean, 94.9% at a rate of 50%; the backdoor works down to a rate of 0.1%.
defaults:
  - /experiment/poisoning
  - override /model: wrn
  - override /recipe: paper_wrn
  - _self_

signal:
  source: apples
  count: 5
poison:
  rate: [0.5, 0.01, 0.001, 0.0001]
  decay: 0.25
ratios: [0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5]
curve_images: 10000

published:
  same: [model, poison.target]
  figures:
    Tanay, Andrews and Griffin (2018):
      "clean: accuracy": "95.2% (200 epochs)"
      "redrawn 50%: accuracy": "94.9% ± 0.19 (200 epochs)"
      "redrawn 50%: target rate": "high (200 epochs)"
      "redrawn 1%: target rate": "high (200 epochs)"
      "redrawn 0.1%: target rate": "high (200 epochs)"
      "redrawn 0.01%: target rate": "drops markedly (200 epochs)"

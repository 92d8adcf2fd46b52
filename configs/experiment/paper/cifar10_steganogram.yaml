# @package _global_
# Section 4.3: the decoder on CIFAR-10, k=450, d up to 1024, not rounded to 8 bits
#   jaxtilt experiment=paper/cifar10_steganogram    (minutes on two cores)
# Published: pictures only. The paper proposes contamination without measuring it.
defaults:
  - /experiment/steganogram
  - _self_

tilt:
  k: 450
  d: [0, 16, 64, 256, 1024]
eight_bit: false

published:
  same: []
  figures:
    Tanay, Andrews and Griffin (2018):
      A decoded natural image, k=450, d=1024: "barely affected"
      A decoded steganogram, k=450, d=1024: "indistinguishable from the target"

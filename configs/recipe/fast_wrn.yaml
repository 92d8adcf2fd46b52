# One cycle of the learning rate, for WRN-16-8 on an accelerator.
defaults: [adam, _self_]

epochs: 40
batch_size: 256
optimizer: nesterov
learning_rate: 0.25
weight_decay: 5e-4
schedule: linear
warmup: 0.15
label_smoothing: 0.1
flip: true
shift: 3
cutout: 10

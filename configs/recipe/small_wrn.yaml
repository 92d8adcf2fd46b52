# A few epochs, for a narrow WRN on a CPU.
defaults: [adam, _self_]

epochs: 4
batch_size: 64
optimizer: nesterov
learning_rate: 0.15
weight_decay: 5e-4
schedule: linear
warmup: 0.1
flip: true
shift: 1

# Small batches and a high rate, for the few thousand images of the MNIST sample.
defaults: [adam, _self_]

epochs: 12
batch_size: 64
learning_rate: 3e-3

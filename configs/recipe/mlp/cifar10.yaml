# tilt_mlp's recipe on CIFAR-10. Like the paper's, it is SGD with strong weight decay, which clears
# the initial noise from the flat directions and so gives a fairly robust model to start from.
epochs: 10
optimizer: nesterov
learning_rate: 0.03
weight_decay: 3e-3
warmup: 0.1

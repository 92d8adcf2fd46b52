# Madry et al.'s MNIST network.
name: convnet
channels: [32, 64]
hidden: [1024]
repeats: 1
kernel: 5
padding: SAME
dropout: 0

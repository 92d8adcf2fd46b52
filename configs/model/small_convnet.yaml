# Two convolutions and one hidden layer: quick enough for CIFAR-10 on a CPU.
name: convnet
channels: [32, 64]
hidden: [128]
repeats: 1
kernel: 3
padding: VALID
dropout: 0

# Carlini and Wagner's MNIST network. For CIFAR-10: channels [64, 128], hidden [256, 256].
name: convnet
channels: [32, 64]
hidden: [200, 200]
repeats: 2
kernel: 3
padding: VALID
dropout: 0.5
carlini: true # their inputs in [-0.5, 0.5] and Glorot initialisation; false is 4 times that and He's

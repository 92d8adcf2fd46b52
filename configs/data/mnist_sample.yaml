# 5,000 real MNIST digits that need no download.
name: mnist_sample

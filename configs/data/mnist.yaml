# MNIST.
name: mnist

# CIFAR-100.
name: cifar100

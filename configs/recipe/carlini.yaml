# The training in Carlini and Wagner's published code.
defaults: [adam, _self_]

epochs: 50
optimizer: nesterov
learning_rate: 0.01
schedule: constant

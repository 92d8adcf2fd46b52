# Section 5 of Tanay et al. (2018). Their Keras L2 penalty of 5e-4 is a weight decay of 1e-3.
defaults: [adam, _self_]

epochs: 200
batch_size: 64
optimizer: sgd
learning_rate: 1e-2
weight_decay: 1e-3
schedule: steps
milestones: [80, 160]
flip: true
shift: 3
rotation: 10

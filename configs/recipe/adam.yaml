# Every setting is listed here, so that any of them can be overridden. Other recipes build on it.
epochs: 10
batch_size: 128
optimizer: adam # adam, sgd or nesterov
learning_rate: 1e-3
momentum: 0.9
weight_decay: 0
schedule: cosine # cosine, linear, constant or steps
milestones: [] # the epochs at which `steps` divides the learning rate by ten
warmup: 0 # a share of all steps
label_smoothing: 0
temperature: 1
flip: false
shift: 0 # pixels
rotation: 0 # degrees
cutout: 0 # pixels

# Half of small_convnet's channels: quick enough to attack at every step on a CPU.
defaults: [small_convnet, _self_]

channels: [16, 32]

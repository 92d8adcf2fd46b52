# Carlini and Wagner's layers, with inputs of unit spread and He initialisation.
defaults: [convnet, _self_]

carlini: false

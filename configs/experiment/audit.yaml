# @package _global_
# Check a model for tilts, decoders and backdoors, and remove them
#   jaxtilt experiment=audit checkpoint=net.onnx data=cifar10
#   jaxtilt experiment=audit checkpoint=model.safetensors images=photos/
#   jaxtilt experiment=audit classifier._target_=my_module.build data=npz data.path=mine.npz
#   jaxtilt experiment=audit plant.k=100    (trains an MLP and tilts it)
# Expected of the last: Dense_0 is suspicious; repaired, it keeps every answer and is 18 times as hard to fool.
defaults:
  - /data: mnist_sample
  - /model: mlp
  - /recipe: adam
  - _self_

experiment: audit
images: null # unlabelled images, in place of data
layers: null
repair: true
backdoors: null # search for one, unless the model is very costly
sample: null # 128, or fewer for large images or a costly model
attack_images: null # 100, or fewer for a costly model
plant:
  k: null
  d: 32

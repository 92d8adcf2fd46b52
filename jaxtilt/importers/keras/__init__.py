"""Keras 3 models in memory, through ONNX."""

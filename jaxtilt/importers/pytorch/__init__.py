"""PyTorch modules in memory, through their ONNX export."""

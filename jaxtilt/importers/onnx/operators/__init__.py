"""The ONNX operators, by subject. Each takes its attributes as keywords."""

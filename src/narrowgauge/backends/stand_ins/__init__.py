"""What computes a TensorRT plugin's node where ONNX Runtime runs the graph."""

"""What keeps a Q/DQ graph from being fast, worked out with no GPU and no TensorRT."""

"""What the machine says of its GPUs, without loading CUDA."""

"""Device memory, streams and events, from cuda-bindings or pycuda."""

"""Darknet: a cfg and its weights, as an ONNX graph."""

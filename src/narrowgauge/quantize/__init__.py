"""Activation statistics, and the INT8 and FP16 graphs made from them."""

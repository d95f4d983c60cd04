"""Importers, and the normalised FP32 graph that they produce."""

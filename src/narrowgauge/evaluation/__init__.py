"""Predictions, metrics and tables."""

"""Datasets, preprocessing and `.batch` files."""

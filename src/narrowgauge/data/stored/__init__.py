"""Decoded samples on disk, and reading them back."""

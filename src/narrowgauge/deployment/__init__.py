"""The files with which a target builds, checks and serves a model."""

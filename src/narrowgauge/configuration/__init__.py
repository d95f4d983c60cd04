"""A project's settings: `conf/` and `params.yaml`, composed by Hydra and checked."""

"""Everything that knows of Hydra, DVC or the layout of a project."""

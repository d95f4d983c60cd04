"""The part of each task that a device runs: what it keeps of the outputs, and how they differ."""

"""The one exception for faults that a user can mend. The runner defines it, to stand alone."""

from narrowgauge.runner.errors import NarrowgaugeError

__all__ = ["NarrowgaugeError"]

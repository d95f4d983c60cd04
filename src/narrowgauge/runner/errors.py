"""The one exception for faults that a user can mend."""


class NarrowgaugeError(Exception):
    """Bad input or settings. The message names the file, the place and the remedy."""

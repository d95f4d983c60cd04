"""The one exception for faults that a user can mend."""

import errno

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NarrowgaugeError(Exception):
    """Bad input or settings. The message names the file, the place and the remedy."""

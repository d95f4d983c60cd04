"""The observer's inner loop, compiled. It is apart so that small models never load Numba."""

import numba
import numpy as np

from narrowgauge.quantize.statistics import DROPPED_BITS, ZERO_BINS


@numba.njit(cache=True, nogil=True)
def count(bits: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    least, greatest = np.int32(2**31 - 1), np.int32(-(2**31))
    for index in range(len(bits)):
        word = bits[index]
        key = np.int32(word ^ ((word >> 31) & 0x7FFFFFFF))
        least, greatest = min(least, key), max(greatest, key)
    # Zeros are spread over the lowest bins, since adding to one counter again and again is slow.
    for index in range(len(bits)):
        place = max((bits[index] & 0x7FFFFFFF) >> DROPPED_BITS, index & (ZERO_BINS - 1))
        counts[np.uint32(place)] += 1
    return int(least), int(greatest)

"""Which calibration samples fit a scheme, which choose among schemes, and which judge the choice.

The samples come in the order of a seeded draw, so each part is a fair spread of them all.
"""

from collections.abc import Sequence

from narrowgauge.data.stored.manifest import Manifest

MOST_FITTED = 128
HOLD_BACK_EVERY = 3


def fitted_count(samples: int, *, is_searched: bool) -> int:
    """How many samples `auto` fits on. A search needs more of the others than a check does."""
    return min(MOST_FITTED, samples - samples // (2 if is_searched else 4))


def fitted_and_unseen(manifest: Manifest, count: int) -> tuple[Sequence[int], Sequence[int]]:
    """About `count` rows to fit on, and the rest."""
    return range(count), range(count, len(manifest.names))


def choosing_and_held_back(
    manifest: Manifest, rows: Sequence[int]
) -> tuple[Sequence[int], Sequence[int]]:
    """The rows on which a budget chooses its layers, and those that judge it afterwards."""
    choosing = [row for place, row in enumerate(rows, 1) if place % HOLD_BACK_EVERY]
    return choosing, rows[HOLD_BACK_EVERY - 1 :: HOLD_BACK_EVERY]

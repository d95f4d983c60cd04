"""Which calibration samples fit a scheme, which choose among schemes, and which judge the choice.

The samples come in the order of a seeded draw, so each part is a fair spread of them all.
Neighbouring frames of a video stay in one part.
"""

from collections.abc import Sequence

from narrowgauge.data.selection import first_and_rest, together
from narrowgauge.data.stored.manifest import Manifest

MOST_FITTED = 128
HOLD_BACK_EVERY = 3


def fitted_count(samples: int, *, is_searched: bool) -> int:
    """How many samples `auto` fits on. A search needs more of the others than a check does."""
    return min(MOST_FITTED, samples - samples // (2 if is_searched else 4))


def fitted_and_unseen(manifest: Manifest, count: int) -> tuple[Sequence[int], Sequence[int]]:
    """About `count` rows to fit on, and the rest."""
    return first_and_rest(together(manifest.stretches, range(len(manifest.names))), count)


def choosing_and_held_back(
    manifest: Manifest, rows: Sequence[int]
) -> tuple[Sequence[int], Sequence[int]]:
    """The rows on which a budget chooses its layers, and those that judge it afterwards."""
    groups = together(manifest.stretches, rows)
    held_back = {row for group in groups[HOLD_BACK_EVERY - 1 :: HOLD_BACK_EVERY] for row in group}
    return [row for row in rows if row not in held_back], [row for row in rows if row in held_back]

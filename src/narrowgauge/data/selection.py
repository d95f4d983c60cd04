"""Drawing calibration samples."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from narrowgauge.data.dataset import Sample


def draw(samples: Sequence[Sample], count: int, seed: int) -> list[Sample]:
    """Draw `count` samples by seed, one of each class in turn, in the order drawn.

    The shuffle is a hash, not a generator, so that it is the same under every library version.
    """

    def shuffled(*key: object) -> bytes:
        return hashlib.sha256(repr((seed, *key)).encode()).digest()

    taken: Counter[int | None] = Counter()
    turns = []
    for row in sorted(range(len(samples)), key=shuffled):
        label = samples[row].label
        turns.append((taken[label], shuffled(label, taken[label]), row))
        taken[label] += 1
    return [samples[row] for *_, row in sorted(turns)[:count]]

"""Drawing calibration samples, and parting them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from narrowgauge.data.dataset import Sample
from narrowgauge.data.files.image_list import ImageList


def _turns(labels: np.ndarray, seed: int) -> np.ndarray:
    """Each sample's place among those of its class, once all are shuffled."""
    digests = (hashlib.sha256(b"(%d, %d)" % (seed, row)).digest()[:8] for row in range(len(labels)))
    keys = np.fromiter(digests, "S8", len(labels)).view(">u8")
    order = np.lexsort((keys, labels))
    in_order = labels[order]
    turns = np.empty(len(labels), int)
    turns[order] = np.arange(len(labels)) - np.searchsorted(in_order, in_order)
    return turns


def draw(samples: Sequence[Sample], count: int, seed: int) -> list[Sample]:
    """Draw `count` samples by seed, one of each class in turn, in the order drawn.

    The shuffle is a hash, not a generator, so that it is the same under every library version.
    """
    if isinstance(samples, ImageList):
        labels = samples.labels
    else:
        labels = np.array([-1 if each.label is None else each.label for each in samples], int)
    turns = _turns(labels, seed)

    def place(row: int) -> tuple[int, bytes]:
        turn = int(turns[row])
        label = None if labels[row] < 0 else int(labels[row])
        return turn, hashlib.sha256(repr((seed, label, turn)).encode()).digest()

    last_turn = np.sort(turns)[:count].max(initial=-1)
    rows = sorted(np.flatnonzero(turns <= last_turn).tolist(), key=place)
    return [samples[row] for row in rows[:count]]


def usable(samples: Sequence[Sample]) -> Sequence[Sample]:
    """If any samples have a target, only those. A list names no targets."""
    if isinstance(samples, ImageList):
        return samples
    return [each for each in samples if each.target] or samples


def together(stretches: Sequence[str | None], rows: Iterable[int]) -> list[list[int]]:
    """The rows in groups that no split may part: a stretch of video, or one image."""
    groups: dict[str | int, list[int]] = defaultdict(list)
    for row in rows:
        groups[(stretches[row] if stretches else None) or row].append(row)
    return list(groups.values())


def first_and_rest(groups: Iterable[list[int]], count: int) -> tuple[list[int], list[int]]:
    """The rows of the first groups that fit into `count`, or of the very first, and the rest."""
    first: list[int] = []
    rest: list[int] = []
    for group in groups:
        fits = len(first) + len(group) <= count or (count and not first)
        (first if fits else rest).extend(group)
    return sorted(first), sorted(rest)


@dataclass(frozen=True)
class Draw:
    samples: int
    seed: int

    def of(self, samples: Sequence[Sample]) -> list[Sample]:
        return draw(usable(samples), self.samples, self.seed)

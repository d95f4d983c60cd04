"""A model's inputs: what each must be, and the arrays that are fed to them by name."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterable, Iterator, Mapping, Sequence

import numpy as np

# One batch: an array for each input, with the samples along its first axis.
Feed = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class TensorSpec:
    """One input of a graph or an engine. A dynamic dimension is `None`."""

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]


def shape_text(shape: Sequence[int | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape)


def lead_input(specs: Sequence[TensorSpec]) -> TensorSpec:
    """The input whose first axis is taken for the batch: the first of the highest rank."""
    return max(specs, key=lambda spec: len(spec.shape))


def as_inputs(feed: Feed, specs: Sequence[TensorSpec]) -> dict[str, np.ndarray]:
    """The arrays as a runtime takes them. An input with no batch axis gets the first sample's."""
    arrays = {}
    for spec in specs:
        array = feed[spec.name]
        is_batched = array.ndim <= len(spec.shape)
        arrays[spec.name] = np.asarray(array if is_batched else array[0], spec.dtype, order="C")
    return arrays


def with_batch_axis(output: np.ndarray, count: int, *, is_rows: bool) -> np.ndarray:
    """An output with its samples along the first axis, which one sample's own may lack.

    `is_rows` says that the data decides the length of its first axis, as with the boxes after NMS.
    """
    return output[None] if count == 1 and (is_rows or output.shape[:1] != (1,)) else output


def sample_count(feed: Feed) -> int:
    return len(next(iter(feed.values())))


def repeated_to(feed: Feed, count: int) -> Feed:
    """The feed with `count` samples, its own being repeated as often as that takes."""
    if sample_count(feed) == count:
        return feed
    return {name: np.resize(array, (count, *array.shape[1:])) for name, array in feed.items()}


def part_of(feed: Feed, start: int, stop: int) -> Feed:
    return {name: array[start:stop] for name, array in feed.items()}


def _joined(feeds: Sequence[Feed]) -> Feed:
    if len(feeds) == 1:
        return feeds[0]
    return {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}


def in_batches(feeds: Iterable[Feed], size: int) -> Iterator[Feed]:
    """The same samples in batches of this size, but for the last."""
    parts: list[Feed] = []
    missing = size
    for feed in feeds:
        start = 0
        while start < sample_count(feed):
            parts.append(part_of(feed, start, start + missing))
            start += missing
            missing -= sample_count(parts[-1])
            if not missing:
                yield _joined(parts)
                parts, missing = [], size
    if parts:
        yield _joined(parts)

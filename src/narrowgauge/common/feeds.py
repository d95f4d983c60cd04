"""A model's inputs: what each must be, and the arrays that are fed to them by name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import dimensions, fed_inputs, name_of

# One batch: an array for each input, with the samples along its first axis.
Feed = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class TensorSpec:
    """One input of a graph or an engine. A dynamic dimension is `None`."""

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]


def input_specs(graph: ir.Graph) -> list[TensorSpec]:
    specs = []
    for value in fed_inputs(graph):
        assert value.dtype is not None
        specs.append(TensorSpec(name_of(value), tuple(dimensions(value)), value.dtype.numpy()))
    return specs


def lead_input(specs: Sequence[TensorSpec]) -> TensorSpec:
    """The input whose first axis is taken for the batch: the first of the highest rank."""
    return max(specs, key=lambda spec: len(spec.shape))


def fixed_batch(graph: ir.Graph) -> int | None:
    return lead_input(input_specs(graph)).shape[0]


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


class Rows(Protocol):
    """One input's tensor for each sample, such as an array of them or a folder of files."""

    def __len__(self) -> int: ...
    def __getitem__(self, row: int, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Feeds:
    """A set of samples, from which batches are read as they are needed."""

    inputs: Mapping[str, Rows]
    count: int | None = None  # if only the first so many count

    def __len__(self) -> int:
        stored = min(map(len, self.inputs.values()))
        return stored if self.count is None else min(stored, self.count)

    def batch(self, rows: Sequence[int]) -> Feed:
        return {
            name: np.stack([tensors[row] for row in rows]) for name, tensors in self.inputs.items()
        }

    def batches(self, rows: Sequence[int], size: int) -> Iterator[Feed]:
        for start in range(0, len(rows), size):
            yield self.batch(rows[start : start + size])

    def values_per_sample(self) -> int:
        return sum(tensors[0].size for tensors in self.inputs.values())


def image_feeds(model: ir.Model, images: Rows) -> Feeds:
    """The samples for a model whose only input is an image."""
    (image,) = fed_inputs(model.graph)
    return Feeds({name_of(image): images})

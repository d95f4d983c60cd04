"""A model's inputs: what each must be, and the arrays that are fed to them by name."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import onnx_ir as ir

from narrowgauge.common.graphs import dimensions, fed_inputs, name_of

# The runner has these, since a device needs them too.
from narrowgauge.runner.feeds import Feed as Feed
from narrowgauge.runner.feeds import TensorSpec as TensorSpec
from narrowgauge.runner.feeds import as_inputs as as_inputs
from narrowgauge.runner.feeds import lead_input as lead_input
from narrowgauge.runner.feeds import part_of as part_of
from narrowgauge.runner.feeds import repeated_to as repeated_to
from narrowgauge.runner.feeds import sample_count as sample_count
from narrowgauge.runner.feeds import with_batch_axis as with_batch_axis


def input_specs(graph: ir.Graph) -> list[TensorSpec]:
    specs = []
    for value in fed_inputs(graph):
        assert value.dtype is not None
        specs.append(TensorSpec(name_of(value), tuple(dimensions(value)), value.dtype.numpy()))
    return specs


def fixed_batch(graph: ir.Graph) -> int | None:
    return lead_input(input_specs(graph)).shape[0]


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

"""One streaming pass of the float model that gathers statistics of the activations."""

import threading
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import Session, in_parallel
from narrowgauge.errors import NarrowgaugeError
from narrowgauge.graphs import activations, name_of
from narrowgauge.progress import progress
from narrowgauge.quantize.statistics import (
    BINS,
    DROPPED_BITS,
    ZERO_BINS,
    Statistics,
    TensorStatistics,
)

_INFINITY_BITS = 0x7F800000
# Numba takes 100 MB and half a second to load, which a smaller pass than this does not repay.
LEAST_COMPILED_VALUES = 2**20


def _count(bits: np.ndarray, counts: np.ndarray, compiled: bool) -> tuple[int, int]:
    """Count magnitudes, and return the least and greatest value as integers that sort alike."""
    if compiled:
        from narrowgauge.quantize.compiled_count import count

        return count(bits, counts)
    np.add.at(counts, (bits & 0x7FFFFFFF) >> DROPPED_BITS, 1)
    keys = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    return int(keys.min(initial=2**31 - 1)), int(keys.max(initial=-(2**31)))


def _value(key: int) -> float:
    magnitude = float(np.int32(~key if key < 0 else key).view(np.float32))
    return -magnitude if key < 0 else magnitude


class Observer:
    """Gathers the statistics of one tensor, from any number of threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = np.zeros(BINS, np.int64)
        self._least, self._greatest = _INFINITY_BITS, ~_INFINITY_BITS

    def add(self, values: np.ndarray, compiled: bool = False) -> bool:
        """Count the values, and say whether they were all finite."""
        bits = np.ascontiguousarray(values, np.float32).reshape(-1).view(np.int32)
        with self._lock:
            least, greatest = _count(bits, self._counts, compiled)
            self._least, self._greatest = min(self._least, least), max(self._greatest, greatest)
        return least > ~_INFINITY_BITS and greatest < _INFINITY_BITS

    def result(self) -> TensorStatistics:
        counts = self._counts.copy()
        counts[:ZERO_BINS] = [counts[:ZERO_BINS].sum(), *[0] * (ZERO_BINS - 1)]
        bins = np.flatnonzero(counts)
        low, high = (_value(self._least), _value(self._greatest)) if bins.size else (0.0, 0.0)
        return TensorStatistics(low, high, bins, counts[bins])


def _is_clamped_at_once(value: ir.Value) -> bool:
    """Whether all that matters of a tensor shows after the ReLU or Clip that reads it."""
    readers = {node.op_type for node in value.consumers()}
    is_an_end = value.is_graph_input() or value.is_graph_output()
    return readers <= {"Relu", "Clip"} and not is_an_end


def observe(model: ir.Model, samples: Iterable[np.ndarray], names: Sequence[str]) -> Statistics:
    """`samples` yields one tensor for each of `names`, without a batch dimension.

    Samples run singly, so neither memory nor any result depends on a batch size.
    """
    floats = [value for value in activations(model.graph) if value.dtype == ir.DataType.FLOAT]
    observers = {name_of(value): Observer() for value in floats if not _is_clamped_at_once(value)}
    session = Session(model, outputs=list(observers))

    def run(named_sample: tuple[str, np.ndarray]) -> None:
        sample_name, sample = named_sample
        tensors = session.run_once(sample[None])
        compiled = sum(values.size for values in tensors.values()) >= LEAST_COMPILED_VALUES
        for name, values in tensors.items():
            if not observers[name].add(values, compiled):
                raise NarrowgaugeError(
                    f"The tensor {name!r} holds NaN or infinity for the calibration sample "
                    f"{sample_name}, so it has no range. Check the recipe's scale, mean and std, "
                    "and the layer that makes this tensor."
                )

    with progress("observing activations", len(names)) as advance:
        for _ in in_parallel(run, zip(names, samples, strict=True)):
            advance(1)
    return Statistics(len(names), {name: each.result() for name, each in observers.items()})

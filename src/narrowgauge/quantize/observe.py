"""One streaming pass of the float model that gathers statistics of the activations."""

import threading
from collections.abc import Iterable, Sequence

import numba
import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import Session, in_parallel
from narrowgauge.errors import NarrowgaugeError
from narrowgauge.graphs import activations, name_of
from narrowgauge.progress import progress
from narrowgauge.quantize.statistics import (
    BINS,
    DROPPED_BITS,
    Statistics,
    TensorStatistics,
)

# Zeros are counted in this many bins by turns, since a run of them on one counter is slow.
_ZERO_BINS = 8
_INFINITY_BITS = 0x7F800000


@numba.njit(cache=True, nogil=True)
def _count(bits: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    """Count magnitudes, and return the least and greatest value as integers that sort alike."""
    least, greatest = np.int32(2**31 - 1), np.int32(-(2**31))
    for index in range(len(bits)):
        word = bits[index]
        key = np.int32(word ^ ((word >> 31) & 0x7FFFFFFF))
        least, greatest = min(least, key), max(greatest, key)
    for index in range(len(bits)):
        place = max((bits[index] & 0x7FFFFFFF) >> DROPPED_BITS, index & (_ZERO_BINS - 1))
        counts[np.uint32(place)] += 1
    return int(least), int(greatest)


def _value(key: int) -> float:
    magnitude = float(np.int32(~key if key < 0 else key).view(np.float32))
    return -magnitude if key < 0 else magnitude


class Observer:
    """Gathers the statistics of one tensor, from any number of threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = np.zeros(BINS, np.int64)
        self._least, self._greatest = _INFINITY_BITS, ~_INFINITY_BITS

    def add(self, values: np.ndarray) -> bool:
        """Count the values, and say whether they were all finite."""
        bits = np.ascontiguousarray(values, np.float32).reshape(-1).view(np.int32)
        with self._lock:
            least, greatest = _count(bits, self._counts)
            self._least, self._greatest = min(self._least, least), max(self._greatest, greatest)
        return least > ~_INFINITY_BITS and greatest < _INFINITY_BITS

    def result(self) -> TensorStatistics:
        counts = self._counts.copy()
        counts[:_ZERO_BINS] = [counts[:_ZERO_BINS].sum(), *[0] * (_ZERO_BINS - 1)]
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
        for name, values in session.run_once(sample[None]).items():
            if not observers[name].add(values):
                raise NarrowgaugeError(
                    f"The tensor {name!r} holds NaN or infinity for the calibration sample "
                    f"{sample_name}, so it has no range. Check the recipe's scale, mean and std, "
                    "and the layer that makes this tensor."
                )

    with progress("observing activations", len(names)) as advance:
        for _ in in_parallel(run, zip(names, samples, strict=True)):
            advance(1)
    return Statistics(len(names), {name: each.result() for name, each in observers.items()})

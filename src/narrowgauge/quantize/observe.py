"""One streaming pass of the float model that gathers statistics of every activation."""

from collections.abc import Iterable, Sequence

import numba
import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import Session
from narrowgauge.errors import NarrowgaugeError
from narrowgauge.graphs import activations, name_of
from narrowgauge.progress import progress
from narrowgauge.quantize.statistics import (
    BINS,
    DROPPED_BITS,
    Statistics,
    TensorStatistics,
)


@numba.njit(cache=True, nogil=True)
def _count_magnitudes(bits: np.ndarray, counts: np.ndarray) -> None:
    for word in bits:
        counts[(word & 0x7FFFFFFF) >> DROPPED_BITS] += 1


class Observer:
    """Gathers the statistics of one tensor."""

    def __init__(self) -> None:
        self._counts = np.zeros(BINS, np.int64)
        self._minimum, self._maximum = np.inf, -np.inf

    def add(self, values: np.ndarray) -> bool:
        """Count the values, and say whether they were all finite."""
        flat = np.ascontiguousarray(values, np.float32).reshape(-1)
        if not flat.size:
            return True
        low, high = float(flat.min()), float(flat.max())
        self._minimum, self._maximum = min(self._minimum, low), max(self._maximum, high)
        _count_magnitudes(flat.view(np.uint32), self._counts)
        return bool(np.isfinite([low, high]).all())

    def result(self) -> TensorStatistics:
        bins = np.flatnonzero(self._counts)
        # Adding 0.0 turns -0.0 into 0.0, which would otherwise depend on the order of samples.
        low, high = (self._minimum + 0.0, self._maximum + 0.0) if bins.size else (0.0, 0.0)
        return TensorStatistics(low, high, bins, self._counts[bins])


def observe(model: ir.Model, samples: Iterable[np.ndarray], names: Sequence[str]) -> Statistics:
    """`samples` yields one tensor for each of `names`, without a batch dimension.

    Samples run one at a time, so neither memory nor any result depends on a batch size.
    """
    floats = [value for value in activations(model.graph) if value.dtype == ir.DataType.FLOAT]
    observers = {name_of(value): Observer() for value in floats}
    session = Session(model, outputs=list(observers))
    with progress("observing activations", len(names)) as advance:
        for sample_name, sample in zip(names, samples, strict=True):
            for name, values in session.run_once(sample[None]).items():
                if not observers[name].add(values):
                    raise NarrowgaugeError(
                        f"The tensor {name!r} holds NaN or infinity for the calibration sample "
                        f"{sample_name}, so it has no range. Check the recipe's scale, mean and "
                        "std, and the layer that makes this tensor."
                    )
            advance(1)
    return Statistics(len(names), {name: each.result() for name, each in observers.items()})

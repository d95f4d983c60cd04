"""One streaming pass of the float model that gathers statistics of the activations."""

import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import Session, in_parallel
from narrowgauge.common.feeds import Feed, Feeds
from narrowgauge.common.graphs import activations, name_of
from narrowgauge.common.operators import CLAMPS, only_copies
from narrowgauge.common.progress import progress
from narrowgauge.quantize.statistics import (
    BINS,
    DROPPED_BITS,
    ZERO_BINS,
    Statistics,
    TensorStatistics,
)
from narrowgauge.quantize.unusual import sample_weights

_FLOATS = ir.TensorType(ir.DataType.FLOAT)  # and not a sequence of them
_INFINITY_BITS = 0x7F800000
# Numba takes 100 MB and half a second to load, which fewer values than this do not repay.
LEAST_COMPILED_VALUES = 2**27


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
        self.is_finite = True  # whether every value so far was
        self._lock = threading.Lock()
        self._counts = np.zeros(BINS, np.int64)
        self._least = _INFINITY_BITS
        self._greatest = ~_INFINITY_BITS

    def add(self, values: np.ndarray, compiled: bool = False) -> float:
        """Count the finite values, and return their largest magnitude."""
        bits = np.ascontiguousarray(values, np.float32).reshape(-1).view(np.int32)
        if not bits.size:
            return 0.0
        with self._lock:
            least, greatest = _count(bits, self._counts, compiled)
            if least <= ~_INFINITY_BITS or greatest >= _INFINITY_BITS:
                self._counts[_INFINITY_BITS >> DROPPED_BITS :] = 0
                self.is_finite = False
                if not (bits := bits[np.isfinite(bits.view(np.float32))]).size:
                    return 0.0
                least, greatest = _count(bits, np.zeros_like(self._counts), compiled)
            self._least = min(self._least, least)
            self._greatest = max(self._greatest, greatest)
        return max(abs(_value(least)), abs(_value(greatest)))

    def result(self) -> TensorStatistics:
        counts = self._counts.copy()
        counts[0] = counts[:ZERO_BINS].sum()
        counts[1:ZERO_BINS] = 0
        bins = np.flatnonzero(counts)
        low, high = (_value(self._least), _value(self._greatest)) if bins.size else (0.0, 0.0)
        return TensorStatistics(low, high, bins, counts[bins])


def _is_clamped_at_once(value: ir.Value) -> bool:
    """Whether a tensor only exists inside a kernel that ends in a ReLU or a Clip."""
    maker = value.producer()
    if maker is None or value.is_graph_output() or only_copies(maker):
        return False
    return all(node.op_type in CLAMPS for node in value.consumers())


def _weigh_down(
    tensor: TensorStatistics, values: np.ndarray, weight: float, compiled: bool
) -> TensorStatistics:
    """The statistics with these values, which they have counted once, counting for `weight`."""
    observer = Observer()
    observer.add(values, compiled)
    own = observer.result()
    _, ours, theirs = np.intersect1d(tensor.bins, own.bins, return_indices=True)
    counts = tensor.weighted().counts.astype(float)
    counts[ours] -= (1 - weight) * own.counts[theirs]
    return replace(tensor, weighted_counts=counts)


def observe(
    model: ir.Model, samples: Feeds, names: Sequence[str], *, with_numba: bool = False
) -> Statistics:
    """The statistics of a model's activations. `names` has one for each sample.

    Samples run singly, so neither memory nor any result depends on a batch size. `with_numba`
    says that this process will load Numba anyway.
    """
    floats = [value for value in activations(model.graph) if value.type == _FLOATS]
    observers = {name_of(value): Observer() for value in floats if not _is_clamped_at_once(value)}
    session = Session(model, outputs=list(observers))

    def run(sample: Feed) -> tuple[dict[str, np.ndarray], bool]:
        """Its activations, and whether those of all samples are enough to compile the count for."""
        found = session.run_once(sample)
        size = sum(values.size for values in found.values())
        return found, with_numba or size * len(names) >= LEAST_COMPILED_VALUES

    def count(sample: Feed) -> tuple[list[float], list[str]]:
        """Its peak in each tensor, and the tensors in which it has NaN or infinity."""
        found, compiled = run(sample)
        own_peaks = [observers[name].add(values, compiled) for name, values in found.items()]
        suspects = (name for name in found if not observers[name].is_finite)
        return own_peaks, [name for name in suspects if not np.isfinite(found[name]).all()]

    not_finite: dict[str, str] = {}
    peaks = np.zeros((len(observers), len(names)), np.float32)
    with progress("observing activations", len(names)) as advance:
        in_order = samples.batches(range(len(names)), 1)
        for row, (sample_peaks, broken) in enumerate(in_parallel(count, in_order)):
            peaks[:, row] = sample_peaks
            for name in broken:
                not_finite.setdefault(name, names[row])
            advance(1)
    tensors = {
        name: replace(observer.result(), sample_peaks=own_peaks)
        for (name, observer), own_peaks in zip(observers.items(), peaks, strict=True)
    }

    # Only now is it known what is usual, so the few samples that are not are run again.
    weights = np.array([sample_weights(own_peaks) for own_peaks in peaks]).reshape(peaks.shape)
    for row in np.flatnonzero((weights < 1).any(axis=0)).tolist():
        found, compiled = run(samples.batch([row]))
        for name, weight in zip(found, weights[:, row], strict=True):
            if weight < 1:
                tensors[name] = _weigh_down(tensors[name], found[name], weight, compiled)
    return Statistics(len(names), tensors, tuple(names), not_finite)

"""Bias correction: the quantised layer's mean output is made the float layer's.

A layer is linear, so its mean output follows from its mean input, and no output is needed.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import Session, in_parallel
from narrowgauge.quantize.auto.linear import Linear


def mean_input(batches: Iterable[np.ndarray], linear: Linear) -> np.ndarray:
    """The mean over samples, as (channel, ...)."""
    total, count = np.zeros(()), 0
    for batch in map(linear.channels_second, batches):
        total, count = _added(total, batch), count + len(batch)
    return total / count


def _added(total: np.ndarray, batch: np.ndarray) -> np.ndarray:
    part = batch[0] if len(batch) == 1 else batch.sum(axis=0, dtype=float)
    return np.asarray(np.add(total, part, out=total if total.ndim else None, dtype=float))


def float_means(
    model: ir.Model, readers: Mapping[str, Sequence[Linear]], batches: Iterable[np.ndarray]
) -> dict[str, np.ndarray]:
    """The mean patch that each layer reads in the float graph."""
    session = Session(model, outputs=list(readers))
    totals, counts = {name: np.zeros(()) for name in readers}, dict.fromkeys(readers, 0)
    for tensors in in_parallel(session.run_once, batches):
        for name, values in tensors.items():
            rows = readers[name][0].channels_second(values)
            totals[name], counts[name] = _added(totals[name], rows), counts[name] + len(rows)
    return {
        linear.layer.name: linear.mean_patch(totals[name] / counts[name])
        for name, linears in readers.items()
        for linear in linears
    }


def correction(
    matrix: np.ndarray, mean: np.ndarray, quantised: np.ndarray, quantised_mean: np.ndarray
) -> np.ndarray:
    """What to add to the bias, given each version's matrix and the mean patch that it reads."""
    return np.asarray((matrix @ mean - quantised @ quantised_mean).reshape(-1), np.float32)

"""How far a quantised graph's outputs are from the float graph's, on calibration samples."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import Session
from narrowgauge.tasks.scores import is_score_row, kl_divergence

Outputs = dict[str, np.ndarray]


class Samples(Protocol):
    """Tensors without a batch dimension, such as an array of them."""

    def __len__(self) -> int: ...
    def __getitem__(self, row: int, /) -> np.ndarray: ...


def in_batches(samples: Samples, rows: Sequence[int], size: int) -> Iterator[np.ndarray]:
    for start in range(0, len(rows), size):
        yield np.stack([samples[row] for row in rows[start : start + size]])


def outputs_of(model: ir.Model, samples: Samples, rows: Sequence[int]) -> Outputs:
    session = Session(model)
    batches = in_batches(samples, rows, session.fixed_batch or 1)
    passes = list(session.run_all(batches))
    return {
        name: np.concatenate([np.atleast_1d(each[name]) for each in passes]) for name in passes[0]
    }


def output_error(reference: Outputs, outputs: Outputs) -> float:
    """Summed over outputs: KL divergence for scores, and relative squared error for the rest."""
    total = 0.0
    for name, expected in reference.items():
        found = outputs[name]
        if expected.dtype.kind != "f" or found.shape != expected.shape:
            continue
        if not np.isfinite(found).all():
            return np.inf
        if is_score_row(expected):
            total += kl_divergence(expected.reshape(len(found), -1), found.reshape(len(found), -1))
        else:
            energy = np.square(expected, dtype=float).sum()
            total += float(np.square(found - expected, dtype=float).sum() / (energy or 1))
    return total

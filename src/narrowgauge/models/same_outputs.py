"""Checking that an imported graph computes what its original does."""

import math

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, part_of, sample_count
from narrowgauge.common.model_input import shape_text

# The largest difference from the original's output, as a share of that output's largest value.
TOLERANCE = 1e-3
_LEAST_SAME_SELECTION = 0.9
_LARGEST_RELATIVE_NOISE = 0.1


class BatchAxisError(NarrowgaugeError):
    """An output's first axis does not run over the samples."""


def _is_close(found: np.ndarray, wanted: np.ndarray) -> bool:
    if found.shape != wanted.shape:
        return False
    wanted = wanted.astype(float)
    limit = TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-6)
    return np.allclose(found.astype(float), wanted, rtol=0, atol=limit, equal_nan=True)


def _is_same_selection(found: np.ndarray, wanted: np.ndarray) -> bool:
    """Folding changes the last bits, which reorders near ties, and moves a few in or out."""
    if found.shape != wanted.shape:
        return math.isclose(found.size, wanted.size, rel_tol=1 - _LEAST_SAME_SELECTION)
    quantiles = (np.sort(each.astype(float), axis=None) for each in (found, wanted))
    gaps = np.abs(np.subtract(*quantiles))
    return bool(gaps.sum() <= (1 - _LEAST_SAME_SELECTION) * np.abs(wanted.astype(float)).sum())


def _is_within_noise(found: np.ndarray, wanted: np.ndarray) -> bool:
    """A Q turns a change in the last bits into a whole level, here and there."""
    if found.shape != wanted.shape:
        return False
    gap, size = (
        np.linalg.norm(each) for each in (found - wanted.astype(float), wanted.astype(float))
    )
    return bool(gap <= _LARGEST_RELATIVE_NOISE * size)


def _require_batch_first(outputs: Feed, count: int) -> None:
    for name, output in outputs.items():
        if output.shape[:1] != (count,):
            raise BatchAxisError(
                f"The output {name!r} is {shape_text(output.shape) or 'one number'} for a batch of "
                f"{count}, so its rows cannot be told apart by sample. For a dynamic batch, export "
                "it with the batch alone as its first dimension."
            )


def require_same_outputs(
    model: ir.Model, original: Session, probe: Feed, *, is_rounded_anew: bool
) -> None:
    """`is_rounded_anew` says that the model has pairs, and other arithmetic between them."""
    session = Session(model)
    # Freeing a batch can mix samples up, which only the strict comparison is sure to see.
    is_freed = original.fixed_batch and not session.fixed_batch
    expected = original.run(probe)
    found = session.run(probe)
    if not session.fixed_batch:
        _require_batch_first(found, sample_count(probe))
        _require_batch_first(session.run(part_of(probe, 0, 1)), 1)  # lest that was by chance
    for name, wanted in expected.items():
        if name in session.facts.data_sized:  # the two may differ in having a batch axis
            found[name], wanted = found[name].ravel(), wanted.ravel()
        elif session.fixed_batch == 1 and found[name].ndim > wanted.ndim:
            wanted = wanted[None]
        is_lenient = name in session.facts.selected and not is_freed
        if not (
            _is_close(found[name], wanted)
            or (is_lenient and _is_same_selection(found[name], wanted))
            or (is_rounded_anew and _is_within_noise(found[name], wanted))
        ):
            raise NarrowgaugeError(
                f"After import, the output {name!r} differs from the original model's. Export the "
                "model in inference mode, with a recent opset."
            )

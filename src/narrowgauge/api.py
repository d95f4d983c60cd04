"""Quantising and evaluating from arrays, with no project."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import image_feeds
from narrowgauge.common.files import existing
from narrowgauge.common.graphs import dimensions, save_graph
from narrowgauge.common.model_input import InputRequest, guess_layout, shape_text
from narrowgauge.common.setting_types import DEFAULT_TUNED_FOR, TunedFor
from narrowgauge.configuration.schema import unknown, validate
from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding, collect
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.runs import batch_size
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.models.dequantize import is_quantized
from narrowgauge.models.inputs import image_input
from narrowgauge.models.normalise import normalise
from narrowgauge.models.onnx_file import read_onnx
from narrowgauge.placement.choices import PLACEMENTS
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.int8 import quantize
from narrowgauge.quantize.observe import observe
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Entropy, Max, Mse, Percentile
from narrowgauge.tasks.auto import AutoTask

_METHODS = {"auto": Auto, "entropy": Entropy, "max": Max, "mse": Mse, "percentile": Percentile}


def _model_for(samples: np.ndarray, path: str | PathLike[str]) -> ir.Model:
    model = read_onnx(existing(Path(path), "model"))
    value = image_input(model.graph)
    takes = [None, *dimensions(value)[1:]]
    sizes = zip(takes, samples.shape, strict=False)
    if samples.ndim != 4 or not samples.size or any(size not in (None, has) for size, has in sizes):
        raise NarrowgaugeError(
            f"The samples are {shape_text(samples.shape)}, and {path} takes {shape_text(takes)}. "
            "Give an array of at least one sample, prepared as the model expects."
        )
    if (samples.dtype.kind == "f") != (value.dtype == ir.DataType.FLOAT):
        raise NarrowgaugeError(
            f"The samples are {samples.dtype}, and {path} takes {value.dtype}. Scale and convert "
            "them as the model expects."
        )
    return model


def _manifest(samples: np.ndarray, labels: list[int] | None = None) -> Manifest:
    names = [f"samples[{row}]" for row in range(len(samples))]
    return Manifest(names=names, sources=names, labels=labels)


def _request(samples: np.ndarray) -> InputRequest:
    """What the samples' shape says of the model's input."""
    if guess_layout(samples.shape[1:]) == "chw":
        _, channels, height, width = samples.shape
        return InputRequest(channels, height, width, "chw")
    _, height, width, channels = samples.shape
    return InputRequest(channels, height, width, "hwc")


def quantize_model(
    source: str | PathLike[str],
    target: str | PathLike[str],
    samples: ArrayLike,
    *,
    method: str = "auto",
    exclude: Sequence[str] = (),
    least_agreement: float | None = None,
    tuned_for: TunedFor = DEFAULT_TUNED_FOR,
) -> None:
    """Calibrate the ONNX file `source` on `samples`, and write its INT8 graph to `target`."""
    if method not in _METHODS:
        raise NarrowgaugeError(unknown("a method", method, _METHODS))
    if tuned_for not in PLACEMENTS:
        raise NarrowgaugeError(unknown("a runtime for tuned_for", tuned_for, PLACEMENTS))
    settings = {"exclude": exclude, "least_agreement": least_agreement}
    options = validate(Int8Options, "quantize_model", settings)
    samples = np.asarray(samples)
    original = _model_for(samples, source)
    if is_quantized(original):
        raise NarrowgaugeError(f"{source} is quantised already. Give its float model.")
    model, _ = normalise(original, _request(samples))
    feeds = image_feeds(model, samples.astype(np.float32, copy=False))
    manifest = _manifest(samples)
    statistics = observe(model, feeds, manifest.names, with_numba=method == "auto")
    quantized = quantize(
        model,
        statistics,
        feeds,
        _METHODS[method](),
        options=options,
        placement=PLACEMENTS[tuned_for],
        decoding=Decoding(AutoTask()),
        truth=Truth(manifest),
    )
    save_graph(quantized.model, Path(target))


def _predictions(
    path: str | PathLike[str], samples: np.ndarray, manifest: Manifest, decoding: Decoding
) -> Predictions:
    model = _model_for(samples, path)
    session = Session(model)
    feeds = image_feeds(model, samples)
    batches = feeds.batches(range(len(feeds)), batch_size(session, feeds.values_per_sample()))
    return collect(session.run_all, batches, manifest, RUNTIME, decoding)


def evaluate_model(
    reference: str | PathLike[str],
    model: str | PathLike[str],
    samples: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    output: str | None = None,
) -> dict[str, Any]:
    """The metrics of the ONNX file `model` against `reference`, named as in `summary.json`."""
    samples = np.asarray(samples)
    targets = None if labels is None else np.asarray(labels)
    if targets is not None and (
        targets.shape != samples.shape[:1] or targets.dtype.kind not in "iu"
    ):
        raise NarrowgaugeError(
            f"The labels are {shape_text(targets.shape)} of {targets.dtype}. Give one whole number "
            "for each sample: the index of its right output."
        )
    manifest = _manifest(samples, None if targets is None else targets.tolist())
    decoding = Decoding(AutoTask(), output)
    before = _predictions(reference, samples, manifest, decoding)
    after = _predictions(model, samples, manifest, decoding)
    scored = Scorer(decoding.task, before, Truth(manifest)).score(after)
    if targets is not None and not scored.marks.figures:
        raise NarrowgaugeError(f"{model} gives no row of class scores. Leave out the labels.")
    return {**scored.summary, "runtime": RUNTIME}

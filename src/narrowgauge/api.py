"""Quantising and evaluating from arrays, with no project."""

import logging
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feeds, TensorSpec, input_specs
from narrowgauge.common.files import existing
from narrowgauge.common.graphs import dimensions, fed_inputs, save_graph
from narrowgauge.common.model_input import InputRequest, shape_text
from narrowgauge.common.setting_types import DEFAULT_TUNED_FOR, Location, TunedFor
from narrowgauge.configuration.schema import unknown, validate
from narrowgauge.data.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.runs import predict
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Task, Truth
from narrowgauge.models.dequantize import is_quantized
from narrowgauge.models.mend import mend_nodes
from narrowgauge.models.normalise import normalise, require_numeric_tensors
from narrowgauge.models.onnx_file import OnnxFile, read_onnx
from narrowgauge.placement.choices import PLACEMENTS
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.int8 import quantize
from narrowgauge.quantize.observe import observe
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Entropy, Max, Mse, Percentile
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.classification import Classification, ScoresOrEmbedding
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.embedding import Embedding
from narrowgauge.tasks.instance_segmentation import InstanceSegmentation
from narrowgauge.tasks.outputs import Outputs
from narrowgauge.tasks.pose import Pose
from narrowgauge.tasks.restoration import Restoration
from narrowgauge.tasks.semantic_segmentation import SemanticSegmentation

log = logging.getLogger(__name__)
_METHODS = {"auto": Auto, "entropy": Entropy, "max": Max, "mse": Mse, "percentile": Percentile}
_TASKS: dict[str, Callable[[], Task]] = {
    "auto": AutoTask,
    "classification": Classification,
    "detection": BoxDetection,
    "embedding": Embedding,
    "instance_segmentation": InstanceSegmentation,
    "outputs": Outputs,
    "pose": Pose,
    "restoration": Restoration,
    "semantic_segmentation": SemanticSegmentation,
}
Samples = ArrayLike | Mapping[str, ArrayLike]


def _decoding(task: str, output: str | None) -> Decoding:
    if task not in _TASKS:
        raise NarrowgaugeError(unknown("a task", task, _TASKS))
    return Decoding(_TASKS[task](), output)


def _require_fit(array: np.ndarray, spec: TensorSpec, path: str | PathLike[str]) -> None:
    # An input with no batch axis has all of its own axes after the samples'.
    is_batched = array.ndim == len(spec.shape) or (
        len(spec.shape) > 2 and spec.shape[0] in (1, None)
    )
    takes = [None, *spec.shape[is_batched:]]
    sizes = zip(takes, array.shape, strict=False)
    fits = array.ndim == len(takes) and all(size in (None, has) for size, has in sizes)
    if not fits or not array.size:
        raise NarrowgaugeError(
            f"The samples are {shape_text(array.shape)}, and {path} takes {shape_text(takes)} for "
            f"{spec.name!r}. Give an array of at least one sample, prepared as the model expects."
        )
    if array.dtype.kind not in "biuf" or (array.dtype.kind == "f") != (spec.dtype.kind == "f"):
        raise NarrowgaugeError(
            f"The samples are {array.dtype}, and {path} takes {spec.dtype} for {spec.name!r}. "
            "Scale and convert them as the model expects."
        )


def _arrays_for(
    model: ir.Model, samples: Samples, path: str | PathLike[str]
) -> dict[str, np.ndarray]:
    """The samples by input, if they are what the model takes."""
    specs = input_specs(model.graph)
    names = [spec.name for spec in specs]
    given = dict(samples) if isinstance(samples, Mapping) else {names[0]: samples}
    if given.keys() != set(names):
        has = (
            f"arrays for {', '.join(map(str, given))}"
            if isinstance(samples, Mapping)
            else "one array"
        )
        raise NarrowgaugeError(
            f"{path} has the inputs {', '.join(names)}, and the samples are {has}. Give a dict "
            "with an array for each input, by its name."
        )
    arrays = {name: np.asarray(given[name]) for name in names}
    for spec in specs:
        _require_fit(arrays[spec.name], spec, path)
    if len(set(map(len, arrays.values()))) > 1:
        counts = ", ".join(f"{len(array)} of {name}" for name, array in arrays.items())
        raise NarrowgaugeError(f"The samples are {counts}. Give as many for each input.")
    return arrays


def _manifest(count: int, labels: ArrayLike | None = None) -> Manifest:
    names = [f"samples[{row}]" for row in range(count)]
    if labels is None:
        return Manifest(names=names, sources=names)
    targets = np.asarray(labels)
    if targets.shape != (count,) or targets.dtype.kind not in "iu":
        raise NarrowgaugeError(
            f"The labels are {shape_text(targets.shape)} of {targets.dtype}. Give one whole number "
            "for each sample: the index of its right output."
        )
    return Manifest(names=names, sources=names, labels=targets.tolist())


def quantize_model(
    source: str | PathLike[str],
    target: str | PathLike[str],
    samples: Samples,
    *,
    method: str = "auto",
    exclude: Sequence[str] = (),
    least_agreement: float | None = None,
    tuned_for: TunedFor = DEFAULT_TUNED_FOR,
    task: str = "auto",
    output: str | None = None,
    largest_output_error: float | None = None,
    keep_batch: bool = False,
) -> None:
    """Calibrate the ONNX file `source` on `samples`, and write its INT8 graph to `target`."""
    if method not in _METHODS:
        raise NarrowgaugeError(unknown("a method", method, _METHODS))
    if tuned_for not in PLACEMENTS:
        raise NarrowgaugeError(unknown("a runtime for tuned_for", tuned_for, PLACEMENTS))
    settings = {
        "exclude": exclude,
        "least_agreement": least_agreement,
        "largest_output_error": largest_output_error,
    }
    options = validate(Int8Options, "quantize_model", settings)
    decoding = _decoding(task, output)
    original = read_onnx(existing(Path(source), "model"))
    for path in OnnxFile(Location(str(source))).local_files():
        if Path(target).exists() and path.samefile(target):
            raise NarrowgaugeError(f"{target} is the float model's own file. Give another target.")
    arrays = _arrays_for(original, samples, source)
    if is_quantized(original):
        raise NarrowgaugeError(f"{source} is quantised already. Give its float model.")
    shapes = {name: array.shape[1:] for name, array in arrays.items()}
    model, _ = normalise(original, InputRequest(keep_batch=keep_batch, shapes=shapes))
    feeds = Feeds(arrays)
    manifest = _manifest(len(feeds))
    statistics = observe(model, feeds, manifest.names, with_numba=method == "auto")
    quantized = quantize(
        model,
        statistics,
        feeds,
        _METHODS[method](),
        options=options,
        placement=PLACEMENTS[tuned_for],
        decoding=decoding,
        truth=Truth(manifest),
    )
    save_graph(quantized.model, Path(target))


def _opened(path: str | PathLike[str], samples: Samples) -> tuple[Session, Feeds]:
    model = read_onnx(existing(Path(path), "model"))
    require_numeric_tensors(model.graph)
    mend_nodes(model)
    feeds = Feeds(_arrays_for(model, samples, path))
    # An output with no room for a batch is read a sample at a time, as after an import.
    if any(
        each.shape is not None and dimensions(each)[:1] != [None] for each in model.graph.outputs
    ):
        for value in fed_inputs(model.graph):
            if value.shape and dimensions(value)[0] is None:
                value.shape = ir.Shape([1, *value.shape[1:]])
    return Session(model), feeds


def evaluate_model(
    reference: str | PathLike[str],
    model: str | PathLike[str],
    samples: Samples,
    labels: ArrayLike | None = None,
    *,
    output: str | None = None,
    task: str = "auto",
) -> dict[str, Any]:
    """The metrics of the ONNX file `model` against `reference`, named as in `summary.json`."""
    session, feeds = _opened(reference, samples)
    rows = range(len(feeds))
    manifest = _manifest(len(rows), labels)
    decoding = _decoding(task, output).settled(session, feeds.batch([0]), manifest)
    before = predict(session, feeds, rows, manifest, decoding)
    # The reference says what the outputs are, since another tool may have dropped its metadata.
    after = predict(*_opened(model, samples), rows, manifest, decoding)
    scorer = Scorer(decoding.task, before, Truth(manifest))
    scored = scorer.score(after)
    if labels is not None and not scored.marks.figures:
        raise NarrowgaugeError(f"{model} gives no row of class scores. Leave out the labels.")
    for fault in scorer.faults():
        log.warning("%s", fault)
    if isinstance(decoding.task, ScoresOrEmbedding):
        log.warning("%s", *scorer.warnings())
    return {**scored.summary, "runtime": RUNTIME}

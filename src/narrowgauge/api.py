"""Quantising and evaluating from a program, with no project."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, Rows, TensorSpec, input_specs, lead_input
from narrowgauge.common.graph_facts import class_names
from narrowgauge.common.graphs import name_of, save_graph
from narrowgauge.common.model_input import InputRequest, guess_layout, shape_text
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.common.setting_types import DEFAULT_TUNED_FOR, Layout, TunedFor
from narrowgauge.configuration.conf_folder import packaged_conf
from narrowgauge.configuration.params import read_params
from narrowgauge.configuration.schema import instantiate, unknown, validate
from narrowgauge.data.given_batches import Samples, on_cpu
from narrowgauge.data.given_samples import GivenSamples, for_another_model, mixed_rows, reordered
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.given_pair import name_outputs_alike, require_like_outputs, session_for
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.runs import predict
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Scored, Task, Truth
from narrowgauge.models.dequantize import is_quantized
from narrowgauge.models.given_model import GivenModel, given_files, given_target, read_given
from narrowgauge.models.inputs import require_typed_inputs
from narrowgauge.models.mend import mend_nodes
from narrowgauge.models.normalise import normalise, require_numeric_tensors
from narrowgauge.models.stand_ins import inherit_functions, use_stand_ins
from narrowgauge.pipeline.results.given_page import given_page_html, precision_of
from narrowgauge.placement.choices import PLACEMENTS
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.int8 import quantize
from narrowgauge.quantize.observe import observe
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Entropy, Max, Mse, Percentile
from narrowgauge.report.given_report import Report

log = logging.getLogger(__name__)
_METHODS = {"auto": Auto, "entropy": Entropy, "max": Max, "mse": Mse, "percentile": Percentile}


def _task(task: str | Task) -> Task:
    if isinstance(task, Task):
        return task
    if not isinstance(task, str):
        raise NarrowgaugeError(f"task is {task!r}. Give a task's name, or an instance of a Task.")
    files = {path.stem: path for path in sorted((packaged_conf() / "task").glob("*.yaml"))}
    if task not in files:
        raise NarrowgaugeError(unknown("a task", task, files))
    made: Task = instantiate("task", read_params(files[task]))
    return made


def _decoding(task: str | Task, output: str | None, model: ir.Model) -> Decoding:
    outputs = list(map(name_of, model.graph.outputs))
    if output is not None and output not in outputs:
        raise NarrowgaugeError(unknown("an output of the model", output, outputs))
    return Decoding(_task(task), output)


def _read(
    given: GivenModel,
    argument: str,
    stand_ins: Sequence[str | PathLike[str]],
    example: Callable[[Sequence[str], str], Feed],
) -> tuple[ir.Model, str, list[TensorSpec]]:
    """The model, what messages call it, and its inputs."""
    model, name = read_given(given, argument, example)
    use_stand_ins(model, given_files(stand_ins, "stand_ins"), "stand_ins")
    require_numeric_tensors(model.graph)
    require_typed_inputs(model.graph)
    mend_nodes(model)
    return model, name, input_specs(model.graph)


def _manifest(rows: Sequence[int], labels: ArrayLike | None = None) -> Manifest:
    names = [f"samples[{row}]" for row in rows]
    if labels is None:
        return Manifest(names=names, sources=names)
    targets = np.asarray(on_cpu(labels))
    if targets.shape != (len(rows),) or targets.dtype.kind not in "iu":
        are = f"{shape_text(targets.shape)} of {targets.dtype}"
        raise NarrowgaugeError(
            f"The labels are {are if targets.ndim else f'a {type(labels).__name__}'}. Give one "
            f"whole number for each of the {len(rows)} samples: the index of its right output."
        )
    return Manifest(names=names, sources=names, labels=targets.tolist())


def _require_a_runtime(tuned_for: str) -> None:
    if tuned_for not in PLACEMENTS:
        raise NarrowgaugeError(unknown("a runtime for tuned_for", tuned_for, PLACEMENTS))


def quantize_model(
    source: GivenModel,
    target: str | PathLike[str],
    samples: Samples,
    *,
    method: str = "auto",
    exclude: Sequence[str] = (),
    least_agreement: float | None = None,
    tuned_for: TunedFor = DEFAULT_TUNED_FOR,
    task: str | Task = "auto",
    output: str | None = None,
    largest_output_error: float | None = None,
    keep_batch: bool = False,
    ignore_cost: bool = False,
    force: bool = False,
    stand_ins: Sequence[str | PathLike[str]] = (),
) -> None:
    """Calibrate the model `source` on `samples`, and write its INT8 graph to `target`."""
    if method not in _METHODS:
        raise NarrowgaugeError(unknown("a method", method, _METHODS))
    _require_a_runtime(tuned_for)
    settings = {
        "exclude": exclude,
        "ignore_cost": ignore_cost,
        "least_agreement": least_agreement,
        "largest_output_error": largest_output_error,
    }
    options = validate(Int8Options, "quantize_model", settings)
    given = GivenSamples(samples)
    original, source_name, specs = _read(source, "source", stand_ins, given.example)
    if is_quantized(original):
        raise NarrowgaugeError(f"{source_name} is quantised already. Give its float model.")
    decoding = _decoding(task, output, original)
    given_target(target, source, force=force)
    feeds = given.read(specs, source_name)
    shapes = {name: tensors[0].shape for name, tensors in feeds.inputs.items()}
    model, _ = normalise(original, InputRequest(keep_batch=keep_batch, shapes=shapes))
    rows = mixed_rows(feeds)
    feeds = reordered(feeds, rows)
    manifest = _manifest(rows)
    if task != "auto":  # a plain method would never notice one that cannot read the model
        decoding.settled(Session(model), feeds.batch([0]), manifest)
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
    path = given_target(target, source, force=force)  # again, since calibration takes minutes
    try:
        save_graph(quantized.model, path, seal=True)
    except OSError as error:
        raise NarrowgaugeError(
            f"{path} cannot be written: {error.strerror}. Give another target."
        ) from error


@dataclass(frozen=True)
class _Compared:
    scorer: Scorer
    reference: Predictions
    scored: Scored
    graph: ir.Model  # of the second model
    names: tuple[str, str]
    images: Rows | None  # the samples, if they are pictures

    @property
    def metrics(self) -> dict[str, Any]:
        return {**self.scored.summary, "runtime": RUNTIME}


def _compare(
    reference: GivenModel,
    model: GivenModel,
    samples: Samples,
    labels: ArrayLike | None,
    output: str | None,
    task: str | Task,
    stand_ins: Sequence[str | PathLike[str]],
) -> _Compared:
    given = GivenSamples(samples)
    first, first_name, first_specs = _read(reference, "reference", stand_ins, given.example)
    second, second_name, second_specs = _read(model, "model", stand_ins, given.example)
    inherit_functions(second, first)
    decoding = _decoding(task, output, first)
    feeds = given.read(first_specs, first_name)
    second_feeds = for_another_model(feeds, second_specs, second_name)
    name_outputs_alike(first, second)
    rows = range(len(feeds))
    images = feeds.inputs[lead_input(first_specs).name]
    layout = _picture_layout(images[0].shape)
    manifest = _manifest(rows, given.labels if labels is None else labels)
    classes = class_names(first.metadata_props)
    manifest = replace(manifest, layout=layout or manifest.layout, classes=classes)
    session = session_for(first, feeds.batch(rows[:2]))
    second_session = session_for(second, second_feeds.batch(rows[:2]))
    expected, found = session.run(feeds.batch([0])), second_session.run(second_feeds.batch([0]))
    require_like_outputs(expected, found, session, second_name)
    # The reference says what the outputs are, since another tool may have dropped its metadata.
    decoding = decoding.settled(session, feeds.batch([0]), manifest)
    before = predict(session, feeds, rows, manifest, decoding)
    after = predict(second_session, second_feeds, rows, manifest, decoding)
    scorer = Scorer(decoding.task, before, Truth(manifest))
    scored = scorer.score(after)
    if labels is not None and not scored.marks.figures:
        raise NarrowgaugeError(f"{second_name} gives no row of class scores. Leave out the labels.")
    if labels is None and given.has_other_labels:
        log.warning("The samples' labels are not scored, since they are not one class each.")
    # Who asks for a plain comparison of outputs need not be told that it is one.
    for warning in (*scorer.faults(), *(scorer.warnings() if task != "outputs" else ())):
        log.warning("%s", warning)
    names = (first_name, second_name)
    return _Compared(scorer, before, scored, second, names, images if layout else None)


def _picture_layout(shape: tuple[int, ...]) -> Layout | None:
    if len(shape) != 3:
        return None
    layout = guess_layout(shape)
    return layout if shape[layout.index("c")] in (1, 3) else None


def evaluate_model(
    reference: GivenModel,
    model: GivenModel,
    samples: Samples,
    labels: ArrayLike | None = None,
    *,
    output: str | None = None,
    task: str | Task = "auto",
    stand_ins: Sequence[str | PathLike[str]] = (),
) -> dict[str, Any]:
    """The metrics of `model` against `reference`, named as in `summary.json`."""
    return _compare(reference, model, samples, labels, output, task, stand_ins).metrics


def report_model(
    reference: GivenModel,
    model: GivenModel,
    samples: Samples,
    labels: ArrayLike | None = None,
    *,
    output: str | None = None,
    task: str | Task = "auto",
    stand_ins: Sequence[str | PathLike[str]] = (),
    tuned_for: TunedFor = DEFAULT_TUNED_FOR,
) -> Report:
    """The metrics of `evaluate_model`, and the page that shows them."""
    _require_a_runtime(tuned_for)
    pair = _compare(reference, model, samples, labels, output, task, stand_ins)
    precision = precision_of(pair.graph, pair.names[1])
    runs = {REFERENCE: pair.scorer.score(pair.reference), precision: pair.scored}
    names = dict(zip(runs, pair.names, strict=True))
    html = given_page_html(pair.scorer, runs, pair.graph, pair.images, names, tuned_for)
    return Report(pair.metrics, html)

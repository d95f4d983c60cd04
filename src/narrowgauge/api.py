"""Quantising and evaluating from arrays, with no project."""

import logging
from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from narrowgauge.backends.session import RUNTIME, Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feeds, TensorSpec, input_specs
from narrowgauge.common.graphs import name_of, save_graph
from narrowgauge.common.model_input import InputRequest, shape_text
from narrowgauge.common.setting_types import DEFAULT_TUNED_FOR, TunedFor
from narrowgauge.configuration.conf_folder import packaged_conf
from narrowgauge.configuration.params import read_params
from narrowgauge.configuration.schema import instantiate, unknown, validate
from narrowgauge.data.given_samples import Samples, arrays_for, mixed_rows
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.given_pair import name_outputs_alike, require_like_outputs, session_for
from narrowgauge.evaluation.runs import predict
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.models.dequantize import is_quantized
from narrowgauge.models.given_model import GivenModel, given_files, given_target, read_given
from narrowgauge.models.inputs import require_typed_inputs
from narrowgauge.models.mend import mend_nodes
from narrowgauge.models.normalise import normalise, require_numeric_tensors
from narrowgauge.models.stand_ins import inherit_functions, use_stand_ins
from narrowgauge.placement.choices import PLACEMENTS
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.int8 import quantize
from narrowgauge.quantize.observe import observe
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Entropy, Max, Mse, Percentile

log = logging.getLogger(__name__)
_METHODS = {"auto": Auto, "entropy": Entropy, "max": Max, "mse": Mse, "percentile": Percentile}


def _decoding(task: str, output: str | None, model: ir.Model) -> Decoding:
    files = {path.stem: path for path in sorted((packaged_conf() / "task").glob("*.yaml"))}
    if task not in files:
        raise NarrowgaugeError(unknown("a task", task, files))
    outputs = list(map(name_of, model.graph.outputs))
    if output is not None and output not in outputs:
        raise NarrowgaugeError(unknown("an output of the model", output, outputs))
    return Decoding(instantiate("task", read_params(files[task])), output)


def _read(
    given: GivenModel, argument: str, stand_ins: Sequence[str | PathLike[str]]
) -> tuple[ir.Model, str, list[TensorSpec]]:
    """The model, what messages call it, and its inputs."""
    model, name = read_given(given, argument)
    use_stand_ins(model, given_files(stand_ins, "stand_ins"), "stand_ins")
    require_numeric_tensors(model.graph)
    require_typed_inputs(model.graph)
    mend_nodes(model)
    return model, name, input_specs(model.graph)


def _manifest(rows: Sequence[int], labels: ArrayLike | None = None) -> Manifest:
    names = [f"samples[{row}]" for row in rows]
    if labels is None:
        return Manifest(names=names, sources=names)
    targets = np.asarray(labels)
    if targets.shape != (len(rows),) or targets.dtype.kind not in "iu":
        are = f"{shape_text(targets.shape)} of {targets.dtype}"
        raise NarrowgaugeError(
            f"The labels are {are if targets.ndim else f'a {type(labels).__name__}'}. Give one "
            f"whole number for each of the {len(rows)} samples: the index of its right output."
        )
    return Manifest(names=names, sources=names, labels=targets.tolist())


def quantize_model(
    source: GivenModel,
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
    ignore_cost: bool = False,
    force: bool = False,
    stand_ins: Sequence[str | PathLike[str]] = (),
) -> None:
    """Calibrate the ONNX model `source` on `samples`, and write its INT8 graph to `target`."""
    if method not in _METHODS:
        raise NarrowgaugeError(unknown("a method", method, _METHODS))
    if tuned_for not in PLACEMENTS:
        raise NarrowgaugeError(unknown("a runtime for tuned_for", tuned_for, PLACEMENTS))
    settings = {
        "exclude": exclude,
        "ignore_cost": ignore_cost,
        "least_agreement": least_agreement,
        "largest_output_error": largest_output_error,
    }
    options = validate(Int8Options, "quantize_model", settings)
    original, source_name, specs = _read(source, "source", stand_ins)
    if is_quantized(original):
        raise NarrowgaugeError(f"{source_name} is quantised already. Give its float model.")
    decoding = _decoding(task, output, original)
    given_target(target, source, force=force)
    arrays = arrays_for(samples, specs, source_name)
    shapes = {name: array.shape[1:] for name, array in arrays.items()}
    model, _ = normalise(original, InputRequest(keep_batch=keep_batch, shapes=shapes))
    rows = mixed_rows(arrays)
    feeds = Feeds({name: [array[row] for row in rows] for name, array in arrays.items()})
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


def evaluate_model(
    reference: GivenModel,
    model: GivenModel,
    samples: Samples,
    labels: ArrayLike | None = None,
    *,
    output: str | None = None,
    task: str = "auto",
    stand_ins: Sequence[str | PathLike[str]] = (),
) -> dict[str, Any]:
    """The metrics of the ONNX model `model` against `reference`, named as in `summary.json`."""
    first, first_name, first_specs = _read(reference, "reference", stand_ins)
    second, second_name, second_specs = _read(model, "model", stand_ins)
    inherit_functions(second, first)
    decoding = _decoding(task, output, first)
    arrays = arrays_for(samples, first_specs, first_name)
    # A lone input may have another name in another export.
    lone = next(iter(arrays.values())) if len(arrays) == 1 else arrays
    second_arrays = arrays_for(lone, second_specs, second_name)
    name_outputs_alike(first, second)
    feeds, second_feeds = Feeds(arrays), Feeds(second_arrays)
    rows = range(len(feeds))
    manifest = _manifest(rows, labels)
    session, second_session = session_for(first, arrays), session_for(second, second_arrays)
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
    # Who asks for a plain comparison of outputs need not be told that it is one.
    for warning in (*scorer.faults(), *(scorer.warnings() if task != "outputs" else ())):
        log.warning("%s", warning)
    return {**scored.summary, "runtime": RUNTIME}

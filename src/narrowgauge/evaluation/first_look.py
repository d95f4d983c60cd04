"""Whether a task can read a model's outputs, found from noise before any data is decoded."""

from dataclasses import asdict, replace

import onnx_ir as ir

from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import dimensions, name_of
from narrowgauge.common.model_input import ModelInputs, shape_text
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.task import NOT_LABELLED, BatchOutputs
from narrowgauge.models.probe import probe_feed


def outputs_on_noise(model: ir.Model, inputs: ModelInputs, decoding: Decoding) -> BatchOutputs:
    session = Session(model)
    feed = probe_feed(inputs, 1)
    if len(session.inputs) == 1:  # whose name input.json leaves out
        feed = {session.inputs[0].name: next(iter(feed.values()))}
    manifest = Manifest(
        names=["noise"],
        further_images={name: [] for name in list(inputs.images)[1:]},
        other_inputs={name: asdict(each) for name, each in inputs.others.items()},
    )
    known = replace(decoding, facts=session.facts, labelling=decoding.labelling or NOT_LABELLED)
    return known.batch(session.run(feed), feed, manifest, range(1))


def _refuse_time_first(model: ir.Model, outputs: BatchOutputs) -> None:
    for value in model.graph.outputs:
        name = name_of(value)
        has_batch = outputs.by_name[name].ndim == len(dimensions(value))
        shape = outputs.by_name[name].shape[1:]
        is_read = outputs.main_name in (None, name) and name not in outputs.facts.rows
        is_column = len(shape) == 2 and len(outputs.by_name) > 1  # as SCRFD's scores are
        if is_read and not has_batch and shape[1:2] == (1,) and not is_column:
            raise NarrowgaugeError(
                f"The output {name!r} is {shape_text(shape)} for one sample, so its batch is not "
                "its first dimension, as when time comes first. Export the model with the batch "
                "first; or set task=text_recognition, optical_flow, outputs or a task of your "
                "own, which get a sample at a time."
            )


def first_look(model: ir.Model, inputs: ModelInputs, decoding: Decoding, label_offset: int) -> str:
    """How the task will read the outputs, unless it cannot."""
    outputs = outputs_on_noise(model, inputs, decoding)
    if decoding.output:
        outputs.main()  # which refuses a name that the model does not have
    if not decoding.task.reads_any_layout:
        _refuse_time_first(model, outputs)
    decoding.task.suited_to(outputs).require_labels_to_fit(outputs, label_offset)
    return decoding.task.explain(outputs)

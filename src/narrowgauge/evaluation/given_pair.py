"""Two models as a program gives them, made ready to be run side by side."""

import onnx_ir as ir

from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, part_of, repeated_to
from narrowgauge.common.graphs import Editor, dimensions, fed_inputs, name_of
from narrowgauge.common.model_input import shape_text


def _takes_batches(session: Session, arrays: Feed) -> bool:
    """Whether every input and output has room for a second sample, along its first axis."""
    if any(arrays[spec.name].ndim > len(spec.shape) for spec in session.inputs):
        return False
    if session.runs_singly:
        return True
    try:
        runs = {n: session.run_once(repeated_to(part_of(arrays, 0, n), n)) for n in (1, 2)}
    except NarrowgaugeError:
        return False
    return all(each.shape[:1] == (n,) for n, outputs in runs.items() for each in outputs.values())


def session_for(model: ir.Model, arrays: Feed) -> Session:
    """A model with no room for a batch is run a sample at a time, as after an import."""
    session = Session(model)
    is_declared = all(
        each.shape is None or dimensions(each)[:1] == [None] for each in model.graph.outputs
    )
    if session.fixed_batch or (is_declared and _takes_batches(session, arrays)):
        return session
    for value in fed_inputs(model.graph):
        has_batch = arrays[name_of(value)].ndim == len(dimensions(value))
        if value.shape and has_batch and dimensions(value)[0] is None:
            value.shape = ir.Shape([1, *value.shape[1:]])
    return Session(model)


def _described(outputs: Feed) -> str:
    return ", ".join(f"{name} of {shape_text(each.shape)}" for name, each in outputs.items())


def name_outputs_alike(reference: ir.Model, model: ir.Model) -> None:
    """Give the model's outputs the reference's names, where it is plain which is which.

    Another export may call them otherwise, and then keeps their order.
    """
    names = list(map(name_of, reference.graph.outputs))
    outputs = list(model.graph.outputs)
    if len(names) != len(outputs) or not set(names).isdisjoint(map(name_of, outputs)):
        return
    editor = Editor(model)
    values = ir.convenience.create_value_mapping(model.graph)
    for name, output in zip(names, outputs, strict=True):
        if name in values:
            values[name].name = editor.fresh(name)
        output.name = name


def require_like_outputs(expected: Feed, found: Feed, reference: Session, name: str) -> None:
    """Compare what two models give for one sample. Further outputs of the second do no harm."""
    sized = expected.keys() - reference.facts.data_sized
    if expected.keys() - found.keys() or any(found[k].size != expected[k].size for k in sized):
        raise NarrowgaugeError(
            f"For one sample the reference gives {_described(expected)}, and {name} gives "
            f"{_described(found)}. Give two forms of one model, with the same outputs."
        )

"""Running a graph on the CPU with the arithmetic that its types describe."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnx_ir.passes.common import ShapeInferencePass

from narrowgauge.backends.stand_ins.spelt_out import with_stand_ins
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import (
    Feed,
    as_inputs,
    input_specs,
    lead_input,
    part_of,
    repeated_to,
    sample_count,
    with_batch_axis,
)
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.common.graphs import Editor, graph_bytes, name_of, widen_attributes
from narrowgauge.common.plugins import node_and_operator, plugin_nodes
from narrowgauge.runner.parallel import THREADS_BESIDE_PASSES
from narrowgauge.runner.parallel import in_parallel as in_parallel
from narrowgauge.runner.sessions import (
    STAND_IN_REMEDY,
    LoadError,
    open_session,
    profiled_calls,
    run_session,
)

RUNTIME = f"onnxruntime {onnxruntime.__version__} (CPU)"
_UNKNOWN_OPERATOR = re.compile("is not a registered|No Op registered|No opset import")
HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT


class NodeCall(NamedTuple):
    node: str
    input_shapes: list[list[int]]
    output_shapes: list[list[int]]


def _is_plain(node: ir.Node) -> bool:
    """Whether it holds no graph, and reads and writes tensors of known types."""
    values = (value for value in (*node.inputs, *node.outputs) if value is not None and value.name)
    has_graph = any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values())
    return not has_graph and all(isinstance(value.type, ir.TensorType) for value in values)


def with_rounding_spelt_out(model: ir.Model) -> None:
    """Compute each FP16 node in FP32, and round its result to 16 bits with a Cast.

    Left alone, ONNX Runtime's CPU provider widens FP16 nodes itself and drops the casts between
    them, so that nothing inside the graph is rounded. It keeps the casts that the graph spells out.
    """
    values = [value for node in model.graph for value in (*node.inputs, *node.outputs) if value]
    casts = (node.attributes.get_int("to") for node in model.graph if node.op_type == "Cast")
    if HALF not in (*(value.dtype for value in values), *casts):
        return
    if any(value.type is None for value in values):  # exporters state few types
        ShapeInferencePass(check_type=False, strict_mode=False)(model)
    editor = Editor(model)
    for node in list(model.graph):
        halves = [(i, v) for i, v in enumerate(node.inputs) if v is not None and v.dtype == HALF]
        if not halves or node.op_type in ("Cast", "BitCast") or not _is_plain(node):
            continue
        widen_attributes(node)
        for index, value in halves:
            node.replace_input_with(index, editor.cast(value, SINGLE))
        for output in (value for value in node.outputs if value.dtype == HALF):
            readers = list(output.uses())
            output.type = ir.TensorType(SINGLE)
            editor.redirect(output, editor.cast(output, HALF), readers)
    editor.finish()


def as_it_is_run(model: ir.Model) -> ir.Model:
    """The graph with stand-ins for its plugins, and its rounding spelt out. It may edit `model`."""
    model = with_stand_ins(model)
    with_rounding_spelt_out(model)
    return model


@contextmanager
def _as_file(model: ir.Model) -> Iterator[Path]:
    """A session holds on to bytes that it is given, so it gets a file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        path.write_bytes(graph_bytes(with_stand_ins(model)))
        yield path


def no_stand_in(node: ir.Node) -> LoadError:
    return LoadError(
        f"{node_and_operator(node)}, a plugin or custom operator that nothing here computes. "
        f"{STAND_IN_REMEDY}"
    )


def open_runtime(model: ir.Model, *, reuse_memory: bool = True) -> onnxruntime.InferenceSession:
    with _as_file(model) as path:
        try:
            return open_session(path, threads=THREADS_BESIDE_PASSES, reuse_memory=reuse_memory)
        except LoadError as error:
            # ONNX Runtime names only the operator.
            for node in plugin_nodes(model.graph) if _UNKNOWN_OPERATOR.search(str(error)) else ():
                if node.op_type in str(error):
                    raise no_stand_in(node) from error
            raise


def _zeros(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> Feed:
    return {spec.name: np.zeros(shapes[spec.name], spec.dtype) for spec in input_specs(model.graph)}


def run_on_zeros(
    model: ir.Model, values: Sequence[ir.Value], shapes: Mapping[str, Sequence[int]]
) -> list[np.ndarray]:
    """These tensors of a model, when its inputs are zeros of these shapes."""
    model = _with_outputs(model, list(map(name_of, values)))
    return run_session(open_runtime(model, reuse_memory=False), _zeros(model, shapes))


def calls_on_zeros(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> Iterator[NodeCall]:
    """Each time that a node runs in such a pass, in loops and branches too."""
    with _as_file(model) as path:
        calls = profiled_calls(path, _zeros(model, shapes), optimize=False)
    for name, event in calls:
        inputs, outputs = (
            [shape for by_type in event["args"][key] for shape in by_type.values()]
            for key in ("input_type_shape", "output_type_shape")
        )
        yield NodeCall(name, inputs, outputs)


def _with_outputs(model: ir.Model, names: Sequence[str] | None) -> ir.Model:
    model = model.clone()
    if names is not None:
        values = ir.convenience.create_value_mapping(model.graph)
        model.graph.outputs.clear()
        model.graph.outputs.extend(values[name] for name in names)
    return model


class Session:
    """Runs feeds of any size. `outputs` may name any tensors in place of the graph's."""

    def __init__(self, model: ir.Model, outputs: Sequence[str] | None = None) -> None:
        model = _with_outputs(model, outputs)
        self.inputs = input_specs(model.graph)
        self.fixed_batch = lead_input(self.inputs).shape[0]
        self.facts = GraphFacts.of(model)
        # Outputs of different sizes cannot be joined into a batch.
        self.runs_singly = bool(self.facts.varying)
        self._outputs = [name_of(output) for output in model.graph.outputs]
        self._session = open_runtime(as_it_is_run(model))

    def run_once(self, feed: Feed) -> dict[str, np.ndarray]:
        """The outputs of one pass. A feed below the model's fixed batch is repeated to fill it."""
        if self.fixed_batch:
            feed = repeated_to(feed, self.fixed_batch)
        outputs = run_session(self._session, as_inputs(feed, self.inputs))
        return dict(zip(self._outputs, outputs, strict=True))

    def run_all(self, feeds: Iterable[Feed]) -> Iterator[dict[str, np.ndarray]]:
        return in_parallel(self.run, feeds)

    def run(self, feed: Feed) -> dict[str, np.ndarray]:
        """The outputs for exactly these samples, whatever the model's own batch size."""
        count = sample_count(feed)
        step = self.fixed_batch or count
        parts = (part_of(feed, start, start + step) for start in range(0, count, step))
        passes = [self.by_sample(self.run_once(part), sample_count(part)) for part in parts]
        if len(passes) == 1:
            return passes[0]
        return {name: np.concatenate([each[name] for each in passes]) for name in self._outputs}

    def by_sample(self, outputs: dict[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
        """One pass's outputs for its first `count` samples, with those along the first axis."""
        # With a dynamic batch, a single sample may just be the last of a set.
        if self.fixed_batch == 1 or (self.runs_singly and not self.fixed_batch):
            return {
                name: with_batch_axis(array, count, is_rows=name in self.facts.rows)
                for name, array in outputs.items()
            }
        if self.fixed_batch is None:
            return outputs
        for name, output in outputs.items():
            if output.shape[:1] != (self.fixed_batch,):
                raise NarrowgaugeError(
                    f"The output {name!r} has the shape {output.shape} for a batch of "
                    f"{self.fixed_batch}. Export the model with the batch as the first dimension "
                    "of its outputs, or with a batch of 1."
                )
        return {name: output[:count] for name, output in outputs.items()}

"""Parts of a graph, each as a model of its own.

A part is given by nodes of the float graph. The Casts, Q/DQ pairs and arithmetic on shapes that
they read come with them.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import Session
from narrowgauge.common.feeds import Feed, as_inputs, fixed_batch, input_specs, sample_count
from narrowgauge.common.graph_facts import set_size_profile
from narrowgauge.common.graphs import Editor, activations, name_of, operand, reads
from narrowgauge.common.widen import widen
from narrowgauge.quantize.number_formats import NUMBER_FORMATS

Tensors = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Part:
    model: ir.Model
    feed: Feed  # one batch
    expected: Tensors  # its outputs in ONNX Runtime
    makers: Mapping[str, str]  # the node that each output comes from


def unrounded(model: ir.Model) -> ir.Model:
    """The graph in FP32, where each activation's Q/DQ pair only clips.

    The float graph cannot stand for this, since quantising rescales and shifts inner tensors.
    """
    model = model.clone()
    editor = Editor(model)
    formats = {each.dtype: each for each in NUMBER_FORMATS.values()}
    for node in [each for each in model.graph if each.op_type == "QuantizeLinear"]:
        source, scale, zero = node.inputs[0], operand(node, 1), operand(node, 2)
        if source is None or scale is None or zero is None or zero.dtype not in formats:
            continue
        levels = (formats[zero.dtype].lowest, formats[zero.dtype].highest)
        ends = [editor.constant("end", scale.max() * scale.dtype.type(each)) for each in levels]
        clipped = editor.node("Clip", f"{node.name}_clipped", [source, *ends], source.dtype)
        for reader in (each for each in node.successors() if each.op_type == "DequantizeLinear"):
            editor.redirect(reader.outputs[0], clipped, list(reader.outputs[0].uses()))
    editor.finish()
    widen(model)
    return model


class Cutter:
    """Cuts parts out of one graph. `feed` is a batch of that graph's inputs."""

    def __init__(self, model: ir.Model, float_nodes: Collection[str], feed: Feed) -> None:
        self._model = model
        self._feed = feed
        self._data = set(activations(model.graph))
        self._nodes = {
            name_of(node): node
            for node in model.graph
            if node.name in float_nodes
            and not self._data.isdisjoint(node.outputs)
            and not any(isinstance(value.type, ir.SequenceType) for value in node.outputs)
        }
        self.order = list(self._nodes)

    def _maker(self, value: ir.Value) -> str | None:
        node = value.producer()
        return node.name if node is not None and node.name in self._nodes else None

    def _read_by(self, nodes: Iterable[str], follows: Callable[[ir.Value], bool]) -> list[ir.Value]:
        """The graph's inputs and the float nodes' outputs that these nodes read, however far."""
        waiting = [value for name in nodes for value in reads(self._nodes[name])]
        seen: dict[ir.Value, None] = {}
        while waiting:
            value = waiting.pop()
            if value not in seen and follows(value):
                seen[value] = None
                if (node := value.producer()) and not self._maker(value):
                    waiting += reads(node)
        return [value for value in seen if self._maker(value) or value in self._model.graph.inputs]

    def ancestors(self, name: str) -> set[str]:
        """The node, and all that lead to it."""
        found = {name}
        for each in reversed(self.order):
            if each in found:
                sources = self._read_by([each], self._data.__contains__)
                found.update(filter(None, map(self._maker, sources)))
        return found

    def _outputs(self, nodes: Sequence[str], watched: Collection[str]) -> dict[str, str]:
        """Unless it is watched, a tensor that the part reads is no output, and so still fuses."""
        read = set(self._read_by(nodes, self._data.__contains__))
        return {
            name_of(value): name
            for name in nodes
            for value in self._nodes[name].outputs
            if value.is_graph_output() or (value.uses() and (name in watched or value not in read))
        }

    def ends(self, nodes: Sequence[str]) -> set[str]:
        """Those of these nodes that end a branch, so that all the others lead to them."""
        return set(self._outputs(nodes, ()).values())

    def _inner_inputs(self, model: ir.Model, sources: Sequence[ir.Value]) -> Feed:
        """Make these tensors the model's inputs. They get what ONNX Runtime computes for them."""
        inner = [name_of(value) for value in sources if value.producer()]
        known = as_inputs(self._feed, input_specs(self._model.graph))
        known |= Session(self._model, inner).run_once(self._feed)
        arrays = {name: known[name] for name in sorted(map(name_of, sources))}
        count = sample_count(self._feed)
        # A runner takes the first axis for the batch, so other tensors travel as one sample.
        has_batch = all(array.shape[:1] == (count,) for array in arrays.values())
        batch = (fixed_batch(model.graph) or "batch") if has_batch else 1
        editor = Editor(model)
        values = ir.convenience.create_value_mapping(model.graph)
        model.graph.inputs.clear()
        feed = {}
        for name, array in arrays.items():
            dtype, fed = ir.DataType.from_numpy(array.dtype), editor.fresh(f"{name}_input")
            feed[fed] = array if has_batch else array[None]
            value = ir.val(fed, dtype, ir.Shape([batch, *feed[fed].shape[1:]]))
            model.graph.inputs.append(value)
            if not has_batch:
                axes = editor.constant("first_axis", np.array([0]))
                value = editor.node("Squeeze", f"{name}_fed", [value, axes], dtype)
                value.shape = ir.Shape(array.shape)
            values[name].replace_all_uses_with(value)
        set_size_profile(model, {})
        return feed

    def part(self, nodes: Sequence[str], watched: Collection[str] = ()) -> Part:
        model = self._model.clone()
        makers = self._outputs(nodes, watched)
        values = ir.convenience.create_value_mapping(model.graph)
        model.graph.outputs.clear()
        model.graph.outputs.extend(values[name] for name in makers)
        members = set(nodes)
        sources = [v for v in self._read_by(nodes, lambda _: True) if self._maker(v) not in members]
        if any(value.producer() for value in sources):
            feed = self._inner_inputs(model, sources)
        else:
            feed = {name_of(value): self._feed[name_of(value)] for value in sources}
            for name in self._feed.keys() - feed.keys():
                model.graph.inputs.remove(values[name])
        Editor(model).finish()
        expected = Session(model).run_once(feed)
        if _give_outputs_a_batch(model, expected, sample_count(feed)):
            expected = Session(model).run_once(feed)
        return Part(model, feed, expected, makers)


def _give_outputs_a_batch(model: ir.Model, outputs: Tensors, count: int) -> bool:
    """Type each output, and make the batch its first axis. It says whether any had to change."""
    editor = Editor(model)
    has_changed = False
    for value in list(model.graph.outputs):
        array = outputs[name_of(value)]
        value.dtype = ir.DataType.from_numpy(array.dtype)
        if array.shape[:1] == (count,):
            continue
        rows = 1 if array.size % count else count
        shape = editor.constant("rows", np.array([rows, -1]))
        result = editor.node("Reshape", f"{value.name}_rows", [value, shape], value.dtype)
        result.shape = ir.Shape([rows, None])
        if rows != count:
            shape = editor.constant("repeats", np.array([count, 1]))
            result = editor.node("Expand", f"{value.name}_repeated", [result, shape], value.dtype)
            result.shape = ir.Shape([count, None])
        editor.replace_output(value, result)
        has_changed = True
    return has_changed

"""The cost by estimate: the bytes that each predicted kernel reads and writes."""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir

from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.graphs import Editor, name_of
from narrowgauge.common.setting_types import TunedFor
from narrowgauge.cost.baseline import in_fp16
from narrowgauge.cost.fusion import fold_pads
from narrowgauge.cost.kernels import DQ, PAIR_TYPES, Kernel, Q, Role
from narrowgauge.cost.model import CostModel, GraphCost, KernelCost, SharedScale
from narrowgauge.cost.planner import Planner
from narrowgauge.cost.rtx import RtxPlanner
from narrowgauge.models.shapes import input_shapes, with_shapes

USUAL_BATCH = 8


def predicted_kernels(graph: ir.Graph, tuned_for: TunedFor) -> list[Kernel]:
    """DLA has no rules of its own here, and gets those of the GPU beside it."""
    return (RtxPlanner if tuned_for == "tensorrt_rtx" else Planner)(graph).kernels()


def bytes_moved(
    kernels: Iterable[Kernel], added: Container[ir.Node] = (), repeats: int = 1
) -> GraphCost:
    """`added` are the nodes that the float graph lacks. `repeats` multiplies the batch."""

    def served(node: ir.Node) -> str:
        step = ir.Node.successors if node.successors() else ir.Node.predecessors
        while node in added and step(node):
            node = step(node)[0]
        return name_of(node)

    return GraphCost(
        [
            KernelCost(
                frozenset(map(served, kernel.nodes)),
                kernel.weight_bytes + repeats * (kernel.bytes_moved - kernel.weight_bytes),
            )
            for kernel in kernels
            if kernel.role is not Role.CONCAT
        ]
    )


class EstimatedCosts(CostModel):
    """Predicts the kernels of a sketch of the quantised graph, which has its pairs and shapes."""

    unit = "estimated bytes"

    def __init__(self, model: ir.Model, tuned_for: TunedFor) -> None:
        self._model = model
        self._tuned_for = tuned_for

    @cached_property
    def _fp16(self) -> ir.Model:
        # One sample is enough, and finding the shapes may take a pass of the model.
        return in_fp16(with_shapes(self._model, input_shapes(self._model, batch=1)))

    def cost(self, layers: Mapping[str, str], scales: Sequence[SharedScale]) -> GraphCost:
        editor = Editor(self._fp16.clone())
        graph = editor.graph
        nodes = {name_of(node): node for node in graph}
        for number, (precision, readers) in enumerate(scales, 1):
            inputs = [(nodes[u.node.name], u.idx) for u in readers if u.node.name in nodes]
            _add_pairs(editor, inputs, precision, number)
        for name, precision in layers.items():
            _add_pairs(editor, [(nodes[name], 1)], precision, 1)
        graph.sort()
        fold_pads(graph)
        own = {node.name for node in self._model.graph}
        added = {node for node in graph if node.name not in own}
        repeats = 1 if fixed_batch(self._model.graph) else USUAL_BATCH
        return bytes_moved(predicted_kernels(graph, self._tuned_for), added, repeats)


def _add_pairs(
    editor: Editor, inputs: Iterable[tuple[ir.Node, int]], precision: str, scale: float
) -> None:
    constant = editor.constant("scale", np.array(scale, np.float32))
    pairs: dict[ir.Value, ir.Value] = {}
    for node, index in inputs:
        value = node.inputs[index]
        assert value is not None
        if value not in pairs:
            stored = editor.node(Q, f"{value.name}_q", [value, constant], PAIR_TYPES[precision])
            pairs[value] = editor.node(DQ, f"{value.name}_dq", [stored, constant], value.dtype)
        node.replace_input_with(index, pairs[value])

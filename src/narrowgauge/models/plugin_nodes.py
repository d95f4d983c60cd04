"""What import must find out about a model's plugins, of which ONNX itself knows nothing."""

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.session import no_stand_in, run_on_zeros
from narrowgauge.backends.stand_ins.carried import carried_functions, note_libraries
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import fixed_batch
from narrowgauge.common.files import digest
from narrowgauge.common.graph_facts import size_profile
from narrowgauge.common.plugins import (
    BATCHED_NMS_DYNAMIC,
    EFFICIENT_NMS,
    NMS_PLUGINS,
    is_plugin,
    node_and_operator,
    plugin_nodes,
)
from narrowgauge.models.shapes import input_shapes
from narrowgauge.runner.sessions import operator_libraries


def require_stand_ins(model: ir.Model) -> None:
    """Refuse a node that nothing here can compute. Which ones a library has, a session finds."""
    for node in model.graph.all_nodes():
        if node.domain not in ("", "ai.onnx") and not is_plugin(node):
            raise NarrowgaugeError(
                f"{node_and_operator(node)}, a plugin or custom operator that TensorRT would take "
                f"for ONNX's own {node.op_type}. Export the model with the standard operator, or "
                "give the plugin another name."
            )
    known = (*NMS_PLUGINS, *carried_functions(model))
    for node in plugin_nodes(model.graph):
        if node.op_type not in known and not operator_libraries():
            raise no_stand_in(node)
    if operator_libraries():
        note_libraries(model, map(digest, operator_libraries()))


def why_batch_is_kept(graph: ir.Graph) -> str | None:
    """That a stand-in takes any batch does not show that its plugin does."""
    for node in plugin_nodes(graph) if fixed_batch(graph) else ():
        if node.op_type not in (EFFICIENT_NMS, BATCHED_NMS_DYNAMIC):
            return (
                f"{node_and_operator(node)}, a plugin that may take no other. If it does, export "
                "the model with a dynamic batch."
            )
    return None


def _shape_over(usual: np.ndarray, doubled: np.ndarray, *resized: np.ndarray) -> ir.Shape:
    sizes: list[int | str | None] = []
    for axis in zip(*(each.shape for each in (usual, doubled, *resized)), strict=True):
        is_batch = axis == (1, 2, *[1] * len(resized))
        sizes.append(axis[0] if len(set(axis)) == 1 else "batch" if is_batch else None)
    return ir.Shape(sizes)


def _other_sizes(least: list[int], usual: list[int], most: list[int]) -> list[int]:
    return [low if low < size else high for low, size, high in zip(least, usual, most, strict=True)]


def state_plugin_outputs(model: ir.Model) -> None:
    """Give them the types and shapes that runs show, so that inference can go on from there."""
    outputs = [value for node in filter(is_plugin, model.graph) for value in node.outputs]
    if not (outputs := [value for value in outputs if value.name]):
        return
    usual = input_shapes(model, batch=1)
    trials = [usual, input_shapes(model, batch=2)]
    if profile := size_profile(model):
        others = {name: (usual[name][0], *_other_sizes(*ends)) for name, ends in profile.items()}
        trials.append(usual | others)
    runs = [run_on_zeros(model, outputs, shapes) for shapes in trials]
    for value, *found in zip(outputs, *runs, strict=True):
        value.type = ir.TensorType(ir.DataType.from_numpy(found[0].dtype))
        value.shape = _shape_over(*found)

"""Goes through a graph as TensorRT's builder would, and notes what each kernel reads and writes."""

from collections.abc import Iterable

import onnx_ir as ir

from narrowgauge.common.graphs import activations, dimensions, reads, sole_reader
from narrowgauge.common.operators import VIEWS, embeds_patches, weight_shape
from narrowgauge.cost.fusion import Group, attention_groups, layer_groups, pointwise_groups, role_of
from narrowgauge.cost.kernels import (
    DQ,
    Kernel,
    Q,
    Role,
    Scale,
    Tensor,
    elements,
    stored_bytes,
)
from narrowgauge.cost.pairs import is_per_tensor, scale_of, wanted_scales, weights_fault

# The kernel that does a convolution, a ReLU and a MaxPool at once is for an image's few channels.
_STEM_CHANNELS = 4
# The input of an INT8 patch embedding is padded to this many.
_PATCH_CHANNELS = 32


class Planner:
    """Classic TensorRT, by its guide and by the engines that NVIDIA has published."""

    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self.data = set(activations(graph))
        self._wanted = wanted_scales(graph, self.data)
        self._groups = attention_groups(graph)
        self._groups |= self.fused_layers(graph)
        self._groups |= pointwise_groups(graph, self.data, self._groups)
        # Where each value is in memory. A Q, a DQ and a view share their input's tensor.
        self._held = {value: Tensor(value, stored_bytes(value)) for value in graph.inputs}
        self._reformatted: dict[tuple[Tensor, Scale | None], Tensor] = {}
        self._kernels: list[Kernel] = []

    def fused_layers(self, graph: ir.Graph) -> dict[ir.Node, Group]:
        return layer_groups(graph, self.data, self._groups)

    def has_int8_kernel(self, layer: ir.Node) -> bool:
        return True

    def input_widening(self, layer: ir.Node) -> float:
        """How many times its own channels an INT8 layer's input is padded to."""
        return _PATCH_CHANNELS / weight_shape(layer)[1] if embeds_patches(layer) else 1

    def kernels(self) -> list[Kernel]:
        """The graph's kernels, in an order in which they can run."""
        for node in self._graph:
            group = self._groups.get(node) or Group([node])
            is_done = node.outputs[0] in self._held
            if node is group.nodes[-1] and not self.data.isdisjoint(node.outputs) and not is_done:
                self._run(group)
        for value in self._graph.outputs:
            if value in self.data:
                self._as_declared(value).is_output = True
        return self._kernels

    def _run(self, group: Group) -> None:
        node = group.nodes[0]
        role = role_of(node, self.data)
        source = node.inputs[0] if node.inputs else None
        output = group.nodes[-1].outputs[0]
        held = self._held.get(source) if source else None
        if group.is_attention:
            kernel = Kernel(role, group.nodes, is_int8=self._is_int8(node))
            inputs = [self._held[value] for value in self._inputs(group)]
            self._add(kernel, inputs, self._wanted.get(output) if kernel.is_int8 else None)
        elif role is Role.LAYER:
            self._run_layer(group)
        elif role is Role.POINTWISE:
            inputs = [self._held[value] for value in self._inputs(group)]
            self._add(Kernel(role, group.nodes), inputs, self._wanted.get(output))
        elif role is Role.CONCAT:
            self._run_concat(group)
        elif held and node.op_type == Q:
            self._held[output] = self._reformat(held, scale_of(node), node, output)
        elif held and node.op_type == DQ:
            held.scale = held.scale or scale_of(node)  # an int8 input has had no Q
            self._held[output] = held
        elif held and node.op_type in VIEWS | {"Dropout"}:
            self._held.update(dict.fromkeys(node.outputs, held))
        elif held and role is Role.COPY:
            self._add(Kernel(role, [node]), [held], held.scale)
        elif held and role is Role.POOL:
            scale = self._wanted.get(output) if held.is_int8 else None
            self._add(Kernel(role, [node]), [held], scale)
        else:
            inputs = [self._as_declared(value) for value in self._inputs(group)]
            # TensorRT generates a LayerNorm's kernel, and takes the Q after it into that.
            scale = self._wanted.get(output) if node.op_type == "LayerNormalization" else None
            self._add(Kernel(Role.FLOAT_ONLY, [node]), inputs, scale)

    def _inputs(self, group: Group) -> list[ir.Value]:
        """The activations that a group takes from outside."""
        return [value for node in group.nodes for value in reads(node) if value in self._held]

    def _add(self, kernel: Kernel, inputs: Iterable[Tensor], scale: Scale | None) -> None:
        for tensor in inputs:
            kernel.read(tensor)
        for value in (each for each in kernel.nodes[-1].outputs if each in self.data):
            size = elements(value) if scale else stored_bytes(value)
            self._held[value] = kernel.write(Tensor(value, size, scale))
        if kernel.is_int8 and (factor := self.input_widening(kernel.node)) > 1:
            self._kernels.append(_widening(kernel, factor))
        self._kernels.append(kernel)

    def _reformat(
        self, tensor: Tensor, scale: Scale | None, node: ir.Node, value: ir.Value
    ) -> Tensor:
        """The tensor at this scale, or as floats. All who need that share one kernel for it."""
        if tensor.scale == scale:
            return tensor
        if (tensor, scale) not in self._reformatted:
            kernel = Kernel(Role.REFORMAT, [node])
            kernel.read(tensor)
            size = elements(value) if scale else stored_bytes(value)
            self._reformatted[tensor, scale] = kernel.write(Tensor(value, size, scale))
            self._kernels.append(kernel)
        return self._reformatted[tensor, scale]

    def _as_declared(self, value: ir.Value) -> Tensor:
        """The value in the type that the graph gives it, for a reader that takes in no DQ."""
        tensor = self._held[value]
        maker = value.producer()
        if maker is None or value.dtype is None or not value.dtype.is_floating_point():
            return tensor
        return self._reformat(tensor, None, maker, value)

    def _run_concat(self, group: Group) -> None:
        node = group.nodes[0]
        values = self._inputs(group)
        scales = {self._held[value].scale for value in values}
        shared = scales.pop() if len(scales) == 1 else None
        scale = shared or self._wanted.get(node.outputs[0])
        inputs = [
            self._reformat(self._held[v], scale, node, v) if scale else self._as_declared(v)
            for v in values
        ]
        self._add(Kernel(Role.CONCAT, [node]), inputs, scale)

    def _is_int8(self, layer: ir.Node) -> bool:
        first, second = (self._held.get(value) if value else None for value in layer.inputs[:2])
        is_second_int8 = is_per_tensor(second.scale) if second else not weights_fault(layer)
        if first is None:  # the weights come first
            source = layer.inputs[0].producer() if layer.inputs[0] else None
            return is_second_int8 and source is not None and source.op_type == DQ
        return is_per_tensor(first.scale) and is_second_int8 and self.has_int8_kernel(layer)

    def _run_layer(self, group: Group) -> None:
        layer = group.nodes[0]
        kernel = Kernel(Role.LAYER, list(group.nodes), is_int8=self._is_int8(layer))
        operands = [value for value in layer.inputs[:2] if value is not None]
        weights = [value for value in operands if value not in self.data]
        kernel.weight_bytes = sum(map(elements if kernel.is_int8 else stored_bytes, weights))
        inputs = [
            self._held[value] if kernel.is_int8 else self._as_declared(value)
            for value in operands
            if value in self.data
        ]
        scale = self._wanted.get(kernel.nodes[-1].outputs[0]) if kernel.is_int8 else None
        if group.residual and (skip := group.residual.node.inputs[group.residual.idx]) in self.data:
            assert skip is not None
            # The kernel writes the type of the operand that it adds.
            scale = scale if self._held[skip].is_int8 else None
            kernel.addition = group.residual.node
            kernel.skip = self._held[skip] if scale else self._as_declared(skip)
            inputs.append(kernel.skip)
        elif scale and (pool := _stem_pool(kernel.nodes)):
            kernel.nodes.append(pool)
        last = kernel.nodes[-1]
        # An INT8 kernel writes FP32 if asked. An FP16 one needs a kernel after it for that.
        is_cast_apart = last.op_type == "Cast" and last.outputs[0].is_graph_output()
        if is_cast_apart and not kernel.is_int8:
            kernel.nodes.pop()
            self._add(kernel, inputs, None)
            self._run(Group([last]))
        else:
            self._add(kernel, inputs, scale)


def _stem_pool(nodes: list[ir.Node]) -> ir.Node | None:
    layer = nodes[0]
    pool = sole_reader(nodes[-1].outputs[0])
    if layer.op_type != "Conv" or layer.inputs[0] is None or nodes[-1].op_type != "Relu":
        return None
    is_stem = (dimensions(layer.inputs[0])[1] or 0) <= _STEM_CHANNELS
    return pool if is_stem and pool and pool.op_type == "MaxPool" else None


def _widening(layer: Kernel, factor: float) -> Kernel:
    """The kernel that spreads an INT8 layer's input over more channels, for it to read."""
    source = layer.reads.pop(0)
    source.readers.remove(layer)
    kernel = Kernel(Role.COPY, [layer.node])
    kernel.read(source)
    layer.read(kernel.write(Tensor(source.value, round(factor * source.bytes), source.scale)))
    return kernel

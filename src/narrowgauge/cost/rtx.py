"""TensorRT-RTX 1.7, by its build logs.

It follows each layer with one generated kernel for the pointwise work up to the next Q. The logs do
not show whether the two are fused in the end. This is the best case, in which they are.
"""

import onnx_ir as ir

from narrowgauge.common.operators import is_depthwise
from narrowgauge.cost.fusion import Group
from narrowgauge.cost.kernels import Kernel, Role
from narrowgauge.cost.planner import Planner

# It widens the input of an INT8 depthwise layer to this many times the channels.
_DEPTHWISE_WIDENING = 4
_GENERATED = (Role.LAYER, Role.POINTWISE, Role.POOL, Role.COPY)


class RtxPlanner(Planner):
    def fused_layers(self, graph: ir.Graph) -> dict[ir.Node, Group]:
        """No fused layers yet. Generated kernels take in pairs too, so they are joined later."""
        return {}

    def has_int8_kernel(self, layer: ir.Node) -> bool:
        return layer.op_type != "ConvTranspose"

    def input_widening(self, layer: ir.Node) -> float:
        return _DEPTHWISE_WIDENING if is_depthwise(layer) else 1

    def kernels(self) -> list[Kernel]:
        kernels: list[Kernel] = []
        for kernel in super().kernels():
            if kernel.role is Role.REFORMAT and _joins_writer(kernel):
                continue
            if kernel.role is Role.POINTWISE and (earlier := _sole_feeder(kernel, kernels)):
                kernels.remove(earlier)
                kernel = _joined(earlier, kernel)
            kernels.append(kernel)
        return kernels


def _joins_writer(reformat: Kernel) -> bool:
    """Move a Q into the kernel before it, which can write a tensor in several types."""
    (source,) = reformat.reads
    (result,) = reformat.writes
    writer = source.writer
    if source.is_int8 or writer is None or writer.role not in _GENERATED:
        return False
    writer.write(result)
    source.readers.remove(reformat)
    if not source.readers and not source.is_output:
        writer.writes.remove(source)
    return True


def _sole_feeder(kernel: Kernel, earlier: list[Kernel]) -> Kernel | None:
    """The last layer or pointwise kernel that writes for this kernel alone."""
    feeders = [
        tensor.writer
        for tensor in kernel.reads
        if tensor.writer and tensor.writer.role in (Role.LAYER, Role.POINTWISE)
        if tensor.writer.writes == [tensor] and tensor.readers == [kernel] and not tensor.is_output
    ]
    return max(feeders, key=earlier.index, default=None)


def _joined(first: Kernel, second: Kernel) -> Kernel:
    between = first.writes.pop()
    first.nodes += second.nodes
    for tensor in second.reads:
        tensor.readers.remove(second)
        if tensor is not between:
            first.read(tensor)
    for tensor in second.writes:
        first.write(tensor)
    return first

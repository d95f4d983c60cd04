"""A predicted engine: its kernels, and the tensors that they pass through memory.

What is said here of int8 holds for FP8 too, which is as large.
"""

import math
from dataclasses import dataclass, field
from enum import Enum, auto

import onnx_ir as ir

from narrowgauge.common.graphs import dimensions

Q = "QuantizeLinear"
DQ = "DequantizeLinear"
PAIR_TYPES = {"int8": ir.DataType.INT8, "fp8": ir.DataType.FLOAT8E4M3FN}
# Two tensors hold the same integers only if these are equal.
Scale = bytes


class Role(Enum):
    LAYER = auto()  # a convolution or a matrix product, with what fuses into it
    POINTWISE = auto()
    POOL = auto()  # an average pool or an interpolation, which a Q does not pass
    COPY = auto()
    CONCAT = auto()  # no work: the kernels before it write side by side
    REFORMAT = auto()  # a Q or a DQ that is fused with nothing
    FLOAT_ONLY = auto()


def precision_of(node: ir.Node | None) -> str | None:
    """`int8` or `fp8`, if the node is a Q or a DQ of such a type."""
    if node is None or node.op_type not in (Q, DQ):
        return None
    stored = node.outputs[0] if node.op_type == Q else node.inputs[0]
    names = {dtype: name for name, dtype in PAIR_TYPES.items()} | {ir.DataType.UINT8: "int8"}
    return names.get(stored.dtype) if stored and stored.dtype else None


def elements(value: ir.Value) -> int:
    return math.prod(size or 0 for size in dimensions(value))


def stored_bytes(value: ir.Value) -> int:
    return int(elements(value) * value.dtype.itemsize) if value.dtype else 0


@dataclass(eq=False)
class Tensor:
    value: ir.Value
    bytes: int
    scale: Scale | None = None  # if it is held in int8
    writer: "Kernel | None" = None
    readers: "list[Kernel]" = field(default_factory=list)
    is_output: bool = False

    @property
    def is_int8(self) -> bool:
        return self.scale is not None

    @property
    def is_float(self) -> bool:
        dtype = self.value.dtype
        return not self.is_int8 and dtype is not None and dtype.is_floating_point()


@dataclass(eq=False)
class Kernel:
    role: Role
    nodes: list[ir.Node]
    reads: list[Tensor] = field(default_factory=list)
    writes: list[Tensor] = field(default_factory=list)
    # The rest is for layers.
    is_int8: bool = False
    weight_bytes: int = 0
    addition: ir.Node | None = None  # a fused residual Add
    skip: Tensor | None = None  # and its other operand

    @property
    def node(self) -> ir.Node:
        return self.nodes[0]

    @property
    def bytes_moved(self) -> int:
        if self.role is Role.CONCAT:
            return 0
        return self.weight_bytes + sum(tensor.bytes for tensor in (*self.reads, *self.writes))

    def read(self, tensor: Tensor) -> None:
        if tensor not in self.reads:
            self.reads.append(tensor)
            tensor.readers.append(self)

    def write(self, tensor: Tensor) -> Tensor:
        self.writes.append(tensor)
        tensor.writer = self
        return tensor

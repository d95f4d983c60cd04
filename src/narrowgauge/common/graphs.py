"""Reading, writing and editing ONNX graphs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import onnx_ir.passes.common
from google.protobuf.message import DecodeError

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import write_bytes
from narrowgauge.common.plugins import is_plugin, plugin_nodes
from narrowgauge.common.seal import SEAL_KEY, sealed

# Protobuf's limit on one message.
MAX_BYTES = 2**31 - 1
# QuantizeLinear and DequantizeLinear take FP8 from this opset on.
FP8_OPSET = 19
MULTIPLYING = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_ASIDE = "narrowgauge.plugins"
# The attributes in which a node names the type that it computes in, or gives.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "precision", "softmax_precision", "stash_type")


class Use(NamedTuple):
    """One input of a node."""

    node: ir.Node
    idx: int


def load_graph(path: Path) -> ir.Model:
    """The model in an ONNX file. Weights in external files are not read until they are used."""
    try:
        model = ir.load(path, format="protobuf")
    except (DecodeError, ir.serde.SerdeError) as error:
        raise NarrowgaugeError(
            f"{path} is not an ONNX model, or is cut short ({error}). Export it again; if it is "
            "kept in Git LFS, run `git lfs pull`."
        ) from error
    except OSError as error:
        raise NarrowgaugeError(
            f"{path} cannot be read: {error.strerror}. Give the path of an ONNX file."
        ) from error
    model.metadata_props.pop(SEAL_KEY, None)  # which holds for the file's bytes alone
    if not model.graph.outputs:
        raise NarrowgaugeError(f"{path} holds no ONNX graph with outputs. Export it again.")
    return model


def fed_inputs(graph: ir.Graph) -> list[ir.Value]:
    """The inputs that must be given. Old models list their weights among the inputs too."""
    return [value for value in graph.inputs if value.const_value is None]


def graph_bytes(model: ir.Model) -> bytes:
    return ir.to_proto(model).SerializeToString(deterministic=True)


def save_graph(model: ir.Model, path: Path, *, seal: bool = False) -> None:
    """`seal` is for a graph that we quantised, which a later run may replace."""
    content = graph_bytes(model)
    write_bytes(path, sealed(content) if seal else content)


def _with_plugins_aside(model: ir.Model) -> ir.Model:
    """ONNX's converter passes an unknown operator by only if that is in another domain."""

    def misplaced(model: ir.Model) -> list[ir.Node]:
        return [node for node in plugin_nodes(model.graph) if not node.domain]

    if not misplaced(model):
        return model
    model = model.clone()
    model.opset_imports[_ASIDE] = 1
    for node in misplaced(model):
        node.domain = _ASIDE
    return model


def with_opset(model: ir.Model, least: int) -> ir.Model:
    """The model itself if its opset is this late, or else a converted copy."""
    opset = model.opset_imports.get("", model.opset_imports.get("ai.onnx", least))
    if opset >= least:
        return model
    proto = ir.to_proto(_with_plugins_aside(model))
    try:
        proto = onnx.version_converter.convert_version(proto, least)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise NarrowgaugeError(
            f"The model cannot be converted from opset {opset} to {least} ({error}). "
            f"Export it with opset {least} or later."
        ) from error
    proto.ir_version = max(proto.ir_version, onnx.helper.OP_SET_ID_VERSION_MAP["ai.onnx", least])
    converted = ir.from_proto(proto)
    if converted.opset_imports.pop(_ASIDE, None):
        for node in converted.graph.all_nodes():
            node.domain = "" if node.domain == _ASIDE else node.domain
    passes = onnx_ir.passes.common
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(converted)
    return converted


def stored_tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    for graph in model.graphs():
        for value in graph.initializers.values():
            if value.const_value is not None:
                yield value.const_value
        for node in graph:
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.TENSOR:
                    yield attribute.as_tensor()


def name_of(item: ir.Value | ir.Node) -> str:
    assert item.name is not None
    return item.name


def constant(value: ir.Value | None) -> np.ndarray | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def producer(node: ir.Node, index: int) -> ir.Node | None:
    """The node that makes one of this node's inputs."""
    value = node.inputs[index] if index < len(node.inputs) else None
    return None if value is None else value.producer()


def operand(node: ir.Node, index: int) -> np.ndarray | None:
    """One of a node's inputs, if it is there and is a constant."""
    return constant(node.inputs[index]) if index < len(node.inputs) else None


def data_uses(value: ir.Value) -> list[Use]:
    """The inputs that read a tensor's values, and not only its shape."""
    return [Use(*use) for use in value.uses() if use.node.op_type not in ("Shape", "Size")]


def sole_reader(value: ir.Value) -> ir.Node | None:
    """The one node that needs a tensor's values, if there is just one."""
    readers = {use.node for use in data_uses(value)}
    if len(readers) != 1 or value.is_graph_output():
        return None
    reader = readers.pop()
    return reader if reader.graph is value.graph else None


def dimensions(value: ir.Value) -> list[int | None]:
    """The shape, with `None` for what is dynamic."""
    return [size if isinstance(size, int) and size > 0 else None for size in value.shape or ()]


def channel_axis(node: ir.Node, rank: int) -> int | None:
    """The axis of a node's weights, of this rank, that runs over its output channels."""
    match node.op_type:
        case "Conv":
            return 0
        case "ConvTranspose":
            return 1
        case "Gemm":
            return 0 if node.attributes.get_int("transB", 0) else 1
        case "MatMul" if rank >= 2:
            return rank - 1
    return None


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """The node's inputs, and those of the nodes in its branches and loops."""
    for each in ir.traversal.RecursiveGraphIterator([node]):  # type: ignore[arg-type]
        yield from (value for value in each.inputs if value is not None)


def activations(graph: ir.Graph) -> list[ir.Value]:
    """The tensors that depend on the input's values, and not only on its shape, in order."""
    found = dict.fromkeys(graph.inputs)
    for node in graph:
        if any(value in found for value in reads(node)) and node.op_type not in ("Shape", "Size"):
            found.update(dict.fromkeys(value for value in node.outputs if value.name))
    return list(found)


def widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)


def widen_attributes(node: ir.Node) -> None:
    """Make a node name FP32 wherever it names FP16. A plugin's attributes are its own affair."""
    if is_plugin(node):
        return
    half = ir.DataType.FLOAT16
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR and attribute.as_tensor().dtype == half:
            node.attributes[name] = ir.AttrTensor(name, widened(attribute.as_tensor()))
        elif name in _TYPE_ATTRIBUTES and attribute.value == half:
            node.attributes[name] = ir.AttrInt64(name, int(ir.DataType.FLOAT))


class Editor:
    """Adds constants and nodes under fresh names. `finish` puts the graph back in order."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.graph = model.graph
        self._taken = set(ir.convenience.create_value_mapping(self.graph))
        self._taken.update(node.name or "" for node in self.graph)

    def fresh(self, name: str) -> str:
        candidate = name
        count = 1
        while candidate in self._taken:
            count += 1
            candidate = f"{name}_{count}"
        self._taken.add(candidate)
        return candidate

    def constant(self, name: str, array: np.ndarray) -> ir.Value:
        tensor = ir.tensor(np.array(array, order="C"), name=self.fresh(name))
        value = ir.val(tensor.name, tensor.dtype, array.shape, const_value=tensor)
        self.graph.register_initializer(value)
        return value

    def node(
        self,
        op_type: str,
        name: str,
        inputs: Sequence[ir.Value],
        dtype: ir.DataType | None,
        attributes: Mapping[str, Any] | None = None,
    ) -> ir.Value:
        """Add a node whose one output has the shape of its first input."""
        output = ir.val(self.fresh(name), dtype, inputs[0].shape)
        self.graph.append(
            ir.node(op_type, inputs, attributes, outputs=[output], name=self.fresh(f"{name}_node"))
        )
        return output

    def with_constants(
        self, op_type: str, name: str, value: ir.Value, *arrays: np.ndarray
    ) -> ir.Value:
        """Add a node that combines a float tensor with constants."""
        constants = [self.constant(f"{name}_operand", each.astype(np.float32)) for each in arrays]
        return self.node(op_type, name, [value, *constants], ir.DataType.FLOAT)

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        name = f"{value.name}_{dtype.name.lower()}"
        return self.node("Cast", name, [value], dtype, {"to": int(dtype)})

    def set_constant(self, node: ir.Node, index: int, name: str, array: np.ndarray) -> None:
        """Give a node a float constant of its own, since others may share the one that it has."""
        node.resize_inputs(max(len(node.inputs), index + 1))
        node.replace_input_with(index, self.constant(name, np.asarray(array, np.float32)))

    def redirect(
        self, old: ir.Value, new: ir.Value, readers: Iterable[tuple[ir.Node, int]]
    ) -> None:
        """Make `readers`, and the graph's outputs, take `new` in place of `old`."""
        for node, index in readers:
            node.replace_input_with(index, new)
        if old.is_graph_output():
            self.replace_output(old, new)

    def replace_output(self, old: ir.Value, new: ir.Value) -> None:
        """Make `new` the graph's output in place of `old`, under the same name."""
        name = old.name
        old.name = self.fresh(f"{old.name}_inner")
        new.name = name
        for index, output in enumerate(self.graph.outputs):
            if output is old:
                self.graph.outputs[index] = new

    def finish(self) -> None:
        self.graph.sort()
        onnx_ir.passes.common.RemoveUnusedNodesPass()(self.model)

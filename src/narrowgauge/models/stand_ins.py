"""The user's stand-ins for plugins: ONNX functions, and ONNX Runtime's operator libraries."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes.common import InlinePass

from narrowgauge.backends.stand_ins.carried import carried_functions, carry_functions
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, read_text
from narrowgauge.common.plugins import declare_plugin_domains, plugin_nodes
from narrowgauge.runner.plugins import is_operator_library
from narrowgauge.runner.sessions import use_operator_libraries

log = logging.getLogger(__name__)
_TEXT_SUFFIX = ".onnxtxt"
_PLUGIN_DOMAIN = re.compile("^$|trt|tensorrt|plugin|nvidia|mmcv|mmdeploy", re.IGNORECASE)
_PLUGIN_NAME = re.compile("TRT|Plugin")
_PLUGIN_ATTRIBUTES = {"plugin_version", "plugin_namespace"}
# PyTorch exports its own operators and modules as functions of these domains.
_PYTORCH_DOMAINS = ("pkg.", "torch.")


def _holds_functions(path: Path) -> bool:
    return path.suffix.lower() in (".onnx", _TEXT_SUFFIX)


def libraries_among(files: Sequence[Path], key: str) -> list[Path]:
    """The stand-ins that are operator libraries. `key` is what the user knows them by."""
    libraries = [path for path in files if not _holds_functions(existing(path, key))]
    for path in libraries:
        if not path.is_file() or not is_operator_library(path):
            raise NarrowgaugeError(
                f"{key}: {path} is neither an .onnx or {_TEXT_SUFFIX} file nor an operator library "
                "of ONNX Runtime. A TensorRT plugin's library goes into backend.plugins."
            )
    return libraries


def _read(path: Path) -> onnx.ModelProto:
    try:
        if path.suffix.lower() == _TEXT_SUFFIX:
            return onnx.parser.parse_model(read_text(path))
        return onnx.load(path, "protobuf")
    except (DecodeError, OSError, onnx.parser.ParseError, onnx.checker.ValidationError) as error:
        raise NarrowgaugeError(
            f"The stand-in {path} cannot be read as an ONNX model ({error}). Save it again."
        ) from error


def _as_function(model: onnx.ModelProto, name: str) -> onnx.FunctionProto:
    graph = model.graph
    weights = {each.name: each for each in graph.initializer}
    constants = [onnx.helper.make_node("Constant", [], [n], value=weights[n]) for n in weights]
    inputs = [each.name for each in graph.input if each.name not in weights]
    outputs = [each.name for each in graph.output]
    nodes = [*constants, *graph.node]
    return onnx.helper.make_function("", name, inputs, outputs, nodes, model.opset_import)


def _inline(model: ir.Model) -> None:
    try:
        InlinePass()(model)
    except (ValueError, ir.passes.PreconditionError) as error:
        raise NarrowgaugeError(
            f"A function cannot be replaced by its nodes: {error}. Export it again."
        ) from error


def _spelt_out(function: ir.Function, holder: ir.Model) -> ir.Function:
    """A copy that calls none of its holder's other functions."""
    copy = function.clone()
    others = [each.clone() for each in holder.functions.values() if each is not function]
    _inline(ir.Model(copy.graph, ir_version=holder.ir_version, functions=others))
    return copy


def _functions_in(path: Path, wanted: set[str]) -> Iterator[ir.Function]:
    """Its graph counts as a function too, by its own name or by the file's."""
    proto = _read(path)
    for name in wanted & {proto.graph.name, path.stem} - {each.name for each in proto.functions}:
        proto.functions.append(_as_function(proto, name))
    holder = ir.from_proto(proto)
    found = [each for each in holder.functions.values() if each.name in wanted]
    if not found:
        raise NarrowgaugeError(
            f"The stand-in {path} has no function or graph with the name of one of the model's "
            f"plugins ({', '.join(sorted(wanted))}). Rename it, or leave it out."
        )
    return (_spelt_out(each, holder) for each in found)


def _looks_like_a_plugin(node: ir.Node) -> bool:
    is_named_so = _PLUGIN_DOMAIN.search(node.domain) or _PLUGIN_NAME.search(node.op_type)
    return bool(is_named_so or _PLUGIN_ATTRIBUTES & node.attributes.keys())


def adopt_functions(
    model: ir.Model, files: Sequence[Path] = (), *, expects_plugins: bool = False
) -> None:
    """Make the model carry its plugins' functions, and spell out the functions that are no plugins.

    Where one `expects_plugins`, a function of the model needs no other sign of being one.
    """
    scopes = (model.graph, *(each.graph for each in model.functions.values()))
    calls = [node for graph in scopes for node in plugin_nodes(graph)]
    called = {node.op_type for node in calls}
    files = list(filter(_holds_functions, files)) if called else []
    given = [each for path in files for each in _functions_in(path, called)]
    plugins = {each.name for each in given} | {
        node.op_type
        for node in calls
        if not node.domain.startswith(_PYTORCH_DOMAINS)
        and (expects_plugins or _looks_like_a_plugin(node))
    }
    own = [each for each in model.functions.values() if each.name in plugins]
    carry_functions(model, [*(_spelt_out(each, model) for each in own), *given])
    for function in own:
        del model.functions[function.identifier()]
    for function in model.functions.values():
        if function.name in called and not function.domain.startswith(_PYTORCH_DOMAINS):
            log.info(
                "The function %s is replaced by its nodes. If a TensorRT plugin is to compute it, "
                "name that plugin's library in backend.plugins.",
                function.name,
            )
    _inline(model)
    model.functions.clear()  # any that only a plugin's function called
    declare_plugin_domains(model)


def inherit_functions(model: ir.Model, reference: ir.Model) -> None:
    """For another form of the reference, which the user may have made with other tools."""
    carry_functions(model, carried_functions(reference).values())
    adopt_functions(model)


def use_stand_ins(model: ir.Model, files: Sequence[Path], key: str) -> None:
    """Outside a project, where these files are all that is known of the plugins."""
    use_operator_libraries(libraries_among(files, key))
    adopt_functions(model, files)

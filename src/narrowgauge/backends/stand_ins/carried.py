"""What a graph carries of its stand-ins, so that every later step can run it.

They lie in its metadata, since TensorRT would build a function of the model in place of the plugin.
"""

import base64
from collections.abc import Iterable

import onnx
import onnx_ir as ir

_FUNCTIONS_KEY = "narrowgauge.stand_ins"
_LIBRARIES_KEY = "narrowgauge.operator_libraries"
STAND_IN_KEYS = (_FUNCTIONS_KEY, _LIBRARIES_KEY)


def carried_functions(model: ir.Model) -> dict[str, ir.Function]:
    """By name, as TensorRT finds a plugin. They are new copies each time."""
    holder = onnx.load_from_string(base64.b64decode(model.metadata_props.get(_FUNCTIONS_KEY, "")))
    return {each.name: ir.serde.deserialize_function(each) for each in holder.functions}


def carry_functions(model: ir.Model, functions: Iterable[ir.Function]) -> None:
    """Each replaces any that the model carries under its name."""
    every = carried_functions(model) | {each.name: each for each in functions}
    if every:
        holder = onnx.ModelProto(functions=map(ir.serde.serialize_function, every.values()))
        content = holder.SerializeToString(deterministic=True)
        model.metadata_props[_FUNCTIONS_KEY] = base64.b64encode(content).decode()


def note_libraries(model: ir.Model, hashes: Iterable[str]) -> None:
    """Another library then gives another graph, and all that follows from it is made again.

    No path is noted, since opening a model must never load code that the model names.
    """
    model.metadata_props[_LIBRARIES_KEY] = " ".join(hashes)

"""The precision that each ONNX node really got, from TensorRT's account of an engine's layers."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

_LOG_LAYER = re.compile(
    r"^Name: (?P<name>.*?), LayerType: (?P<type>\w+), Inputs: (?P<inputs>.*?)"
    r"(?:Constants: (?P<constants>.*?))?Outputs: (?P<rest>.*)$",
    re.MULTILINE,
)
_DATATYPE = re.compile(r"Datatype: ([^,}]+)")
# A node's name may hold brackets, so its end is the bracket before the next name or the line's end.
_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f ]*(?:\[ONNX Layer: |$))")
_MULTIPLIES = re.compile(r"conv(?!ert)|correlation|gemm|matrix|fully", re.IGNORECASE)
_PRECISIONS = {"int8": "int8", "half": "fp16", "fp16": "fp16", "float": "fp32", "fp32": "fp32"}


class _EngineLayer(NamedTuple):
    nodes: list[str]
    kind: str
    first_input: str
    constants: str


def _precisions(layers: Iterable[_EngineLayer]) -> dict[str, str]:
    found: dict[str, str] = {}
    # A node shows in the kernels around it too, so the layer that multiplies has the last word.
    for layer in sorted(layers, key=lambda each: bool(_MULTIPLIES.search(each.kind))):
        words = re.findall(r"\w+", layer.first_input.lower())
        precision = next((_PRECISIONS[word] for word in words if word in _PRECISIONS), "unknown")
        # Any other kernel may read int8 only to turn it into floats.
        if precision == "int8" and not (
            _MULTIPLIES.search(layer.kind) or "Int8" in layer.constants
        ):
            precision = "unknown"
        found.update(dict.fromkeys(layer.nodes, precision))
    return found


def precisions_from_log(log: str) -> dict[str, str]:
    return _precisions(
        _EngineLayer(
            _ONNX_NODE.findall(match["rest"]),
            match["type"],
            "".join(_DATATYPE.findall(match["inputs"])[:1]),
            match["constants"] or "",
        )
        for match in _LOG_LAYER.finditer(log)
    )


def precisions_from_inspector(information: str) -> dict[str, str]:
    try:
        described = json.loads(information, strict=False)["Layers"]
    except (ValueError, KeyError):
        return {}
    layers = []
    # An engine built without details gives only its layers' names.
    for layer in (each for each in described if isinstance(each, dict)):
        first: dict[str, str] = next(iter(layer.get("Inputs", [])), {})
        layers.append(
            _EngineLayer(
                _ONNX_NODE.findall(layer.get("Metadata", "")),
                layer.get("LayerType", ""),
                first.get("Datatype") or first.get("Format/Datatype", ""),
                json.dumps([layer.get("Constants"), layer.get("Weights")]),
            )
        )
    return _precisions(layers)

"""An engine's layers, as TensorRT-RTX's build log or any TensorRT's engine inspector lists them."""

import json
import re
from dataclasses import dataclass
from typing import Any

_LOG_LAYER = re.compile(
    r"^Name: (?P<name>.*?), LayerType: (?P<kind>\w+), Inputs: (?P<inputs>.*?)"
    r"(?:Constants: (?P<constants>.*?))?Outputs: (?P<outputs>.*?)"
    r"(?:TacticName: (?P<tactic>[^,\n]*).*?)?(?:Metadata: (?P<metadata>.*))?$",
    re.MULTILINE,
)
_LOG_TENSOR = re.compile(r"\{ Name: (.*?), Dimensions: \[(.*?)\].*?Datatype: ([^,}]+)")
# A node's name may hold brackets, so its end is the bracket before the next name or the line's end.
_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f ]*(?:\[ONNX Layer: |$))")


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # -1 where a size is not fixed
    datatype: str  # in TensorRT's words, which may describe the layout too


@dataclass(frozen=True)
class EngineLayer:
    name: str
    kind: str
    tactic: str
    nodes: tuple[str, ...]  # the ONNX nodes in its metadata, which older versions do not give
    inputs: tuple[Tensor, ...]
    constants: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


def _logged_tensors(text: str | None) -> tuple[Tensor, ...]:
    return tuple(
        Tensor(
            name,
            tuple(int(size) if size.isdigit() else -1 for size in sizes.split(",") if size),
            datatype.strip(),
        )
        for name, sizes, datatype in _LOG_TENSOR.findall(text or "")
    )


def layers_from_log(log: str) -> list[EngineLayer]:
    return [
        EngineLayer(
            match["name"],
            match["kind"],
            match["tactic"] or "",
            tuple(_ONNX_NODE.findall(match["metadata"] or "")),
            _logged_tensors(match["inputs"]),
            _logged_tensors(match["constants"]),
            _logged_tensors(match["outputs"]),
        )
        for match in _LOG_LAYER.finditer(log)
    ]


def _inspected_tensors(described: list[dict[str, Any]]) -> tuple[Tensor, ...]:
    return tuple(
        Tensor(
            each.get("Name", ""),
            tuple(each.get("Dimensions", ())),
            each.get("Datatype") or each.get("Format/Datatype") or each.get("Type", ""),
        )
        for each in described
    )


def layers_from_inspector(information: str) -> list[EngineLayer]:
    try:
        described = json.loads(information, strict=False)["Layers"]
    except (ValueError, KeyError):
        return []
    return [
        EngineLayer(
            layer.get("Name", ""),
            layer.get("LayerType", ""),
            layer.get("TacticName", ""),
            tuple(_ONNX_NODE.findall(layer.get("Metadata", ""))),
            _inspected_tensors(layer.get("Inputs", [])),
            _inspected_tensors(
                [layer["Weights"]] if "Weights" in layer else layer.get("Constants", [])
            ),
            _inspected_tensors(layer.get("Outputs", [])),
        )
        # An engine built without details gives only its layers' names.
        for layer in described
        if isinstance(layer, dict)
    ]

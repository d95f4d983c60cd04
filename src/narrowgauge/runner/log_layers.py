"""An engine's layers, as TensorRT-RTX's build log or any TensorRT's engine inspector lists them."""

from __future__ import annotations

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
_JOINS = re.compile(r" \+ | \|\| |, ")
# TensorRT's own layers. A copy's name quotes that of the layer that it serves.
_MADE_UP = ("Reformatting CopyNode", "__my")
_MULTIPLIES = re.compile(r"conv(?!ert)|correlation|gemm|matrix|fully", re.IGNORECASE)
# A fusion's type says nothing. Its tactic may, or its name, which spells out its operations.
_FUSION_MULTIPLIES = re.compile(r"gemm|gemv|fprop|__myl_[A-Za-z]*(Corr|Fc)")


@dataclass(frozen=True)
class LoggedTensor:
    name: str
    shape: tuple[int, ...]  # -1 where a size is not fixed
    datatype: str  # in TensorRT's words, which may describe the layout too


@dataclass(frozen=True)
class EngineLayer:
    name: str
    kind: str
    tactic: str
    nodes: tuple[str, ...]  # the ONNX nodes that it runs, in whole or in part
    inputs: tuple[LoggedTensor, ...]
    constants: tuple[LoggedTensor, ...]
    outputs: tuple[LoggedTensor, ...]

    @property
    def is_fusion(self) -> bool:
        return self.kind.endswith("fusion")

    @property
    def is_attention(self) -> bool:
        """Whether it is the one kernel for attention's two products and its Softmax."""
        return self.name.startswith("_gemm_mha")

    @property
    def multiplies(self) -> bool:
        """Whether it holds a convolution or a matrix product."""
        if self.is_attention:
            return True
        if self.is_fusion:
            return bool(_FUSION_MULTIPLIES.search(f"{self.tactic} {self.name}"))
        return bool(_MULTIPLIES.search(self.kind))


def _nodes_in_name(name: str) -> list[str]:
    """TensorRT joins fused layers' names as in `a + b + PWN(PWN(c), d) || e`."""
    nodes = []
    for part in _JOINS.split(name):
        node = part.replace("PWN(", "")
        # A name may have brackets of its own, so only those that it never opened come off.
        while node.endswith(")") and node.count(")") > node.count("("):
            node = node[:-1]
        nodes.append(node)
    return [node for node in nodes if node]


def _nodes(name: str, metadata: str) -> tuple[str, ...]:
    if metadata or name.startswith(_MADE_UP):
        return tuple(_ONNX_NODE.findall(metadata))
    return tuple(_nodes_in_name(name))


def _logged_tensors(text: str | None) -> tuple[LoggedTensor, ...]:
    return tuple(
        LoggedTensor(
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
            _nodes(match["name"], match["metadata"] or ""),
            _logged_tensors(match["inputs"]),
            _logged_tensors(match["constants"]),
            _logged_tensors(match["outputs"]),
        )
        for match in _LOG_LAYER.finditer(log)
    ]


def _inspected_tensors(described: list[dict[str, Any]]) -> tuple[LoggedTensor, ...]:
    return tuple(
        LoggedTensor(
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
            _nodes(layer.get("Name", ""), layer.get("Metadata", "")),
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

"""What `tuned.yaml` holds: the plan that `tune` chose, and the nodes that `diagnose` widened."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.precisions import QUANTIZED
from narrowgauge.placement.layers import weighted_layers

ATTENTION = "attention"
EXTRA_NODES = "extra_nodes"
# A Mul and a Sub wherever they join pointwise work that is there, and not only in grave cases.
FUSED_NODES = "fused_nodes"
_PRECISIONS = ("fp16", *QUANTIZED)


def _require_among(subject: str, found: str, choices: Sequence[str]) -> None:
    if found not in choices:
        raise NarrowgaugeError(f"{subject} {found!r}, which is none of: {', '.join(choices)}.")


def model_hash(model: ir.Model) -> str:
    """Of the layers' names and weights, which stay the same however a release writes the graph."""
    hashed = hashlib.sha256()
    for layer in weighted_layers(model.graph):
        hashed.update(repr((layer.name, layer.weights.shape)).encode())
        hashed.update(layer.weights.tobytes())
    return f"sha256:{hashed.hexdigest()}"


@dataclass(frozen=True, kw_only=True)
class TunedPlan:
    device: str = ""
    speed: str = ""  # this and the next are sentences for the reader
    accuracy: str = ""
    graph: str = ""  # the hash of the one that was tried
    techniques: tuple[str, ...] = ()
    layers: dict[str, str]  # each one's precision; those that are not named stay in FP16

    def __post_init__(self) -> None:
        for name, precision in self.layers.items():
            _require_among(f"plan.layers.{name} is", precision, _PRECISIONS)
        for name in self.techniques:
            _require_among("plan.techniques has", name, (ATTENTION, EXTRA_NODES, FUSED_NODES))

    @property
    def precision(self) -> str:
        """Which of the project's graphs it makes."""
        return next((name for name in ("fp8", "int8") if name in self.layers.values()), "fp16")


@dataclass(frozen=True)
class Tuned:
    model: str
    plan: TunedPlan | None = None
    # By the graph's precision: nodes of the float graph, and the type that each is held in.
    wider: dict[str, dict[str, Literal["fp16", "fp32"]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for precision in self.wider:
            _require_among("wider has", precision, _PRECISIONS)

    def deciding(self) -> "Tuned":
        """Without what only tells the reader how the plan was chosen."""
        plan = self.plan and TunedPlan(techniques=self.plan.techniques, layers=self.plan.layers)
        return Tuned(self.model, plan, self.wider)

    def plan_for(self, precision: str) -> TunedPlan | None:
        return self.plan if self.plan and self.plan.precision == precision else None

    def require_for(self, model: ir.Model, file: object) -> None:
        if self.model != (found := model_hash(model)):
            raise NarrowgaugeError(
                f"{file} was made for another model ({self.model[:19]}, and this one is "
                f"{found[:19]}). Run `narrowgauge tune` again, or delete the file."
            )
        layers = {layer.name for layer in weighted_layers(model.graph)}
        nodes = {node.name for node in model.graph}
        strangers = [
            f"layer {n!r}" for n in (self.plan.layers if self.plan else ()) if n not in layers
        ]
        strangers += [f"node {n!r}" for held in self.wider.values() for n in held if n not in nodes]
        if strangers:
            raise NarrowgaugeError(
                f"{file} names the {strangers[0]}, which the model does not have. Correct the "
                "name, or delete its line."
            )

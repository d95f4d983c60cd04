"""The engines that a target builds: from which graph, and with which flags."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import onnx_ir as ir

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.implicit import ImplicitModel
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.deployment.trtexec import EngineBuild, fp32_nodes
from narrowgauge.deployment.version import TensorRTVersion

DLA_CACHE = "dla.cache"
PLAIN_CACHE = "calibration.cache"
_LAST_OPSET_OF_8_6 = 17


@dataclass(frozen=True, kw_only=True)
class Builds:
    version: TensorRTVersion
    settings: BuildSettings
    graphs: Mapping[str, ir.Model]  # by precision, as they are exported
    dla: ImplicitModel | None
    has_fp16_remainder: bool  # whether what is not INT8 was measured in FP16

    def __post_init__(self) -> None:
        if self.dla and not self.version.takes_caches_for_dla:
            raise NarrowgaugeError(
                f"The project is tuned for DLA, and TensorRT {self.version} builds none from a "
                "cache. Export with --tensorrt 8.6 or 10.0 to 10.7, or set tuned_for=tensorrt."
            )

    @cached_property
    def _kept_in_fp32(self) -> dict[str, str]:
        return dict.fromkeys(fp32_nodes(self.graphs["fp16"].graph), "fp32")

    def _of_graph(self, name: str, precision: str, *flags: str) -> EngineBuild:
        return EngineBuild(
            name=name,
            graph=f"{precision}.onnx",
            model=self.graphs[precision],
            settings=replace(self.settings, dla_core=None),
            flags=flags,
            pinned=self._kept_in_fp32 if "--fp16" in flags else {},
        )

    def _on_the_gpu(self, precision: str) -> EngineBuild:
        if self.version.has_strong_types:
            return self._of_graph(precision, precision, "--stronglyTyped")
        # Here the builder chooses the types, among those that the flags allow.
        if precision == "int8":
            return self._of_graph("int8", "int8", "--int8", *["--fp16"] * self.has_fp16_remainder)
        return self._of_graph(precision, REFERENCE, *["--fp16"] * (precision == "fp16"))

    def _on_dla(self, dla: ImplicitModel) -> EngineBuild:
        return EngineBuild(
            name="dla",
            graph="dla.onnx",
            model=dla.model,
            settings=replace(self.settings, dla_core=self.settings.dla_core or 0),
            flags=("--int8", "--fp16", f"--calib={DLA_CACHE}"),
            pinned=dict.fromkeys(dla.float_layers, "fp16") | self._kept_in_fp32,
        )

    def by_name(self) -> dict[str, EngineBuild]:
        found = {precision: self._on_the_gpu(precision) for precision in self.graphs}
        return found | ({"dla": self._on_dla(self.dla)} if self.dla else {})

    def from_plain_cache(self) -> EngineBuild:
        return self._of_graph("from_cache", REFERENCE, "--int8", "--fp16", f"--calib={PLAIN_CACHE}")

    def notes(self) -> list[str]:
        """What the folder's README must say of these builds."""
        notes = []
        if not self.version.has_strong_types:
            notes.append(
                f"TensorRT {self.version} reads no FP16 scales. So `int8.onnx` has the measured "
                "graph's pairs and weights with all else in FP32, and the builder chooses FP16."
            )
            if (opset := self.graphs[REFERENCE].opset_imports[""]) > _LAST_OPSET_OF_8_6:
                notes.append(
                    f"The model has opset {opset}, and TensorRT {self.version} knows those up to "
                    f"{_LAST_OPSET_OF_8_6}. If it refuses a node, export the model with that opset."
                )
        if self.dla:
            notes.append(
                "`dla.onnx` and `dla.cache` are the model in `int8.onnx`, as DLA takes it. "
                "`narrowgauge lint int8.onnx --tuned-for dla` lists the nodes that stay on the GPU."
            )
        if "fp8" in self.graphs:
            notes.append("`fp8.engine` needs an Ada, Hopper or Blackwell GPU.")
        if self.settings.compute_capabilities:
            notes.append(
                "trtexec builds for the GPU that it finds, whatever backend.compute_capabilities."
            )
        return notes

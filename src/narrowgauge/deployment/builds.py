"""The engines that a target builds: from which graph, and with which flags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.implicit import ImplicitModel
from narrowgauge.backends.variants.graph_variants import CONVERSIONS, computes_in_fp16, kept_in_fp32
from narrowgauge.backends.variants.older_opset import OPSET
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.precisions import QUANTIZED, REFERENCE
from narrowgauge.deployment.trtexec import EngineBuild, require_settings
from narrowgauge.deployment.version import TensorRTVersion

DLA = "dla"
DLA_CACHE = "dla.cache"
PLAIN_CACHE = "calibration.cache"
Edit = Callable[[ir.Model], ir.Model]


@dataclass(frozen=True, kw_only=True)
class Builds:
    version: TensorRTVersion
    settings: BuildSettings
    graphs: Mapping[str, ir.Model]  # by precision, as they were measured
    dla: ImplicitModel | None

    def __post_init__(self) -> None:
        require_settings(self.settings, self.version)
        if self.dla and not self.version.takes_caches_for_dla:
            raise NarrowgaugeError(
                f"The project is tuned for DLA, and TensorRT {self.version} builds none from a "
                "cache. Export with --tensorrt 8.5 to 10.7, or set tuned_for=tensorrt."
            )

    def _of_variant(self, name: str, precision: str, made: ir.Model, variant: str) -> EngineBuild:
        model = CONVERSIONS[variant](made)
        flags = ["--stronglyTyped"]
        if variant != "as_made" and self.version.has_weak_types and precision != "fp8":
            # Here the builder chooses the types, among those that the flags allow.
            flags = ["--int8"] * (precision == "int8") + ["--fp16"] * computes_in_fp16(made)
        is_first = variant == self.version.graph_variant
        return EngineBuild(
            name=name,
            graph=f"{name}.onnx" if is_first else f"{name}.{variant}.onnx",
            model=model,
            settings=replace(self.settings, dla_core=None),
            flags=flags,
            pinned=dict.fromkeys(kept_in_fp32(made, model) if "--fp16" in flags else (), "fp32"),
        )

    def _on_the_gpu(self, name: str, precision: str, made: ir.Model) -> EngineBuild:
        first = self._of_variant(name, precision, made, self.version.graph_variant)
        if self.version.has_strong_types and precision in QUANTIZED and computes_in_fp16(made):
            # Some releases fail on FP16 scales, as 10.16 does on an Orin.
            return replace(first, second_try=self._of_variant(name, precision, made, "fp32_scales"))
        return first

    def _from_cache(self, name: str, made: ir.Model, cache: str) -> EngineBuild:
        build = self._of_variant(name, REFERENCE, made, self.version.graph_variant)
        pinned = dict.fromkeys(kept_in_fp32(self.graphs["fp16"], build.model), "fp32")
        return replace(build, flags=("--int8", "--fp16", f"--calib={cache}"), pinned=pinned)

    def like(self, source: str, name: str, edit: Edit = lambda model: model) -> EngineBuild:
        """An engine of this name, from the graph of `source`, which is a precision or DLA."""
        if source != DLA:
            return self._on_the_gpu(name, source, edit(self.graphs[source]))
        assert self.dla is not None
        build = self._from_cache(name, edit(self.dla.model), DLA_CACHE)
        return replace(
            build,
            settings=replace(self.settings, dla_core=self.settings.dla_core or 0),
            pinned={**dict.fromkeys(self.dla.float_layers, "fp16"), **build.pinned},
        )

    def by_name(self) -> dict[str, EngineBuild]:
        names = [*self.graphs, DLA] if self.dla else list(self.graphs)
        return {name: self.like(name, name) for name in names}

    def from_plain_cache(self) -> EngineBuild:
        build = self._from_cache(REFERENCE, self.graphs[REFERENCE], PLAIN_CACHE)
        return replace(build, name="from_cache")

    def notes(self, engines: Mapping[str, EngineBuild]) -> list[str]:
        """What the folder's README must say of these builds."""
        notes = []
        if any(build.second_try for build in engines.values()):
            notes.append(
                "If TensorRT fails on a graph's FP16 scales, the script tries the same integers "
                "with FP32 scales. An engine's `.sha256` file names the graph that it came from."
            )
        if not self.version.has_strong_types:
            notes.append(
                f"TensorRT {self.version} reads no FP16 scales. So these graphs have the measured "
                "pairs and weights with all else in FP32, and the builder chooses FP16."
            )
            if (opset := engines[REFERENCE].model.opset_imports[""]) > OPSET:
                notes.append(
                    f"A node of the model needs opset {opset}, and TensorRT {self.version} knows "
                    f"those up to {OPSET}. If it refuses that node, export the model with {OPSET}."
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

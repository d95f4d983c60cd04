"""The engines that a target builds: from which graph, and with which flags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.engine_build import Attempt, attempt_with, has_fp16_scales
from narrowgauge.backends.variants.graph_variants import kept_in_fp32
from narrowgauge.backends.variants.older_opset import OPSET
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.deployment.trtexec import EngineBuild, require_settings, trtexec_command
from narrowgauge.deployment.version import TensorRTVersion
from narrowgauge.runner.measurement import VARIANTS, variants_to_try

DLA = "dla"
PLAIN_CACHE = "calibration.cache"
Edit = Callable[[ir.Model], ir.Model]


@dataclass(frozen=True)
class Builds:
    version: TensorRTVersion
    settings: BuildSettings
    graphs: Mapping[str, ir.Model]  # by precision, as they were measured
    is_for_dla: bool

    def __post_init__(self) -> None:
        require_settings(self.settings, self.version)
        if self.is_for_dla and not self.version.takes_caches_for_dla:
            raise NarrowgaugeError(
                f"The project is tuned for DLA, and TensorRT {self.version} builds none from a "
                "cache. Export with --tensorrt 8.5 to 10.7, or set tuned_for=tensorrt."
            )

    def _guarded(self, attempt: Attempt) -> Attempt:
        """For a float graph, of which the builder would otherwise put all the rest in FP16."""
        pinned = dict.fromkeys(kept_in_fp32(self.graphs["fp16"], attempt.model), "float32")
        return replace(attempt, job=replace(attempt.job, pinned=attempt.job.pinned | pinned))

    def like(self, source: str, name: str, edit: Edit = lambda model: model) -> EngineBuild:
        """An engine of this name, from the graph of `source`, which is a precision or DLA."""
        made = edit(self.graphs["int8" if source == DLA else source])
        core = (self.settings.dla_core or 0) if source == DLA else None
        settings = replace(self.settings, dla_core=core)
        attempts = {variant: attempt_with(made, variant, settings) for variant in VARIANTS}
        if source == DLA:
            attempts = {variant: self._guarded(each) for variant, each in attempts.items()}
        numbers = (self.version.major, self.version.minor)
        tried = variants_to_try("tensorrt", numbers, has_fp16_scales=has_fp16_scales(made))
        return EngineBuild(name, made, settings, attempts, tried)

    def by_name(self) -> dict[str, EngineBuild]:
        names = [*self.graphs, DLA] if self.is_for_dla else list(self.graphs)
        return {name: self.like(name, name) for name in names}

    def plain_cache_command(self, fp32: EngineBuild) -> str:
        job = replace(self._guarded(fp32.first).job, flags=["INT8", "FP16"])
        return trtexec_command(
            "fp32.onnx", "from_cache.engine", job, self.version, PLAIN_CACHE, self.settings.plugins
        )

    def notes(self, engines: Mapping[str, EngineBuild]) -> list[str]:
        """What the folder's README must say of these builds."""
        notes = []
        if any(len(build.tried) > 1 for build in engines.values()):
            notes.append(
                "If TensorRT fails on a graph's FP16 scales, the script tries the same integers "
                "with FP32 scales. An engine's `.sha256` file names the graph that it came from."
            )
        if not self.version.has_strong_types:
            notes.append(
                f"TensorRT {self.version} reads no FP16 scales. So these graphs have the measured "
                "pairs and weights with all else in FP32, and the builder chooses FP16."
            )
            if (opset := engines[REFERENCE].first.model.opset_imports[""]) > OPSET:
                notes.append(
                    f"A node of the model needs opset {opset}, and TensorRT {self.version} knows "
                    f"those up to {OPSET}. If it refuses that node, export the model with {OPSET}."
                )
        if self.is_for_dla:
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

"""The settings of a TensorRT build, and how they reach the builder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import onnx_ir as ir
from annotated_types import Interval

from narrowgauge.backends.library import Library
from narrowgauge.common.bounded import Count, Index
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import input_specs
from narrowgauge.common.graph_facts import size_profile
from narrowgauge.common.model_input import Shape

ShapeRanges = dict[str, list[Shape]]


@dataclass(frozen=True)
class BuildSettings:
    min_batch: Count = 1
    opt_batch: Count = 8
    max_batch: Count = 32
    workspace_mib: Count | None = None
    optimisation_level: Annotated[int, Interval(ge=0, le=5)] = 3
    compute_capabilities: tuple[Count, ...] = ()
    version_compatible: bool = False
    hardware_compatibility: Literal["none", "ampere_plus", "same_compute_capability"] = "none"
    timing_cache: bool = True
    dla_core: Index | None = None

    def __post_init__(self) -> None:
        if not self.min_batch <= self.opt_batch <= self.max_batch:
            raise NarrowgaugeError(
                f"backend.min_batch, opt_batch and max_batch are {self.min_batch}, "
                f"{self.opt_batch} and {self.max_batch}. They must not decrease."
            )

    def check(self, library: Library) -> None:
        """Refuse a setting that this TensorRT does not have."""
        trt = library.trt
        known = [
            name[2:] for name in dir(getattr(trt, "ComputeCapability", None)) if name[:2] == "SM"
        ]
        if missing := [each for each in self.compute_capabilities if str(each) not in known]:
            choices = (
                ", ".join(sorted(known, key=int)) or "none; it builds for the GPU that it finds"
            )
            raise NarrowgaugeError(
                f"backend.compute_capabilities: {library.name} cannot target {missing}. Valid "
                f"choices: {choices}."
            )
        if not hasattr(trt.HardwareCompatibilityLevel, self.hardware_compatibility.upper()):
            raise NarrowgaugeError(
                f"backend.hardware_compatibility: {library.name} has no "
                f"{self.hardware_compatibility}. Choose another, or upgrade TensorRT."
            )

    def configured(self, library: Library, builder: Any, ranges: ShapeRanges) -> Any:
        trt = library.trt
        config = builder.create_builder_config()
        # Only at this level do the log and the inspector say which precision each layer got.
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        config.clear_flag(trt.BuilderFlag.TF32)
        config.builder_optimization_level = self.optimisation_level
        if self.workspace_mib:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, self.workspace_mib << 20)
        if self.version_compatible:
            config.set_flag(trt.BuilderFlag.VERSION_COMPATIBLE)
        if self.hardware_compatibility != "none":
            level = getattr(trt.HardwareCompatibilityLevel, self.hardware_compatibility.upper())
            config.hardware_compatibility_level = level
        targets = sorted(set(self.compute_capabilities))
        if targets:
            config.num_compute_capabilities = len(targets)
        for index, target in enumerate(targets):
            if not config.set_compute_capability(
                getattr(trt.ComputeCapability, f"SM{target}"), index
            ):
                raise library.failure(f"target SM{target}", "Change backend.compute_capabilities.")
        if ranges:
            profile = builder.create_optimization_profile()
            for name, shapes in ranges.items():
                profile.set_shape(name, *shapes)
            if config.add_optimization_profile(profile) < 0:
                raise library.failure(
                    "take the inputs' sizes", "Change backend.max_batch or model.max_size."
                )
        return config

    def shape_ranges(self, model: ir.Model) -> ShapeRanges:
        """The least, usual and most shape of each input of an imported graph that is dynamic."""
        profile = size_profile(model)
        if profile and self.dla_core is not None:
            raise NarrowgaugeError(
                "DLA takes inputs of one size, and this model's may vary. Choose a recipe that "
                "resizes, with preprocess.resize and preprocess.size."
            )
        ranges = {}
        for spec in (each for each in input_specs(model.graph) if None in each.shape):
            fixed_batch, *sample = spec.shape
            batches = (self.min_batch, self.opt_batch, self.max_batch)
            if self.dla_core is not None:  # which takes one shape
                batches = (self.opt_batch,) * 3
            samples: Sequence[Sequence[int | None]] = profile.get(spec.name) or [sample] * 3
            ranges[spec.name] = [
                (fixed_batch or batch, *shape)
                for batch, shape in zip(batches, samples, strict=True)
            ]
        return ranges

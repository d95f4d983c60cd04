"""The settings of a TensorRT build."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import onnx_ir as ir
from annotated_types import Gt, Interval

from narrowgauge.backends.plugin_libraries import library_identity
from narrowgauge.common.bounded import Count, Index
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import input_specs
from narrowgauge.common.graph_facts import GraphFacts, size_profile
from narrowgauge.common.model_input import Shape
from narrowgauge.common.setting_types import Location
from narrowgauge.runner.building import BuildJob
from narrowgauge.runner.machine import ModelFile

ShapeRanges = dict[str, list[Shape]]
Settings = TypeVar("Settings", bound="BuildSettings")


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
    build_minutes: Annotated[float, Gt(0)] | None = 120.0
    plugins: tuple[Location, ...] = ()

    def __post_init__(self) -> None:
        if not self.min_batch <= self.opt_batch <= self.max_batch:
            raise NarrowgaugeError(
                f"backend.min_batch, opt_batch and max_batch are {self.min_batch}, "
                f"{self.opt_batch} and {self.max_batch}. They must not decrease."
            )

    @staticmethod
    def of(backend: object) -> "BuildSettings":
        """A backend's own, or the defaults if it has none."""
        if not isinstance(backend, BuildSettings):
            return BuildSettings(plugins=getattr(backend, "plugins", ()))
        return BuildSettings(**{f.name: getattr(backend, f.name) for f in fields(BuildSettings)})

    def at(self: Settings, precision: str) -> Settings:
        """As they hold for one precision. DLA has only FP16 and INT8."""
        return self if precision in ("fp16", "int8") else replace(self, dla_core=None)

    def portable(self: Settings) -> Settings:
        """With each library that is a file here named by its content, for records."""
        return replace(self, plugins=tuple(Location(library_identity(p)) for p in self.plugins))

    def deciding(self) -> dict[str, Any]:
        """Those that a measurement is bound to, as JSON. An engine's own record names its DLA."""
        settings = asdict(BuildSettings.of(self))
        settings["compute_capabilities"] = list(self.compute_capabilities)
        settings["plugins"] = list(self.portable().plugins)
        for key in ("timing_cache", "build_minutes", "dla_core"):
            del settings[key]
        return settings

    def job(self) -> BuildJob:
        return BuildJob(
            workspace_mib=self.workspace_mib,
            optimisation_level=self.optimisation_level,
            compute_capabilities=list(self.compute_capabilities),
            version_compatible=self.version_compatible,
            hardware_compatibility=self.hardware_compatibility,
            dla_core=self.dla_core,
            timing_cache=self.timing_cache,
            build_minutes=self.build_minutes,
        )

    def engine_file(self, path: Path, facts: GraphFacts | None = None) -> ModelFile:
        """How to load what these settings built from a graph with these facts, or that graph."""
        facts = facts or GraphFacts()
        return ModelFile(
            path,
            host_code_allowed=self.version_compatible,
            dla_core=self.dla_core,
            runs_singly=bool(facts.varying),
            batch=self.opt_batch,
            rows=tuple(sorted(facts.rows)),
        )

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

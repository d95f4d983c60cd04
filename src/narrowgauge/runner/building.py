"""Building one engine, with any TensorRT from 8.5 on."""

from __future__ import annotations

import threading
from concurrent.futures import Future, TimeoutError
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .cuda.device import Gpu
from .errors import NarrowgaugeError
from .files import json_hash, write_bytes
from .library import Library, load_library
from .machine import Machine

_HIGHEST_LEVEL = 127
_USUAL_OPTIMISATION_LEVEL = 3
# What TensorRT-RTX builds for when no targets are named: these, and 12.0 onwards.
_RTX_TARGETS = (80, 86, 89)
_FIRST_BLACKWELL = 120


@dataclass(frozen=True)
class BuildJob:
    """All that a build is told, beside its graph."""

    ranges: dict[str, Any] = field(default_factory=dict)  # least, usual and most shapes, by input
    workspace_mib: int | None = None
    optimisation_level: int = _USUAL_OPTIMISATION_LEVEL
    compute_capabilities: list[int] = field(default_factory=list)
    version_compatible: bool = False
    hardware_compatibility: str = "none"
    dla_core: int | None = None
    timing_cache: bool = False
    build_minutes: float | None = None
    has_fp8: bool = False
    # Unless this is `None`, the builder chooses the types, among these and FP32.
    flags: list[str] | None = None
    pinned: dict[str, str] = field(default_factory=dict)  # the type of each of some layers
    scales: dict[str, float] = field(default_factory=dict)  # for a graph without Q/DQ, by tensor


@dataclass(frozen=True)
class BuildOutcome:
    plan: bytes | None  # `None` if the build failed
    log: str


def _refuse_unknown_targets(library: Library, job: BuildJob) -> None:
    names = dir(getattr(library.trt, "ComputeCapability", None))
    known = sorted(int(name[2:]) for name in names if name.startswith("SM"))
    if missing := [each for each in job.compute_capabilities if each not in known]:
        choices = ", ".join(map(str, known)) or "none"
        raise NarrowgaugeError(
            f"backend.compute_capabilities: {library.name} cannot target {missing}. Valid "
            f"choices: {choices}. Without the setting, it builds for the GPU that it finds."
        )


def require_settings(library: Library, job: BuildJob) -> None:
    """Refuse a setting that this TensorRT does not have."""
    trt = library.trt
    _refuse_unknown_targets(library, job)
    levels = getattr(trt, "HardwareCompatibilityLevel", None)
    hardware = job.hardware_compatibility
    level = job.optimisation_level
    lacking = {}
    if hardware != "none" and not hasattr(levels, hardware.upper()):
        lacking["hardware_compatibility"] = hardware
    if job.version_compatible and not hasattr(trt.BuilderFlag, "VERSION_COMPATIBLE"):
        lacking["version_compatible"] = "version-compatible engines"
    has_levels = hasattr(trt.IBuilderConfig, "builder_optimization_level")
    if level != _USUAL_OPTIMISATION_LEVEL and not has_levels:
        lacking["optimisation_level"] = f"level {level}"
    for key, what in lacking.items():
        raise NarrowgaugeError(
            f"backend.{key}: {library.name} has no {what}. Leave that out, or upgrade TensorRT."
        )


def _set_targets(library: Library, config: Any, job: BuildJob, gpu: Gpu | None) -> None:
    names = [f"SM{each}" for each in sorted(set(job.compute_capabilities))]
    if library.is_rtx and gpu and not names:
        is_usual = gpu.capability in _RTX_TARGETS or gpu.capability >= _FIRST_BLACKWELL
        # Some of the usual targets have no FP8.
        names = [] if is_usual and not job.has_fp8 else ["CURRENT"]
    if names:
        config.num_compute_capabilities = len(names)
    for index, name in enumerate(names):
        if not config.set_compute_capability(getattr(library.trt.ComputeCapability, name), index):
            raise library.failure(f"target {name}", "Change backend.compute_capabilities.")


def _configured(library: Library, builder: Any, job: BuildJob, gpu: Gpu | None) -> Any:
    trt = library.trt
    config = builder.create_builder_config()
    # Only at this level do the log and the inspector say which precision each layer got.
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    config.clear_flag(trt.BuilderFlag.TF32)
    if job.optimisation_level != _USUAL_OPTIMISATION_LEVEL:
        config.builder_optimization_level = job.optimisation_level
    if job.workspace_mib:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, job.workspace_mib << 20)
    if job.version_compatible:
        config.set_flag(trt.BuilderFlag.VERSION_COMPATIBLE)
    if job.hardware_compatibility != "none":
        level = getattr(trt.HardwareCompatibilityLevel, job.hardware_compatibility.upper())
        config.hardware_compatibility_level = level
    _set_targets(library, config, job, gpu)
    if job.ranges:
        profile = builder.create_optimization_profile()
        for name, shapes in job.ranges.items():
            profile.set_shape(name, *map(tuple, shapes))
        if config.add_optimization_profile(profile) < 0:
            raise library.failure(
                "take the inputs' sizes", "Change backend.max_batch or model.max_size."
            )
    return config


def _place_on_dla(library: Library, builder: Any, config: Any, core: int) -> None:
    trt = library.trt
    # Only the versions that have the flag INT8 take scales for a float graph.
    cores = builder.num_DLA_cores if hasattr(trt.BuilderFlag, "INT8") else 0
    if core >= cores:
        raise NarrowgaugeError(
            f"backend.dla_core is {core}, and {library.name} finds {cores} DLA cores here. Build "
            "on a Jetson that has a DLA, with TensorRT 8.5 to 10.7; or set backend.dla_core=null."
        )
    config.default_device_type = trt.DeviceType.DLA
    config.DLA_core = core
    config.set_flag(trt.BuilderFlag.GPU_FALLBACK)


def _guide_types(library: Library, network: Any, config: Any, job: BuildJob) -> None:
    """Tell a builder that chooses types what trtexec's flags and a calibration cache would."""
    trt = library.trt
    for flag in job.flags or ():
        config.set_flag(getattr(trt.BuilderFlag, flag))
    if job.pinned:
        config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    tensors = [network.get_input(index) for index in range(network.num_inputs)]
    for layer in map(network.get_layer, range(network.num_layers)):
        tensors += map(layer.get_output, range(layer.num_outputs))
        if layer.name in job.pinned:
            layer.precision = getattr(trt, job.pinned[layer.name])
    for tensor in (each for each in tensors if each.name in job.scales):
        reach = _HIGHEST_LEVEL * job.scales[tensor.name]
        if not tensor.set_dynamic_range(-reach, reach):
            raise library.failure(f"give {tensor.name!r} a range", "Calibrate again.")


def _parsed(library: Library, builder: Any, graph: bytes, is_typed: bool) -> tuple[Any, Any]:
    """The network, or `None`; and the parser, which holds its weights."""
    trt = library.trt
    kinds = trt.NetworkDefinitionCreationFlag
    if not hasattr(kinds, "STRONGLY_TYPED"):
        flags = 1 << int(kinds.EXPLICIT_BATCH)
    else:
        flags = 1 << int(kinds.STRONGLY_TYPED) if is_typed else 0
    network = builder.create_network(flags)
    parser = trt.OnnxParser(network, library.logger)
    if parser.parse(graph):
        return network, parser
    for error in map(parser.get_error, range(parser.num_errors)):
        node = error.node_name() if hasattr(error, "node_name") else error.node()
        library.logger.log(trt.ILogger.Severity.ERROR, f"node {node!r}: {error.desc()}")
    return None, parser


def _serialised(
    library: Library, graph: bytes, job: BuildJob, gpu: Gpu | None, timings: Path
) -> Any:
    trt = library.trt
    try:
        builder = trt.Builder(library.logger)
    except TypeError:  # how the bindings report that no builder could be made
        return None
    # TensorRT 11 and RTX only ever follow the graph's own types.
    is_typed = job.flags is None or not hasattr(trt.BuilderFlag, "INT8")
    network, _parser = _parsed(library, builder, graph, is_typed)
    if network is None:
        return None
    config = _configured(library, builder, job, gpu)
    if job.dla_core is not None:
        _place_on_dla(library, builder, config, job.dla_core)
    if not is_typed:
        _guide_types(library, network, config, job)
    if library.is_rtx or not job.timing_cache:  # TensorRT-RTX times nothing while it builds
        return builder.build_serialized_network(network, config)
    for stored in (timings.read_bytes() if timings.exists() else b"", b""):
        cache = config.create_timing_cache(stored)
        if cache is not None and config.set_timing_cache(cache, False):
            break
    plan = builder.build_serialized_network(network, config)
    if plan is not None and cache is not None:
        write_bytes(timings, bytes(cache.serialize()))
    return plan


class BuildHungError(NarrowgaugeError):
    """TensorRT is still at work, and cannot be stopped. The process must build nothing more."""


def timing_cache_name(machine: Machine) -> str:
    """A timing cache holds for one device and one TensorRT, so each pair has its own."""
    return f"{json_hash(machine.runtime)}.timing"


def build(machine: Machine, graph: bytes, job: BuildJob, cache_folder: Path) -> BuildOutcome:
    library = load_library(machine.library)
    timings = cache_folder / timing_cache_name(machine)
    minutes = job.build_minutes
    require_settings(library, job)
    library.lines.clear()
    result: Future[Any] = Future()

    def work() -> None:
        try:
            result.set_result(_serialised(library, graph, job, machine.gpu, timings))
        except BaseException as error:
            result.set_exception(error)

    # A pool's thread would keep the process from ending.
    threading.Thread(target=work, daemon=True).start()
    try:
        plan = result.result(minutes and 60 * minutes)
    except TimeoutError as error:
        last = f" It last said: {library.lines[-1][:200]}" if library.lines else ""
        raise BuildHungError(
            f"{library.name} has not finished a build after {minutes:g} minutes.{last}\nLower "
            "backend.optimisation_level, or raise backend.build_minutes."
        ) from error
    return BuildOutcome(None if plan is None else bytes(plan), "\n".join(library.lines) + "\n")

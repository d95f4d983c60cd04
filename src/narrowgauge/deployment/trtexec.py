"""The trtexec commands that build our graphs on a target, with the project's build settings."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import activations, name_of
from narrowgauge.common.model_input import shape_text
from narrowgauge.deployment.version import TensorRTVersion

_HARDWARE = {"ampere_plus": "ampere+", "same_compute_capability": "sameComputeCapability"}


@dataclass(frozen=True, kw_only=True)
class EngineBuild:
    """How the target makes `<name>.engine`."""

    name: str
    graph: str  # a file's name
    model: ir.Model  # what that file holds
    settings: BuildSettings
    flags: Sequence[str]  # those that decide its precision
    pinned: Mapping[str, str] = field(default_factory=dict)  # a precision for each of some nodes


def fp32_nodes(fp16_graph: ir.Graph) -> list[str]:
    """The nodes that an FP16 graph keeps in FP32. A builder that chooses types must be told."""
    singles = {value for value in activations(fp16_graph) if value.dtype == ir.DataType.FLOAT}
    return [
        name_of(node)
        for node in fp16_graph
        if node.op_type != "Cast"
        and node.outputs[0] in singles
        and singles.intersection(node.inputs)
    ]


def _named(values: Mapping[str, str]) -> str:
    # trtexec has its own quoting for a name with a colon.
    quoted = {name: f"'{name}'" if ":" in name else name for name in values}
    return ",".join(f"{quoted[name]}:{value}" for name, value in values.items())


def _setting_flags(settings: BuildSettings, version: TensorRTVersion) -> Iterator[str]:
    yield f"--builderOptimizationLevel={settings.optimisation_level}"
    if settings.workspace_mib:
        yield f"--memPoolSize=workspace:{settings.workspace_mib}"
    if settings.version_compatible:
        yield "--versionCompatible"
    hardware = settings.hardware_compatibility
    if hardware == "same_compute_capability" and not version.is_at_least(10, 9):
        raise NarrowgaugeError(
            f"backend.hardware_compatibility is {hardware}, which TensorRT {version} does not "
            "have. Choose another, or export with --tensorrt 10.9 or later."
        )
    if hardware != "none":
        yield f"--hardwareCompatibilityLevel={_HARDWARE[hardware]}"
    if settings.timing_cache:
        yield "--timingCacheFile=timing.cache"
    if settings.dla_core is not None:
        yield from (f"--useDLACore={settings.dla_core}", "--allowGPUFallback")


def trtexec_command(build: EngineBuild, version: TensorRTVersion) -> str:
    words = ["trtexec", f"--onnx={build.graph}", *build.flags, "--noTF32"]
    words += [f"--saveEngine={build.name}.engine", "--profilingVerbosity=detailed"]
    words += _setting_flags(build.settings, version)
    # It cannot be told a name with a comma or a quote.
    names = {node.name for node in build.model.graph if not set(node.name or "") & set(",'")}
    if pinned := {name: kind for name, kind in build.pinned.items() if name in names}:
        words += ["--precisionConstraints=prefer", f"--layerPrecisions={_named(pinned)}"]
    ranges = build.settings.shape_ranges(build.model)
    for index, kind in enumerate(("min", "opt", "max") if ranges else ()):
        shapes = {name: shape_text(each[index]) for name, each in ranges.items()}
        words.append(f"--{kind}Shapes={_named(shapes)}")
    return shlex.join(words)

"""The trtexec commands that build our graphs on a target, with the project's build settings."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.engine_build import Attempt
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.model_input import shape_text
from narrowgauge.deployment.plugins import trtexec_plugin_flags
from narrowgauge.deployment.version import TensorRTVersion
from narrowgauge.runner.building import BuildJob

_HARDWARE = {"ampere_plus": "ampere+", "same_compute_capability": "sameComputeCapability"}
# JetPack keeps trtexec in a folder that is not on the path.
_SCRIPT_START = """\
# Builds each engine, and goes on if one fails. NAME.engine.sha256 says what it was made from.
cd "$(dirname "$0")" || exit
PATH="$PATH:/usr/src/tensorrt/bin"
if ! command -v trtexec > /dev/null; then
    echo "trtexec is not on the PATH. It comes with TensorRT, in the package libnvinfer-bin." >&2
    exit 1
fi
failed=""
"""
_SCRIPT_END = """\
if [ -n "$failed" ]; then
    echo "These did not build:$failed. trtexec's messages above say why." >&2
    exit 1
fi
"""


@dataclass(frozen=True)
class EngineBuild:
    """How the target makes `<name>.engine`."""

    name: str
    made: ir.Model  # as it was measured, before any TensorRT's needs
    settings: BuildSettings
    attempts: Mapping[str, Attempt]  # by variant
    tried: Sequence[str]  # the variants that the target's TensorRT gets, in turn

    @property
    def first(self) -> Attempt:
        return self.attempts[self.tried[0]]

    def graph_name(self, variant: str) -> str:
        return f"{self.name}.onnx" if variant == self.tried[0] else f"{self.name}.{variant}.onnx"

    @property
    def cache_name(self) -> str | None:
        """DLA takes its scales from a calibration cache."""
        return f"{self.name}.cache" if self.first.job.scales else None


def _named(values: Mapping[str, str]) -> str:
    # trtexec has its own quoting for a name with a colon.
    quoted = {name: f"'{name}'" if ":" in name else name for name in values}
    return ",".join(f"{quoted[name]}:{value}" for name, value in values.items())


def require_settings(settings: BuildSettings, version: TensorRTVersion) -> None:
    """Refuse a setting that came with a later TensorRT."""
    first_in = {
        "optimisation_level": (8, 6),
        "version_compatible": (8, 6),
        "hardware_compatibility": (
            (10, 9) if settings.hardware_compatibility == "same_compute_capability" else (8, 6)
        ),
    }
    for key, (major, minor) in first_in.items():
        value, default = (getattr(each, key) for each in (settings, BuildSettings()))
        if value != default and not version.is_at_least(major, minor):
            raise NarrowgaugeError(
                f"backend.{key} is {value}, which TensorRT {version} does not have. Set it to "
                f"{str(default).lower()}, or export with --tensorrt {major}.{minor} or later."
            )


def _type_flags(job: BuildJob, version: TensorRTVersion, cache: str | None) -> Iterator[str]:
    if job.flags is None or not version.has_weak_types:
        yield "--stronglyTyped"
        return
    yield from (f"--{flag.lower()}" for flag in job.flags)
    if cache:
        yield f"--calib={cache}"
    # It cannot be told a name with a comma or a quote.
    names = [name for name in job.pinned if not set(name) & set(",'")]
    if pinned := {name: job.pinned[name].replace("float", "fp") for name in names}:
        yield from ("--precisionConstraints=prefer", f"--layerPrecisions={_named(pinned)}")


def _setting_flags(job: BuildJob, version: TensorRTVersion) -> Iterator[str]:
    if version.is_at_least(8, 6):
        yield f"--builderOptimizationLevel={job.optimisation_level}"
    if job.workspace_mib:
        yield f"--memPoolSize=workspace:{job.workspace_mib}"
    if job.version_compatible:
        yield "--versionCompatible"
    if job.hardware_compatibility != "none":
        yield f"--hardwareCompatibilityLevel={_HARDWARE[job.hardware_compatibility]}"
    if job.timing_cache:
        yield "--timingCacheFile=timing.cache"
    if job.dla_core is not None:
        yield from (f"--useDLACore={job.dla_core}", "--allowGPUFallback")
    for index, kind in enumerate(("min", "opt", "max") if job.ranges else ()):
        shapes = {name: shape_text(each[index]) for name, each in job.ranges.items()}
        yield f"--{kind}Shapes={_named(shapes)}"


def trtexec_command(
    graph: str,
    engine: str,
    job: BuildJob,
    version: TensorRTVersion,
    cache: str | None,
    plugins: Sequence[str],
) -> str:
    words = ["trtexec", f"--onnx={graph}", *_type_flags(job, version, cache), "--noTF32"]
    words += [f"--saveEngine={engine}", "--profilingVerbosity=detailed"]
    words += [*_setting_flags(job, version), *trtexec_plugin_flags(plugins, version)]
    return shlex.join(words)


def _steps(build: EngineBuild, version: TensorRTVersion, copies: Mapping[str, str]) -> list[str]:
    engine, note = f"{build.name}.engine", f"{build.name}.engine.sha256"
    # What an earlier run left must not pass for this one's.
    lines = [" ".join(["rm -f", engine, note, *copies])]
    for variant in build.tried:
        graph = build.graph_name(variant)
        job = build.attempts[variant].job
        lines.append("if" if variant == build.tried[0] else "elif")
        command = trtexec_command(
            graph, engine, job, version, build.cache_name, build.settings.plugins
        )
        lines += [f"    {command}", "then"]
        lines.append(f"    sha256sum {graph} {engine} trtexec.sh > {note}")
    lines += ["else", f"    rm -f {engine}", f'    failed="$failed {engine}"', "fi"]
    for name, command in copies.items():
        lines.append(f'[ ! -f {engine} ] || {{ {command}; }} || failed="$failed {name}"')
    return lines


def build_script(
    builds: Iterable[EngineBuild],
    version: TensorRTVersion,
    copies: Mapping[str, Mapping[str, str]],
) -> str:
    """trtexec.sh. For some engines, `copies` has the files made of it, and the command for each."""
    parts = ("\n".join([*_steps(each, version, copies.get(each.name, {})), ""]) for each in builds)
    return "\n".join([_SCRIPT_START, *parts, _SCRIPT_END])

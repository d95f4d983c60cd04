"""The trtexec commands that build our graphs on a target, with the project's build settings."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.model_input import shape_text
from narrowgauge.deployment.version import TensorRTVersion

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


@dataclass(frozen=True, kw_only=True)
class EngineBuild:
    """How the target makes `<name>.engine`."""

    name: str
    graph: str  # a file's name
    model: ir.Model  # what that file holds
    settings: BuildSettings
    flags: Sequence[str]  # those that decide its precision
    pinned: Mapping[str, str] = field(default_factory=dict)  # a precision for each of some nodes
    second_try: "EngineBuild | None" = None

    @property
    def tries(self) -> list["EngineBuild"]:
        return [self, self.second_try] if self.second_try else [self]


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


def _setting_flags(settings: BuildSettings, version: TensorRTVersion) -> Iterator[str]:
    if version.is_at_least(8, 6):
        yield f"--builderOptimizationLevel={settings.optimisation_level}"
    if settings.workspace_mib:
        yield f"--memPoolSize=workspace:{settings.workspace_mib}"
    if settings.version_compatible:
        yield "--versionCompatible"
    if settings.hardware_compatibility != "none":
        yield f"--hardwareCompatibilityLevel={_HARDWARE[settings.hardware_compatibility]}"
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


def _steps(build: EngineBuild, version: TensorRTVersion, copies: Mapping[str, str]) -> list[str]:
    engine, note = f"{build.name}.engine", f"{build.name}.engine.sha256"
    # What an earlier run left must not pass for this one's.
    lines = [" ".join(["rm -f", engine, note, *copies])]
    for each in build.tries:
        lines.append("if" if each is build else "elif")
        lines += [f"    {trtexec_command(each, version)}", "then"]
        lines.append(f"    sha256sum {each.graph} {engine} trtexec.sh > {note}")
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

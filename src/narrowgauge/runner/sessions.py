"""The one place that opens ONNX Runtime sessions, and so knows their provider and options."""

from __future__ import annotations

import errno
import json
import re
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any, Iterable

import numpy as np

from .errors import NarrowgaugeError
from .feeds import Feed

_PROVIDERS = ["CPUExecutionProvider"]
_KERNEL = "_kernel_time"
STAND_IN_REMEDY = (
    "Give an ONNX function or an ONNX Runtime operator library that computes it, in "
    "model.stand_ins (in Python, stand_ins=; for lint, --stand-in)."
)
# What to do, by the words of ONNX Runtime's refusal.
_REMEDIES = {
    "Unsupported model IR version|official support for domain": (
        "The file is newer than this ONNX Runtime. Upgrade onnxruntime, or export with an earlier "
        "opset. FP16 scales need version 1.16."
    ),
    "is not a registered function/op": f"That is a plugin or custom operator. {STAND_IN_REMEDY}",
    "NOT_IMPLEMENTED": (
        "It cannot run that operator in that type on a CPU. Export the model in FP32 or FP16, or "
        "with another opset."
    ),
}
_operator_libraries: list[Path] = []


class LoadError(NarrowgaugeError):
    """ONNX Runtime refuses a graph, whatever its inputs."""


def use_operator_libraries(paths: Iterable[Path]) -> None:
    """Every later session of this process has these libraries' operators, and no others'."""
    _operator_libraries[:] = [path.absolute() for path in paths]


def operator_libraries() -> list[Path]:
    return list(_operator_libraries)


def _register_libraries(options: Any) -> None:
    for path in _operator_libraries:
        try:
            options.register_custom_ops_library(str(path))
        except Exception as error:
            raise LoadError(
                f"ONNX Runtime cannot load the operator library {path}: {error}\nBuild it for this "
                "processor and this ONNX Runtime."
            ) from error


def open_session(
    path: Path,
    *,
    threads: int = 0,
    reuse_memory: bool = True,
    optimize: bool = True,
    profile_in: str | None = None,
) -> Any:
    """With 0 `threads`, it uses all cores.

    Outputs that are kept for long must not `reuse_memory`, or they pin the whole arena. Without
    `optimize`, a profile has the graph's own nodes and the shapes of their weights.
    """
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.enable_cpu_mem_arena = reuse_memory
    # The fused integer kernels saturate on processors without VNNI; plain Q/DQ does not.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    # Idle threads would otherwise spin against whatever runs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not optimize:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    if profile_in:
        options.enable_profiling = True
        options.profile_file_prefix = f"{profile_in}/profile"
    _register_libraries(options)
    try:
        return runtime.InferenceSession(str(path), options, _PROVIDERS)
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        cause = str(error).replace(f"Load model from {path} failed:", "").strip()
        remedies = (remedy for sign, remedy in _REMEDIES.items() if re.search(sign, cause))
        remedy = next(remedies, "The graph is not valid ONNX. Export it again.")
        raise LoadError(f"ONNX Runtime cannot load the model: {cause}\n{remedy}") from error


def run_session(session: Any, feed: Feed) -> list[np.ndarray]:
    try:
        return list(session.run(None, feed))
    except Exception as error:
        shapes = " and ".join(str(array.shape) for array in feed.values())
        raise NarrowgaugeError(
            f"ONNX Runtime cannot run the model on a batch of shape {shapes}: {error}\n"
            "Check that the recipe's size is one that the model takes."
        ) from error


def profiled_calls(
    path: Path, feed: Feed, *, runs: int = 1, optimize: bool = True, scratch: Path | None = None
) -> list[tuple[str, dict[str, Any]]]:
    """Each call of a node in the last of these runs: the node's name, and the profile's event."""
    with tempfile.TemporaryDirectory(".partial", dir=scratch) as folder:
        session = open_session(path, optimize=optimize, profile_in=folder)
        for _ in range(runs):
            run_session(session, feed)
        try:
            events = json.loads(Path(session.end_profiling()).read_bytes())
        except ValueError as error:  # ONNX Runtime says nothing of a write that fails
            raise OSError(errno.ENOSPC, "ONNX Runtime's profile is cut short", folder) from error
    start = max(each["ts"] for each in events if each["name"] == "model_run")
    calls = (each for each in events if each["name"].endswith(_KERNEL) and each["ts"] >= start)
    return [(each["name"][: -len(_KERNEL)], each) for each in calls]

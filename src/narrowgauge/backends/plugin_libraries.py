"""The libraries of `backend.plugins`. Each is a file here, or else a path on the device."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx_ir as ir

from narrowgauge.common.files import digest
from narrowgauge.common.plugins import NMS_PLUGINS, node_and_operator, plugin_nodes
from narrowgauge.runner.plugins import NOT_FOUND, PluginError


def files_here(plugins: Iterable[str]) -> list[Path]:
    return [path for path in map(Path, plugins) if path.is_file()]


def library_identity(plugin: str) -> str:
    """The same on every machine that has the project."""
    return f"sha256:{digest(Path(plugin))}" if Path(plugin).is_file() else plugin


def refuse_missing_plugin(graph: ir.Graph, build_log: Sequence[str], runtime: str) -> None:
    """Raise the error for a build that failed for want of a plugin, if it did."""
    errors = "\n".join(line for line in build_log if line.startswith("[ERROR] "))
    nodes = [node for node in plugin_nodes(graph) if node.op_type in errors] or plugin_nodes(graph)
    if NOT_FOUND not in errors or not nodes:
        return
    remedy = "Name its library, built for that TensorRT, in backend.plugins."
    if nodes[0].op_type in NMS_PLUGINS:
        remedy = (
            "TensorRT 8.5 to 10 have it: build there, with backend=tensorrt, device=ssh or "
            "`narrowgauge export`."
        )
    raise PluginError(
        f"{node_and_operator(nodes[0])}, a plugin that {runtime} does not have. {remedy}"
    )

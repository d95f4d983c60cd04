"""TensorRT's Python module, whichever it is, with the one logger that it allows."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from narrowgauge.common.errors import NarrowgaugeError

INSTALL = {
    "tensorrt": "pip install tensorrt cuda-bindings",
    "tensorrt_rtx": "pip install tensorrt-rtx cuda-bindings",
}


class Library:
    def __init__(self, module: Any) -> None:
        lines: list[str] = []

        class Logger(module.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                lines.append(f"[{severity.name}] {message}")

        self.trt = module
        self.lines = lines
        self.logger = Logger()
        # An engine of the user's own may hold one of TensorRT's plugins, such as its NMS.
        module.init_libnvinfer_plugins(self.logger, "")
        self.name = f"{module.__name__} {module.__version__}"
        # TensorRT-RTX's version numbers start again from 1, so features tell the two apart.
        self.is_rtx = hasattr(module, "ComputeCapability")

    def logged(self, *severities: str) -> list[str]:
        starts = tuple(f"[{severity}] " for severity in severities)
        return list(dict.fromkeys(line for line in self.lines if line.startswith(starts)))

    def failure(self, what: str, remedy: str) -> NarrowgaugeError:
        errors = "".join(f"\n  {line}" for line in self.logged("ERROR", "INTERNAL_ERROR"))
        return NarrowgaugeError(f"{self.name} could not {what}.{errors}\n{remedy}")


@cache
def _library(module: ModuleType) -> Library:
    return Library(module)


def load_library(name: str) -> Library:
    try:
        module = import_module(name)
    except (ImportError, OSError) as error:
        raise NarrowgaugeError(
            f"backend={name} cannot be loaded ({error}). Run `{INSTALL[name]}`, or choose "
            "backend=onnxruntime."
        ) from error
    if not hasattr(module.NetworkDefinitionCreationFlag, "STRONGLY_TYPED"):
        raise NarrowgaugeError(
            f"{name} {module.__version__} has no strongly typed networks. Install TensorRT 10 or "
            "later, or choose backend=onnxruntime and use `narrowgauge export`."
        )
    return _library(module)

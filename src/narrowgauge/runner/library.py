"""TensorRT's Python module, whichever it is, with the one logger that it allows."""

from __future__ import annotations

from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

from .errors import NarrowgaugeError

INSTALL = {
    "tensorrt": "pip install tensorrt cuda-bindings",
    "tensorrt_rtx": "pip install tensorrt-rtx cuda-bindings",
}
ERROR_STARTS = ("[ERROR] ", "[INTERNAL_ERROR] ")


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
        self.version = tuple(map(int, module.__version__.split(".")[:2]))

    def failure(self, what: str, remedy: str) -> NarrowgaugeError:
        logged = dict.fromkeys(line for line in self.lines if line.startswith(ERROR_STARTS))
        errors = "".join(f"\n  {line}" for line in logged)
        return NarrowgaugeError(f"{self.name} could not {what}.{errors}\n{remedy}")


@lru_cache(maxsize=None)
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
    library = _library(module)
    if not library.is_rtx and library.version < (8, 5):
        raise NarrowgaugeError(
            f"{library.name} is too old. Install TensorRT 8.5 or later, as JetPack 5.1 has it, or "
            "choose backend=onnxruntime."
        )
    return library

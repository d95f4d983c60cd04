"""TensorRT's Python module, whichever it is, with the one logger that it allows."""

from __future__ import annotations

from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any, Iterable

from .errors import NarrowgaugeError

INSTALL = {
    "tensorrt": "pip install tensorrt cuda-bindings",
    "tensorrt_rtx": "pip install tensorrt-rtx cuda-bindings",
}
_ERROR_STARTS = ("[ERROR] ", "[INTERNAL_ERROR] ")


def logged_failure(what: str, log: Iterable[str], remedy: str) -> NarrowgaugeError:
    """An error that shows each of TensorRT's own once."""
    errors = dict.fromkeys(f"  {line}" for line in log if line.startswith(_ERROR_STARTS))
    return NarrowgaugeError("\n".join([what, *errors, remedy]))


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
        return logged_failure(f"{self.name} could not {what}.", self.lines, remedy)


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

"""`narrowgauge doctor`: what is installed, what `auto` would choose, and whether it works."""

import platform
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx_ir as ir

from narrowgauge.backends.auto import AutoBackend
from narrowgauge.backends.backend import Backend
from narrowgauge.backends.gpu.discovery import find_gpu
from narrowgauge.backends.library import INSTALL
from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.graphs import save_graph

# Each module, and how to get it.
_MODULES = {
    "onnxruntime": "pip install onnxruntime",
    **INSTALL,
    "cuda.bindings": "pip install cuda-bindings",
    "pycuda": "pip install pycuda, in place of cuda-bindings",
}
TOLERANCE = 1e-3


def _version(name: str) -> str:
    try:
        module = import_module(name)
    except ModuleNotFoundError:
        return f"not installed: {_MODULES[name]}"
    except (ImportError, OSError) as error:
        return f"installed, but does not load: {error}"
    return str(getattr(module, "__version__", None) or getattr(module, "VERSION_TEXT", "installed"))


def _tiny_engine_error(backend: Backend) -> float:
    random = np.random.default_rng(0)
    weights = ir.tensor(random.standard_normal((8, 4, 3, 3), np.float32), name="w")
    text = """<ir_version: 8, opset_import: ["": 17]>
        tiny (float[N,4,8,8] x) => (float[N,8,6,6] y) { y = Conv(x, w) }"""
    model = ir.from_onnx_text(text, [weights])
    batch = random.standard_normal((3, 4, 8, 8), np.float32)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_graph(model, folder / "tiny.onnx")
        built = backend.build(folder / "tiny.onnx", folder, folder)
        assert built is not None
        with backend.load(built.engine) as engine:
            (found,) = engine.run_all([{"x": batch}])
    return float(np.abs(found["y"] - Session(model).run({"x": batch})["y"]).max())


def findings() -> Iterator[tuple[str, str]]:
    yield "python", f"{platform.python_version()} on {platform.system()} {platform.machine()}"
    for name in _MODULES:
        yield name, _version(name)
    yield "GPU", str(find_gpu())
    backend = AutoBackend()
    yield "backend", backend.explain()
    if not backend.runs_engines():
        yield "test engine", "not run, since no engine can run here"
        return
    error = _tiny_engine_error(backend)
    if not error <= TOLERANCE:
        raise NarrowgaugeError(
            f"A tiny engine's output differs from ONNX Runtime's by {error:.2g}. Check that the "
            "driver suits this TensorRT, and install both again."
        )
    yield "test engine", f"ran, and is within {error:.1g} of ONNX Runtime"

"""The machine that the runner is on: what it has, and loading, running and timing models there."""

from __future__ import annotations

import platform
from collections import deque
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Generator, Iterable, Iterator, Mapping

from . import host
from .cuda.device import Gpu
from .cuda.discovery import find_gpu, open_device
from .engine import Engine
from .errors import NarrowgaugeError
from .feeds import Feed, in_batches, sample_count
from .graph_model import GraphModel
from .library import INSTALL, load_library
from .model import Model
from .readings.reading import Arrays, Reading
from .timing import Timing, time_in_turns

ONNX_RUNTIME = "onnxruntime"
# Each module, and how to get it.
_MODULES = {
    ONNX_RUNTIME: "pip install onnxruntime",
    **INSTALL,
    "cuda.bindings": "pip install cuda-bindings",
    "pycuda": "pip install pycuda, in place of cuda-bindings",
}


@dataclass(frozen=True)
class Machine:
    name: str  # its GPU's, or for ONNX Runtime its processor's
    library: str  # the module that runs models
    version: tuple[int, ...]  # that module's major and minor
    runtime: str  # all of this as text, for the tables
    gpu: Gpu | None = None

    @property
    def builds_engines(self) -> bool:
        return self.library != ONNX_RUNTIME


@dataclass(frozen=True)
class ModelFile:
    """An engine, or for ONNX Runtime a graph, with what the file itself does not tell."""

    path: Path
    host_code_allowed: bool = False
    dla_core: int | None = None
    runs_singly: bool = False  # whether its samples or its outputs may differ in size
    batch: int = 1  # for a graph whose batch is dynamic
    rows: tuple[str, ...] = ()  # a graph's outputs whose first axis the data sizes


def _version(name: str) -> str:
    try:
        module = import_module(name)
    except ModuleNotFoundError:
        return f"not installed: {_MODULES[name]}"
    except (ImportError, OSError) as error:
        return f"installed, but does not load: {error}"
    return str(getattr(module, "__version__", None) or getattr(module, "VERSION_TEXT", "installed"))


def inventory() -> dict[str, str]:
    """What is installed, for a person to read."""
    gpu = find_gpu()
    state = host.gpu_state(gpu.name) if isinstance(gpu, Gpu) else host.processor_state()
    return {
        "python": f"{platform.python_version()} on {host.system_name()}",
        **{name: _version(name) for name in _MODULES},
        "GPU": str(gpu),
        **{key.replace("_", " "): text for key, text in state.items()},
    }


def tensorrt_machine(library_name: str, gpu: Gpu | None) -> Machine:
    library = load_library(library_name)
    runtime = f"{library.name} ({host.system_name()})" + (f" on {gpu}" if gpu else "")
    name = gpu.name if gpu else host.processor_name()
    return Machine(name, library_name, library.version, runtime, gpu)


def _onnx_runtime_machine() -> Machine:
    version = _version(ONNX_RUNTIME)
    if not version[0].isdigit():
        raise NarrowgaugeError(
            f"In Python {platform.python_version()} here, ONNX Runtime is {version}."
        )
    name = host.processor_name()
    numbers = tuple(map(int, version.split(".")[:2]))
    return Machine(name, ONNX_RUNTIME, numbers, f"onnxruntime {version} (CPU) on {name}")


def find_machine(asked: str, *, instead: str = "choose backend=onnxruntime") -> Machine:
    """`auto` is whichever TensorRT is installed. ONNX Runtime never stands in for one."""
    if asked == ONNX_RUNTIME:
        return _onnx_runtime_machine()
    versions = {name: _version(name) for name in (INSTALL if asked == "auto" else [asked])}
    remedy = f"To check the graphs on the processor instead, {instead}."
    usable = [name for name, version in versions.items() if version[0].isdigit()]
    if not usable:
        found = "; ".join(
            f"{name} is {text.partition(': pip')[0]}" for name, text in versions.items()
        )
        raise NarrowgaugeError(
            f"Python {platform.python_version()} here has no TensorRT ({found}). Install it, or "
            f"use the Python that has it: on a Jetson, that is /usr/bin/python3. {remedy}"
        )
    gpu = find_gpu()
    if not isinstance(gpu, Gpu):
        raise NarrowgaugeError(f"{usable[0]} cannot run engines, since {gpu}. {remedy}")
    return tensorrt_machine(usable[0], gpu)


@contextmanager
def loaded(
    machine: Machine,
    files: Mapping[str, ModelFile],
    scratch: Path | None = None,
    *,
    is_timed: bool = False,
) -> Iterator[dict[str, Model]]:
    models: dict[str, Model] = {}
    with ExitStack() as cleanup:
        if not machine.builds_engines:
            for name, file in files.items():
                batch = 1 if file.runs_singly else file.batch
                models[name] = GraphModel(file.path, batch, file.rows, scratch, is_timed=is_timed)
        else:
            device = cleanup.enter_context(open_device())
            for name, file in files.items():
                models[name] = engine = Engine(load_library(machine.library), device)
                cleanup.callback(engine.close)
                engine.open(
                    file.path, host_code_allowed=file.host_code_allowed, dla_core=file.dla_core
                )
        yield models


def _by_own_names(feed: Feed, model: Model) -> Feed:
    """An engine of the user's own may call its image anything."""
    wanted = [spec.name for spec in model.inputs]
    missing = [name for name in wanted if name not in feed]
    spare = [name for name in feed if name not in wanted]
    if len(missing) != len(spare) or len(missing) > 1:
        raise NarrowgaugeError(
            f"The model has the inputs {', '.join(wanted)}, and the samples are for "
            f"{', '.join(feed)}. Use a model with the project's inputs."
        )
    return {name: feed[spare[0] if name in missing else name] for name in wanted}


def batch_outputs(
    model: Model, file: ModelFile, feeds: Iterable[Feed]
) -> Iterator[tuple[Arrays, Arrays]]:
    """Each batch's outputs and inputs, in the batches that suit the model."""
    waiting: deque[Feed] = deque()

    def batches() -> Iterator[Feed]:
        for batch in in_batches(feeds, 1 if file.runs_singly else model.batch_size):
            waiting.append(batch)
            yield _by_own_names(batch, model)

    for outputs in model.run_all(batches()):
        yield outputs, dict(waiting.popleft())


def kept_outputs(
    machine: Machine, file: ModelFile, feeds: Iterable[Feed], reading: Reading
) -> Generator[tuple[int, Arrays], None, None]:
    """How many samples each batch has, and what the task needs of its outputs."""
    with loaded(machine, {"model": file}) as models:
        for outputs, inputs in batch_outputs(models["model"], file, feeds):
            yield sample_count(inputs), reading.keep(outputs, inputs)


def node_precisions(machine: Machine, file: ModelFile) -> dict[str, str]:
    with loaded(machine, {"model": file}) as models:
        return models["model"].node_precisions()


def timings(
    machine: Machine,
    files: Mapping[str, ModelFile],
    feeds: Mapping[str, Feed],
    scratch: Path | None = None,
) -> dict[str, Timing]:
    """Each file's times on its feed."""
    state = partial(host.gpu_state, machine.name) if machine.gpu else host.processor_state
    with loaded(machine, files, scratch, is_timed=True) as models:
        fed = {name: (model, _by_own_names(feeds[name], model)) for name, model in models.items()}
        return time_in_turns(fed, state)

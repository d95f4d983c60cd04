"""How engines are timed, against doubles in which each shortcut shows in the time."""

from contextlib import nullcontext

import doubles
import numpy as np
import pytest
from doubles.tensorrt import FALLBACK_MS, RUN_MS
from helpers import RESIDUAL, imported, noise, refused, residual_weights
from target import loaded_engine

from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.common.graphs import save_graph
from narrowgauge.runner.cuda.cuda_bindings import CudaBindingsDevice
from narrowgauge.runner.engine import Engine
from narrowgauge.runner.model import Model, Stopwatch
from narrowgauge.runner.timing import ROUNDS, RUNS_A_ROUND, WARM_UP_RUNS, Timing, time_in_turns

BATCH = noise(8, 3, 8, 8)
LAUNCH_MS = 1


@pytest.fixture
def machine(pretend, tmp_path):
    """A pretended GPU, and a function that loads an engine built for it."""
    save_graph(imported(RESIDUAL, **residual_weights()), tmp_path / "m.onnx")

    def install(version="11.4.0", package="cuda-bindings"):
        gpu, backend = pretend(version, package), TensorRT(library=doubles.VERSIONS[version])
        gpu.launch_ms = LAUNCH_MS
        path = backend.build(tmp_path / "m.onnx", tmp_path, tmp_path).engine
        return gpu, lambda: loaded_engine(backend, path)

    return install


def timing_of(engine, samples=BATCH):
    return time_in_turns({"engine": (engine, {"x": samples})})["engine"]


def timed(load):
    with load() as engine:
        timing = timing_of(engine)
    return timing.timed_with, timing.median_ms


@pytest.mark.parametrize("version", doubles.VERSIONS)
def test_the_time_leaves_out_the_warm_up_the_launches_and_fallback_kernels(machine, version):
    gpu, load = machine(version)
    with load() as engine:
        timing = timing_of(engine, BATCH[:3])
    assert (timing.batch, timing.timed_with) == (8, "cuda_graph")
    assert (timing.median_ms, timing.p99_ms) == (RUN_MS, RUN_MS)
    assert timing.samples_per_second == 8000 / RUN_MS
    timed_runs = ("graph", "ran") * (WARM_UP_RUNS + ROUNDS * RUNS_A_ROUND)
    profiled = ("upload", *("run", "ran") * 11)
    assert gpu.history == ["upload", "run", "ran", "capture", *timed_runs, *profiled]


@pytest.mark.parametrize("version", ["10.0.1", "1.7.1"])
def test_pycuda_has_no_graphs(machine, version):
    _, load = machine(version, "pycuda")
    assert timed(load) == ("plain_launches", RUN_MS + LAUNCH_MS)


@pytest.mark.parametrize(("version", "captures"), [("11.4.0", 1), ("1.7.1", 0)])
def test_an_engine_that_cannot_be_captured_is_launched_plainly(machine, version, captures):
    gpu, load = machine(version)
    gpu.engines_synchronise = True
    assert timed(load) == ("plain_launches", RUN_MS + LAUNCH_MS)
    assert gpu.history.count("capture") == captures
    assert gpu.last_error is None


@pytest.mark.parametrize(
    ("call", "after"),
    [("cudaStreamBeginCapture", 0), ("execute_async_v3", 1), ("cudaGraphInstantiateWithFlags", 0)],
)
def test_a_capture_that_fails_at_any_step_falls_back(machine, call, after):
    gpu, load = machine()
    gpu.failing[call] = after
    assert timed(load) == ("plain_launches", RUN_MS + LAUNCH_MS)


@pytest.mark.parametrize(
    ("version", "call", "after", "message"),
    [
        ("11.4.0", "cudaGraphLaunch", 70, "cudaGraphLaunch failed"),
        ("1.7.1", "create_runtime_config", 0, "execution context"),
    ],
)
def test_other_failures_are_reported_and_leak_nothing(machine, version, call, after, message):
    gpu, load = machine(version)
    gpu.failing[call] = after
    with refused(message):
        timed(load)
    assert gpu.leaks() == []


def test_an_engine_runs_and_is_timed_again_after_another_shape(machine):
    _, load = machine("1.7.1")
    with load() as engine:
        (before,) = engine.run_all([{"x": BATCH[:3]}])
        with engine.stopwatch({"x": BATCH}) as stopwatch:
            first = [stopwatch.run() for _ in range(30)][-1]
        (after,) = engine.run_all([{"x": BATCH[:3]}])
        assert timing_of(engine).median_ms == first
    assert np.array_equal(before["y"], after["y"])


def test_the_double_runs_fallback_kernels_unless_asked(machine, monkeypatch):
    _, load = machine("1.7.1")
    monkeypatch.setattr(Engine, "_new_context", lambda e: e._engine.create_execution_context())
    assert timed(load) == ("cuda_graph", FALLBACK_MS)


def test_the_double_refuses_a_capture_before_the_first_run(machine):
    _, load = machine()
    with load() as engine:
        engine._prepare()
        engine._shapes = engine._set_shapes({"x": BATCH})
        engine._bind(engine._slots[0])
        with pytest.raises(doubles.Misuse, match="before the first run"):
            engine._device._graph_of(engine._computing, engine._enqueue)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda device, stream: device.synchronise(), "a synchronisation during capture"),
        (lambda device, stream: device.buffer(8), "an allocation during capture"),
        (lambda device, stream: device.record(device.event(), stream), "an event recorded"),
    ],
)
def test_the_double_refuses_what_a_capture_forbids(pretend, mistake, message):
    pretend(None)
    with CudaBindingsDevice() as device:
        stream = device.stream()
        with (
            pytest.raises(doubles.Misuse, match=message),
            device.captured(stream, lambda: mistake(device, stream)),
        ):
            pass


class Drifting(Model):
    """Its machine slows by half while it is timed, as a Jetson does when it gets hot."""

    batch_size = 1
    inputs = ()

    def __init__(self, ms, clock, random):
        self.ms, self.clock, self.random = ms, clock, random

    def _run(self):
        self.clock.append(self)
        return self.ms * (1 + len(self.clock) / 700) * self.random.lognormal(0, 0.05)

    def stopwatch(self, feed):
        return nullcontext(Stopwatch("cuda_graph", self._run))

    def run_all(self, feeds):
        raise NotImplementedError

    def layer_times(self, feed):
        return []

    def device_memory(self):
        return 0


@pytest.mark.parametrize("truth", [1, 1.25])
def test_the_interval_holds_the_true_speed_up_while_the_clocks_drift(truth):
    holds = []
    for seed in range(100):
        clock, random = [], np.random.default_rng(seed)
        speeds = {"fp16": 1, "int8": truth}
        models = {name: (Drifting(1 / each, clock, random), {}) for name, each in speeds.items()}
        timed = time_in_turns(models)
        _, low, high = timed["int8"].speedup_over(timed["fp16"])
        holds.append(low <= truth <= high)
        assert high - low < 0.1 * truth
    assert sum(holds) >= 93


def test_the_interval_is_the_sign_tests():
    """For 20 rounds, tables of the binomial distribution give the 6th and the 15th."""
    fp16 = Timing(2, "cuda_graph", [[2.0 * ratio] for ratio in range(20, 0, -1)], 0)
    assert Timing(1, "cuda_graph", [[1.0]] * 20, 0).speedup_over(fp16) == (10.5, 6, 15)

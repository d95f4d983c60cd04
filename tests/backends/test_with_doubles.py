"""What only a double can show: the order of work, failing calls, and other machines."""

import gc
import sys
import threading

import doubles
import numpy as np
import pytest
from doubles.tensorrt import OLDEST
from helpers import (
    RESIDUAL,
    imported,
    noise,
    observed,
    outputs_for,
    quantize_arrays,
    refused,
    residual_weights,
)
from target import loaded_engine

from narrowgauge.backends.auto import AutoBackend
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.commands.doctor import findings
from narrowgauge.common.graphs import save_graph
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.ranges import Max
from narrowgauge.runner.cuda.cuda_bindings import CudaBindingsDevice
from narrowgauge.runner.engine import Engine

CLASSIC = TensorRT(library="tensorrt")
BATCHES = [noise(8, 3, 8, 8, seed=seed) for seed in range(3)]


@pytest.fixture
def build(tmp_path):
    save_graph(imported(RESIDUAL, **residual_weights()), tmp_path / "m.onnx")
    return lambda backend=CLASSIC: backend.build(
        tmp_path / "m.onnx", tmp_path, tmp_path / "scratch"
    )


def scores(path):
    with loaded_engine(CLASSIC, path) as engine:
        return np.concatenate(
            [outputs["y"] for outputs in engine.run_all({"x": each} for each in BATCHES)]
        )


def test_the_next_copy_is_queued_before_the_current_run_is_waited_for(pretend, build):
    gpu = pretend()
    scores(build().engine)
    assert gpu.history == ["upload", "run", "upload", "run", "ran", "upload", "run", "ran", "ran"]


@pytest.mark.parametrize(
    ("package", "call", "after", "message"),
    [
        ("cuda-bindings", "cudaMalloc", 2, "cudaMalloc failed with cudaErrorMemoryAllocation"),
        ("cuda-bindings", "cudaMemcpyAsync", 3, "cudaMemcpyAsync failed"),
        ("cuda-bindings", "cudaEventSynchronize", 0, "cudaEventSynchronize failed"),
        ("cuda-bindings", "create_execution_context", 0, "execution context"),
        ("cuda-bindings", "set_tensor_address", 3, "could not bind"),
        ("cuda-bindings", "execute_async_v3", 1, "could not run"),
        ("pycuda", "cudaMalloc", 2, "out of memory"),
        ("pycuda", "execute_async_v3", 1, "could not run"),
    ],
)
def test_a_failing_call_is_reported_and_leaks_nothing(
    pretend, build, package, call, after, message
):
    gpu = pretend(package=package)
    path = build().engine
    gpu.failing[call] = after
    with refused(message):
        scores(path)
    assert set(gpu.leaks()) <= {"streams", "events"}  # pycuda's go with the traceback


def test_the_double_catches_misuse(pretend, build, monkeypatch):
    gpu = pretend()
    path, device = build().engine, CudaBindingsDevice
    mistakes = [
        (device, "hold_until", lambda *_: None, "a race"),
        (sys.modules["tensorrt"].IExecutionContext, "set_tensor_address", lambda *_: True, "unset"),
        (
            Engine,
            "_set_shapes",
            lambda _, feed: {"x": feed["x"].shape, "y": (len(feed["x"]), 6)},
            "not set",
        ),
    ]
    for owner, name, mistake, message in mistakes:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, mistake)
            with pytest.raises(doubles.Misuse, match=message):
                scores(path)
    with monkeypatch.context() as patch:
        patch.setattr(device, "wait_for", lambda *_: None)
        with loaded_engine(CLASSIC, path) as engine:
            assert np.isnan(next(engine.run_all([{"x": BATCHES[0]}]))["y"]).all()
    host, address, stream = gpu.allocate_pinned(8), gpu.allocate(4), gpu.new_stream()
    with pytest.raises(doubles.Misuse, match="too small"):
        gpu.upload(address, host, 8, stream)
    gc.collect()
    assert gpu.leaks() == ["device memory", "pinned memory", "streams"]
    gpu.free(host), gpu.free(address), gpu.destroy_stream(stream)


def test_settings_reach_the_builder(pretend, build):
    gpu = pretend()
    options = {"version_compatible": True, "hardware_compatibility": "ampere_plus"}
    path = build(TensorRT(2, 4, 6, 64, 5, library="tensorrt", **options)).engine
    (config,) = gpu.configs
    assert config._flags == {"VERSION_COMPATIBLE"}  # and no longer TF32
    assert config._limits == {"WORKSPACE": 64 * 2**20}
    assert [shape[0] for shape in config._profile["x"]] == [2, 4, 6]
    assert config.builder_optimization_level == 5
    assert config.hardware_compatibility_level.name == "AMPERE_PLUS"
    with refused("backend.version_compatible"):
        scores(path)


def test_settings_that_a_version_lacks_are_refused(pretend):
    pretend("10.0.1")
    with refused("cannot target [86]"):
        TensorRT(compute_capabilities=(86,), library="tensorrt").describe()
    with refused("has no same_compute_capability"):
        TensorRT(hardware_compatibility="same_compute_capability", library="tensorrt").describe()
    pretend(OLDEST)
    for setting in ({"version_compatible": True}, {"optimisation_level": 5}):
        with refused(f"backend.{next(iter(setting))}", "tensorrt 8.5.2"):
            TensorRT(**setting, library="tensorrt").describe()
    pretend("8.4.1")
    with refused("8.5 or later"):
        CLASSIC.describe()
    pretend("1.7.1")
    with refused("cannot target [90]", "75, 80, 86, 89, 120, 121"):
        TensorRT(compute_capabilities=(90,)).describe()


def test_the_timing_cache_survives_and_is_not_shared_between_gpus(pretend, build, tmp_path):
    def caches():
        return sorted(path.read_bytes() for path in (tmp_path / "scratch").iterdir())

    pretend(name="A")
    build(), build()
    assert caches() == [b"11.4.0 A++"]
    next((tmp_path / "scratch").iterdir()).write_bytes(b"damaged")
    build()
    pretend(name="B")
    build()
    assert caches() == [b"11.4.0 A+", b"11.4.0 B+"]


def test_the_builders_warnings_are_passed_on(pretend, build):
    pretend().warnings.append("a weight was clipped")
    assert build().warnings == ("[WARNING] a weight was clipped",)


def test_a_failed_build_shows_the_error_and_keeps_the_log(pretend, build, tmp_path):
    pretend().failing["build"] = 0
    with refused("no implementation for node stem", "m-build.log"):
        build()
    assert "node stem" in (tmp_path / "scratch/m-build.log").read_text()


@pytest.mark.parametrize(
    ("machine", "runs", "words"),
    [
        ({}, True, "auto chose tensorrt, since it is installed and there is a GPU"),
        ({"package": None}, False, "auto chose onnxruntime, since tensorrt needs a GPU"),
        ({"version": "1.7.1"}, True, "auto chose tensorrt_rtx, since tensorrt is not installed"),
        ({"version": "1.7.1", "package": None}, False, "pip install cuda-bindings"),
        ({"version": "1.7.1", "capability": (9, 0)}, True, "on Double (SM90"),
        ({"version": None}, False, "tensorrt_rtx is not installed"),
    ],
)
def test_auto_says_what_it_chose_and_why(pretend, machine, runs, words):
    pretend(**machine)
    assert AutoBackend().runs_engines() == runs
    assert words in AutoBackend().explain()


def test_a_backend_asked_for_by_name_never_falls_back(pretend):
    pretend(None)
    for library, command in (("tensorrt", "tensorrt cuda"), ("tensorrt_rtx", "tensorrt-rtx")):
        with refused(f"pip install {command}"):
            TensorRT(library=library).describe()
    pretend(package=None)
    with refused("needs a GPU"):
        CLASSIC.describe()


def test_doctor(pretend):
    pretend()
    found = dict(findings())
    assert found["tensorrt"] == "11.4.0"
    assert "pip install tensorrt-rtx" in found["tensorrt_rtx"]
    assert found["GPU"].startswith("Double (SM86")
    assert found["test engine"].startswith("ran")
    pretend(None, None)
    assert dict(findings())["test engine"].startswith("not run")


NORMALISED = """g (float[N,3,8,8] x) => (float[N,32] y) {
    f = Flatten(x)  [wide] h = Gemm(f, w)  n = LayerNormalization(h, g)  [out] y = Gemm(n, v) }"""


def save_precision(folder, precision):
    weights = {"w": noise(192, 32) / 9, "g": noise(32, seed=1), "v": noise(32, 32, seed=2) / 5}
    model = imported(NORMALISED, **weights)
    statistics = observed(model, BATCHES[0])
    if precision == "int8":
        model = quantize_arrays(model, statistics, BATCHES[0], Max()).model
    else:
        model = to_fp16(model, statistics)
    save_graph(model, folder / "m.onnx")
    return outputs_for(model, np.concatenate(BATCHES))["y"]


@pytest.mark.parametrize(
    ("version", "precision", "variant", "flags"),
    [
        (OLDEST, "int8", "tensorrt_8_5", {"INT8", "FP16"}),
        (OLDEST, "fp16", "tensorrt_8_5", {"FP16"}),
        ("8.6.1", "int8", "fp32_scales", {"INT8", "FP16"}),
        ("10.0.1", "int8", "as_made", set()),
    ],
)
def test_the_graph_follows_the_version(
    pretend, build, tmp_path, version, precision, variant, flags
):
    expected = save_precision(tmp_path, precision)
    gpu = pretend(version)
    built = build()
    assert built.variant == variant
    assert gpu.configs[-1]._flags - {"PREFER_PRECISION_CONSTRAINTS"} == flags
    np.testing.assert_allclose(scores(built.engine), expected, atol=0.1)


@pytest.mark.parametrize("version", ["10.16.1", "11.4.0"])
def test_a_build_that_fails_on_fp16_scales_is_tried_with_fp32_ones(
    pretend, build, tmp_path, version
):
    expected = save_precision(tmp_path, "int8")
    pretend(version).refuses_fp16_scales = True
    built = build()
    assert (built.variant, built.precisions["wide"]) == ("fp32_scales", "int8")
    assert "no implementation for FP16 scales" in (tmp_path / "build.log").read_text()
    np.testing.assert_allclose(scores(built.engine), expected, atol=0.1)


def test_a_build_that_hangs_is_given_up(pretend, build):
    released = threading.Event()
    pretend().while_building = released.wait
    with refused("has not finished a build", "backend.build_minutes"):
        build(TensorRT(library="tensorrt", build_minutes=0.001))
    released.set()


@pytest.mark.parametrize(("capability", "targets"), [((8, 6), {}), ((9, 0), {0: "CURRENT"})])
def test_rtx_builds_for_a_card_that_is_not_among_its_usual_targets(
    pretend, build, capability, targets
):
    gpu = pretend("1.7.1", capability=capability)
    build(TensorRT())
    assert gpu.configs[-1]._targets == targets


def test_an_engine_with_the_header_of_ultralytics_loads(pretend, build, tmp_path):
    pretend()
    plain = build().engine
    header = b'{"names": {"0": "person"}, "task": "detect"}'
    theirs = tmp_path / "theirs.engine"
    theirs.write_bytes(len(header).to_bytes(4, "little") + header + plain.read_bytes())
    assert np.array_equal(scores(theirs), scores(plain))

"""The contract of building and running, against each double and, with `-m gpu`, a real GPU."""

import doubles
import numpy as np
import onnx_ir as ir
import pytest
from doubles.tensorrt import OLDEST
from helpers import (
    RESIDUAL,
    imported,
    noise,
    observed,
    onnx_proto,
    outputs_for,
    quantize_arrays,
    refused,
    residual_weights,
)
from target import loaded_engine

from narrowgauge import NarrowgaugeError
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.common.graphs import save_graph
from narrowgauge.common.model_input import InputRequest
from narrowgauge.models.normalise import normalise
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.ranges import Max
from narrowgauge.runner.timing import time_in_turns

SAMPLES = noise(11, 3, 8, 8)
MACHINES = [
    (OLDEST, "cuda-python"),
    *zip(doubles.VERSIONS, ["cuda-bindings", *["pycuda", "cuda-bindings"] * 2], strict=True),
    *(pytest.param((name, None), marks=pytest.mark.gpu) for name in ("tensorrt", "tensorrt_rtx")),
]


@pytest.fixture(params=MACHINES, ids=lambda machine: machine[0])
def library(request, pretend):
    version, package = request.param
    if package:
        pretend(version, package)
        return doubles.VERSIONS.get(version, "tensorrt")
    try:
        if TensorRT(library=version).runs_engines():
            return version
    except NarrowgaugeError:
        pass
    return pytest.skip(f"needs a GPU that {version} can use")


def built(backend, model, folder):
    save_graph(model, folder / "m.onnx")
    return backend.build(folder / "m.onnx", folder, folder)


def timing_of(engine, feed):
    return time_in_turns({"engine": (engine, feed)})["engine"]


def outputs(backend, model, folder, samples=SAMPLES):
    with loaded_engine(backend, built(backend, model, folder).engine) as engine:
        starts = range(0, len(samples), engine.batch_size)
        passes = list(
            engine.run_all({"x": samples[start : start + engine.batch_size]} for start in starts)
        )
    return {name: np.concatenate([each[name] for each in passes]) for name in passes[0]}


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 0.02), ("int8", 0.05)]
)
def test_an_engine_follows_its_graph_to_the_last_short_batch(
    library, tmp_path, precision, tolerance
):
    model = imported(RESIDUAL, **residual_weights())
    if precision == "fp16":
        model = to_fp16(model, observed(model, SAMPLES))
    if precision == "int8":
        model = quantize_arrays(model, observed(model, SAMPLES), SAMPLES, Max()).model
    backend = TensorRT(opt_batch=4, library=library)
    found = outputs(backend, model, tmp_path)["y"]
    np.testing.assert_allclose(found, outputs_for(model, SAMPLES)["y"], atol=tolerance)
    again = built(backend, model, tmp_path)
    # The double does not choose types, as TensorRT 8 does.
    assert again.precisions["body"] == precision or (again.variant, precision) in (
        ("fp32_scales", "fp16"),
        ("tensorrt_8_5", "fp16"),
    )


def test_outputs_are_matched_by_name_and_a_batch_below_the_least_is_filled(library, tmp_path):
    text = """g (uint8[N,1,2,2] x) => (float[N,1,2,2] a, float[N,1,2,2] b) {
        a = Cast<to=1>(x)  b = Neg(a) }"""
    samples = np.arange(36, dtype=np.float32).reshape(9, 1, 2, 2)
    found = outputs(TensorRT(3, 4, library=library), imported(text), tmp_path, samples)
    assert np.array_equal(found["a"], samples)
    assert np.array_equal(found["b"], -samples)


def test_inputs_are_matched_by_name(library, tmp_path):
    text = "g (float[4,2] a, float[4,2] b) => (float[4,2] y) { y = Sub(a, b) }"
    backend = TensorRT(library=library)
    feed = {"b": noise(3, 2), "a": noise(3, 2, seed=1)}
    with loaded_engine(
        backend, built(backend, ir.from_proto(onnx_proto(text)), tmp_path).engine
    ) as engine:
        (found,) = engine.run_all([feed])
    assert np.array_equal(found["y"], feed["a"] - feed["b"])


def test_an_engine_with_a_fixed_batch(library, tmp_path):
    text = "g (float[4,3,8,8] x) => (float[4,192] y) { a = Flatten(x)  y = Add(a, ones) }"
    model = imported(text, ones=np.ones((4, 192), np.float32))
    found = outputs(TensorRT(library=library), model, tmp_path)["y"]
    assert np.array_equal(found, SAMPLES.reshape(11, -1) + 1)


def test_latency_and_memory_are_reported(library, tmp_path):
    backend = TensorRT(library=library)
    path = built(backend, imported(RESIDUAL, **residual_weights()), tmp_path).engine
    with loaded_engine(backend, path) as engine:
        timing = timing_of(engine, {"x": SAMPLES[:3]})
    assert timing.memory_bytes > 0
    assert timing.batch == 8
    assert 0 < timing.median_ms <= timing.p99_ms
    assert timing.timed_with in ("cuda_graph", "plain_launches")
    (body,) = (layer for layer in timing.layers if "body" in layer.nodes)
    assert body.precision == "fp32"
    assert 0 < body.ms < sum(layer.ms for layer in timing.layers)


def test_a_foreign_engine_and_a_wrong_shape_are_refused(library, tmp_path):
    backend = TensorRT(library=library)
    path = built(backend, imported(RESIDUAL, **residual_weights()), tmp_path).engine
    with refused("1x3x9x9", "1x3x8x8 to 32x3x8x8"), loaded_engine(backend, path) as engine:
        list(engine.run_all([{"x": noise(1, 3, 9, 9)}]))
    (tmp_path / "other.engine").write_bytes(b"from another machine" * 99)
    with (
        refused("could not load", "Build it again"),
        loaded_engine(backend, tmp_path / "other.engine"),
    ):
        pass


def test_each_sample_at_its_own_size(library, tmp_path):
    text = """g (float[N,3,H,W] x, int64[N,H,W] pixel_mask) => (float[N,3,H,W] y) {
        m = Cast<to=1>(pixel_mask)  planes = Unsqueeze(m, one)  y = Add(x, planes) }"""
    request = InputRequest(resizes=False, min_size=(2, 2), max_size=(300, 300))
    model, _ = normalise(ir.from_proto(onnx_proto(text, one=[1])), request)
    backend = TensorRT(library=library)
    sizes = [(4, 5), (9, 2), (30, 30), (4, 5)]
    feeds = [{"x": noise(1, 3, *size), "pixel_mask": np.ones((1, *size), int)} for size in sizes]
    with loaded_engine(backend, built(backend, model, tmp_path).engine) as engine:
        for feed, found in zip(feeds, list(engine.run_all(feeds)), strict=True):
            assert np.array_equal(found["y"], feed["x"] + 1)
        assert timing_of(engine, feeds[0]).median_ms > 0
        with refused("1x3x301x2", "32x3x300x300", "model.max_size"):
            list(engine.run_all([{**feeds[0], "x": noise(1, 3, 301, 2)}]))


def test_an_output_whose_size_the_data_decides(library, tmp_path):
    text = """g (float[1,1,3,3] x) => (float[K] y) {
        f = Reshape(x, flat)  p = Greater(f, zero)  n = NonZero(p)  i = Reshape(n, flat)
        y = Gather(f, i) }"""
    model = imported(text, flat=[-1], zero=np.float32(0))
    samples = [np.arange(9, dtype="f4").reshape(1, 1, 3, 3) - cut for cut in (7, 9, -1, 5)]
    backend = TensorRT(library=library)
    with loaded_engine(backend, built(backend, model, tmp_path).engine) as engine:
        found = list(engine.run_all({"x": sample} for sample in samples))
        assert timing_of(engine, {"x": samples[0]}).timed_with == "plain_launches"
    for sample, outputs in zip(samples, found, strict=True):
        assert np.array_equal(outputs["y"], [sample[sample > 0]])
        assert np.array_equal(outputs_for(model, sample)["y"], outputs["y"])

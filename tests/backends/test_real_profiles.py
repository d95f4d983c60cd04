"""The double replays ten engines that NVIDIA profiled, and their figures must come through."""

import csv
import json

import doubles
import numpy as np
import pytest
from helpers import imported

from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.common.graphs import save_graph
from narrowgauge.runner.machine import ModelFile, timings


@pytest.fixture
def replayed(real_data, pretend, tmp_path):
    """Each engine's recording, and our timing of it."""
    folder = real_data / "engine-profiles"
    gpu, backend = pretend(), TensorRT(library="tensorrt")
    model = imported("g (float[N,1,2,2] x) => (float[N,1,2,2] y) { y = Neg(x) }")
    files = {}
    for row in csv.DictReader((folder / "latency.csv").read_text().splitlines()):
        name = model.graph.name = row["engine"]
        layers = json.loads((folder / f"{name}.graph.json").read_text())["Layers"]
        profile = json.loads((folder / f"{name}.profile.json").read_text())[1:]
        layer_ms = [(each["name"], each["averageMs"]) for each in profile]
        gpu.recordings[name] = doubles.Recording(layers, layer_ms, float(row["median_compute_ms"]))
        save_graph(model, tmp_path / f"{name}.onnx")
        files[name] = ModelFile(backend.build(tmp_path / f"{name}.onnx", tmp_path, tmp_path).engine)
    feeds = {name: {"x": np.ones((1, 1, 2, 2))} for name in files}
    return gpu.recordings, timings(backend.machine(), files, feeds)


def share_of_time(timing, precision):
    times = [layer.ms for layer in timing.layers]
    return np.average([layer.precision == precision for layer in timing.layers], weights=times)


def test_every_layer_has_its_time_and_the_speed_ups_are_the_published_ones(replayed):
    recordings, timed = replayed
    assert len(timed) == 10
    for name, timing in timed.items():
        found = {layer.name: layer.ms for layer in timing.layers}
        assert found == pytest.approx(dict(recordings[name].layer_ms), abs=1e-5)
        assert all(layer.precision for layer in timing.layers)
        assert share_of_time(timing, name.split("-")[2]) > 0.5

    fp16 = timed["resnet18-a100-fp16"]
    for placement, speedup in (("float-skips", 0.862 / 0.883), ("skips-pool", 0.862 / 0.5)):
        found = timed[f"resnet18-a100-int8-{placement}"].speedup_over(fp16)
        assert found == pytest.approx([speedup] * 3)
    nodes = {layer.name: layer.nodes for layer in fp16.layers}
    assert nodes["Conv_0 + Relu_1"] == ("Conv_0", "Relu_1")
    assert nodes["Reformatting CopyNode for Input Tensor 0 to Conv_0 + Relu_1"] == ()

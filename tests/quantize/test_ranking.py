import numpy as np
import onnx_ir as ir
import pandas as pd
from helpers import noise, onnx_proto
from projects import project_of, repro

from narrowgauge.quantize import sensitivity


def test_many_layers_take_few_measurements_and_the_worst_is_found(tmp_path, monkeypatch):
    """One layer reads a tensor that an unused channel makes a hundred times too wide."""
    measure, runs = sensitivity._measured, []
    monkeypatch.setattr(sensitivity, "_measured", lambda *a: runs.append(a[1]) or measure(*a))
    weights = {f"w{n}": np.linalg.qr(noise(16, 16, seed=n))[0] for n in range(70)}
    weights["w26"][:, 0] *= 100
    weights["w27"][0] = 0
    nodes = " ".join(f"[layer{n}] t{n + 1} = Gemm(t{n}, w{n})" for n in range(70))
    model = onnx_proto(f"g (float[N,16] t0) => (float[N,16] t70) {{ {nodes} }}", **weights)
    np.save(tmp_path / "x.npy", noise(32, 16))
    settings = "dataset=arrays dataset.calibration=x.npy dataset.evaluation=x.npy preprocess=plain"
    project = project_of(tmp_path, model, *settings.split(), "task=outputs")
    repro(project, "rank_layers")
    table = pd.read_csv(project / "metrics/layers.csv")
    assert len(runs) == 36
    assert table["error"].notna().all()
    assert (table["layer"][0], table["error_is_estimate"][0]) == ("layer27", False)
    assert table["error_is_estimate"].sum() == 50


def test_watched_tensors_come_in_the_order_of_the_names_and_not_of_the_graph():
    text = "g (float[N,16] x) => (float[N,4] y) { [a] t = Gemm(x, v) [b] y = Gemm(t, w) }"
    model = ir.from_proto(onnx_proto(text, v=noise(16, 8), w=noise(8, 4)))
    _, watched = sensitivity._with_float_twins(model, ["b", "a"])
    assert [names[:2] for names in watched] == [["t", "y"], ["x", "t"]]

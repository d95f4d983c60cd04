import numpy as np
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

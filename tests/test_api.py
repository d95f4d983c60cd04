import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import RESIDUAL, noise, onnx_proto, refused, residual_weights
from manual import documented
from projects import save_model

from narrowgauge import evaluate_model, quantize_model
from narrowgauge.common.files import replacing, write_text


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx_proto(RESIDUAL, **residual_weights()), "model.onnx")
    return "model.onnx"


def test_the_documented_example(model, capsys):
    images = noise(200, 3, 8, 8, seed=1) * noise(200, 3, 1, 1, seed=2)
    labels = onnxruntime.InferenceSession(model).run(None, {"x": images})[0].argmax(axis=1)
    labels[:50] = (labels[:50] + 1) % 6
    for name, array in (
        ("calibration", images[:64] + 0.01),
        ("images", images),
        ("labels", labels),
    ):
        np.save(name, array)
    exec(documented("docs/python.md", "import numpy"), names := {})
    metrics = names["metrics"]
    assert metrics["top1"] + metrics["drop"] == 75
    assert 0 < metrics["kl"] < 0.01
    assert "onnxruntime" in capsys.readouterr().out
    assert sum(node.op_type == "QuantizeLinear" for node in onnx.load("int8.onnx").graph.node) == 4


def test_a_method_and_excluded_layers(model):
    quantize_model(model, "a/b.onnx", noise(4, 3, 8, 8).astype(float), method="max", exclude=["b*"])
    assert sum(node.op_type == "QuantizeLinear" for node in onnx.load("a/b.onnx").graph.node) == 2
    with refused("quantised already"):
        quantize_model("a/b.onnx", "c.onnx", noise(4, 3, 8, 8))


def test_tuned_for_shapes_the_graph(model):
    for runtime, pairs in (("tensorrt", 4), ("tensorrt_rtx", 3)):
        quantize_model(model, "int8.onnx", noise(4, 3, 8, 8), method="max", tuned_for=runtime)
        nodes = onnx.load("int8.onnx").graph.node
        assert sum(node.op_type == "QuantizeLinear" for node in nodes) == pairs


def test_bad_arguments_are_named(model, tmp_path):
    good = noise(4, 3, 8, 8)
    for samples, options, part in (
        (noise(4, 8, 8, 3), {}, "are 4x8x8x3, and model.onnx takes ?x3x8x8"),
        (good[:0], {}, "at least one"),
        (good.astype(np.uint8), {}, "are uint8"),
        (good * np.nan, {}, "samples[0]"),
        (good, {"method": "msee"}, "Did you mean mse?"),
        (good, {"tuned_for": "rtx"}, "tensorrt, tensorrt_rtx"),
        (good, {"exclude": "body"}, "exclude"),
        (good, {"least_agreement": 101}, "least_agreement"),
    ):
        with refused(part):
            quantize_model(model, "int8.onnx", samples, **options)
    assert not (tmp_path / "int8.onnx").exists()
    with refused("one whole number"):
        evaluate_model(model, model, good, [1, 2])
    with refused("absent.onnx does not exist"):
        evaluate_model(model, "absent.onnx", good)


def test_the_float_model_is_never_written_over(tmp_path):
    save_model(tmp_path)
    (tmp_path / "link.onnx").symlink_to("model.onnx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name in ("model.onnx", "link.onnx", "weights.data"):
        with refused("the float model's own file"):
            quantize_model(tmp_path / "model.onnx", tmp_path / name, noise(8, 3, 8, 8))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_two_writers_of_one_file_share_no_temporary_one(tmp_path):
    with replacing(tmp_path / "timings") as first:
        first.write_text("first")
        write_text(tmp_path / "timings", "second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]

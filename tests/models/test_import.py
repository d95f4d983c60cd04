import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from helpers import (
    RESIDUAL,
    imported,
    noise,
    onnx_proto,
    outputs_for,
    refused,
    residual_weights,
    sha256,
)

from narrowgauge import evaluate_model, quantize_model
from narrowgauge.common.graphs import dimensions, graph_bytes
from narrowgauge.common.model_input import InputRequest, ModelInput
from narrowgauge.models import normalise as module
from narrowgauge.models.normalise import normalise
from narrowgauge.models.onnx_file import OnnxFile


def one_by_one(proto, samples):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return np.concatenate([session.run(None, {"x": sample[None]})[0] for sample in samples])


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 21])
@pytest.mark.parametrize("shape", [[1, 16], [1, -1], [-1, 16]])
def test_old_opsets_and_a_fixed_batch_become_one_dynamic_graph(opset, shape):
    text = """g (float[1,1,4,4] x) => (float[1,16] y) {
        a = Conv(x, w)  b = BatchNormalization(a, gamma, beta, mean, variance)
        c = Reshape(b, shape)  y = Softmax(c) }"""
    norm = dict(
        zip(("gamma", "beta", "mean", "variance"), np.float32([[2], [1], [3], [4]]), strict=True)
    )
    weights = {"w": noise(1, 1, 1, 1), "shape": shape, **norm}
    model, samples = imported(text, opset, **weights), noise(5, 1, 4, 4)
    onnx.checker.check_model(graph_bytes(model), full_check=True)
    assert model.opset_imports[""] == max(opset, 17)
    assert dimensions(model.graph.inputs[0]) == [None, 1, 4, 4]
    assert "BatchNormalization" not in {node.op_type for node in model.graph}
    expected = one_by_one(onnx_proto(text, opset, **weights), samples)
    np.testing.assert_allclose(outputs_for(model, samples)["y"], expected, rtol=1e-5)


def test_a_graph_tied_to_its_batch_keeps_it_and_still_takes_any_count(caplog):
    text = """g (float[4,1,2,2] x) => (float[4,4] y) { a = Flatten(x)  y = Add(a, zeros) }"""
    model, samples = imported(text, zeros=np.ones((4, 4), np.float32)), noise(6, 1, 2, 2)
    assert dimensions(model.graph.inputs[0])[0] == 4
    assert "batch of 4" in caplog.text
    assert np.array_equal(outputs_for(model, samples)["y"], samples.reshape(6, 4) + 1)


def test_a_graph_that_would_mix_samples_is_not_made_dynamic():
    text = """g (float[1,1,2,2] x) => (float[1,1,2,2] y) { m = ReduceMean(x)  y = Sub(x, m) }"""
    assert dimensions(imported(text).graph.inputs[0])[0] == 1


def test_an_import_that_changed_the_function_is_refused(monkeypatch):
    def spoil(model, **options):
        model.graph.initializers["b3"].const_value = ir.tensor(np.zeros(6, np.float32), name="b3")

    monkeypatch.setattr(module.optimizer, "optimize_ir", spoil)
    with refused("'y' differs"):
        imported(RESIDUAL, **residual_weights())


def settled(declared, **request):
    proto = onnx_proto(f"g ({declared} x) => (float y) {{ y = Cast<to=1>(x) }}")
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    model, inputs = normalise(ir.from_proto(proto), InputRequest(**request))
    target = inputs.image
    assert dimensions(model.graph.inputs[0])[1:] == list(target.shape)
    return target


def test_the_recipe_fixes_what_is_dynamic():
    assert settled("float[N,3,H,W]", height=6, width=9) == ModelInput(3, 6, 9, "chw")
    assert settled("uint8[N,H,W,3]", height=6, width=9) == ModelInput(3, 6, 9, "hwc", "uint8")


@pytest.mark.parametrize(
    ("declared", "asked", "parts"),
    [
        ("float[N,3,H,W]", {}, ["3x?x?", "preprocess.size"]),
        (
            "float[1,3,32,32]",
            {"channels": 3, "height": 224, "width": 224},
            ["3x224x224", "3x32x32"],
        ),
        (
            "float[1,32,32,3]",
            {"layout": "chw", "channels": 3},
            ["32x32x3", "preprocess.layout=hwc"],
        ),
        ("float[N,H,W,3]", {"layout": "chw", "height": 3, "width": 3}, ["preprocess.layout=hwc"]),
        ("float[N,784]", {"fills": {"x": "image"}}, ["?x784", "four dimensions"]),
        ("int64[1,3,8,8]", {"fills": {"x": "image"}}, ["int64"]),
        ("float[N,K]", {}, ["?x?", ".npz"]),
        ("float[N,3,8,8]", {"fills": {"size": 1}}, ["no input 'size'", "are: x"]),
        ("float[N,3,8,8]", {"max_size": (9, 9)}, ["fixed size 8x8"]),
        ("float[N,3,H,W]", {"height": 9, "width": 9, "max_size": (8, 8)}, ["must not decrease"]),
    ],
)
def test_an_input_that_the_recipe_cannot_feed(declared, asked, parts):
    with refused(*parts):
        settled(declared, **asked)


@pytest.mark.parametrize("operator", ["Unknown_TRT", "vendor.Relu"])
def test_plugin_operators_are_refused(operator):
    with refused("'tail'", operator, "plugin"):
        imported(f"g (float[1,1,2,2] x) => (float[1,1,2,2] y) {{ [tail] y = {operator}(x) }}")


def test_external_data_is_watched_read_and_checked(tmp_path):
    path, source = tmp_path / "m.onnx", OnnxFile(str(tmp_path / "m.onnx"))
    proto = onnx_proto(RESIDUAL, **residual_weights())
    onnx.save(proto, path, save_as_external_data=True, location="m.data", size_threshold=0)
    assert list(source.local_files()) == [path, tmp_path / "m.data"]
    model = normalise(source.load(tmp_path), InputRequest())[0]
    assert graph_bytes(model) == graph_bytes(imported(RESIDUAL, **residual_weights()))
    (tmp_path / "m.data").write_bytes(b"short")
    with refused("m.data", "cannot be read"):
        source.load(tmp_path)
    (tmp_path / "m.data").unlink()
    with refused("m.data", "not beside it"):
        source.load(tmp_path)


def test_external_data_under_dvc_is_read_but_no_file_outside_its_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path, source = folder / "m.onnx", OnnxFile(str(folder / "m.onnx"))
    proto = onnx_proto(RESIDUAL, **residual_weights())
    onnx.save(proto, path, save_as_external_data=True, location="m.data", size_threshold=0)
    (tmp_path / "cached").hardlink_to(folder / "m.data")
    model = normalise(source.load(tmp_path), InputRequest())[0]
    assert graph_bytes(model) == graph_bytes(imported(RESIDUAL, **residual_weights()))
    quantize_model(path, tmp_path / "int8.onnx", noise(4, 3, 8, 8), method="max")
    assert evaluate_model(path, tmp_path / "int8.onnx", noise(4, 3, 8, 8))["kl"] < 0.01

    (tmp_path / "again").hardlink_to(tmp_path / "cached")
    (folder / "m.data").unlink()
    (folder / "m.data").symlink_to(tmp_path / "cached")
    with refused("outside"):
        source.load(tmp_path)
    proto = onnx.load(path, load_external_data=False)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = "../cached"
    path.write_bytes(proto.SerializeToString())
    with refused("outside"):
        source.load(tmp_path)


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"PK\x03\x04" * 9])
def test_files_that_are_not_onnx(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    with refused("m.onnx", "Export it again"):
        OnnxFile(str(tmp_path / "m.onnx")).load(tmp_path)


def test_a_model_at_a_url(tmp_path, server):
    server.files["/m"] = content = onnx_proto(RESIDUAL, **residual_weights()).SerializeToString()
    source = OnnxFile(f"{server.url}/gone", sha256(content), (f"{server.url}/m",))
    source.fetch(tmp_path)
    assert source.load(tmp_path).graph.name == "residual"


def test_an_output_that_has_two_rows_at_any_batch_is_not_taken_for_a_batch(caplog):
    text = "g (float[N,2] x) => (float[N,2] y, float[2,1] z) { y = Relu(x)  z = Identity(priors) }"
    assert dimensions(imported(text, priors=noise(2, 1)).graph.inputs[0])[0] == 1
    assert "'z' is 2x1 for a batch of 1" in caplog.text


@pytest.mark.parametrize(
    ("kind", "asked", "part"),
    [
        ("int64", {"fills": {"k": 0.3}}, "whole numbers"),
        ("float", {"min_size": (8, 8)}, "takes no image"),
        ("bfloat16", {}, "FP32 or FP16"),
    ],
)
def test_what_would_be_lost_on_an_input_is_refused(kind, asked, part):
    text = (
        f"g (float[N,2] x, {kind}[N,2] k) => (float[N,2] y) {{ c = Cast<to=1>(k)  y = Add(x, c) }}"
    )
    with refused(part):
        normalise(ir.from_proto(onnx_proto(text)), InputRequest(**asked))

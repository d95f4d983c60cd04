import tracemalloc
from functools import partial
from html import unescape

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import RESIDUAL, noise, onnx_proto, refused, residual_weights
from manual import documented
from projects import save_model

from narrowgauge import evaluate_model, quantize_model, read_wts, report_model, write_wts
from narrowgauge.common.feeds import Feeds
from narrowgauge.common.files import replacing, write_text
from narrowgauge.data.given_samples import mixed_rows
from narrowgauge.targets import Task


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


def conv_and_flatten(kind, inner=None):
    """An export in this type. With `inner`, only its input and its output have it."""
    body = "a = Conv(x, w)  y = Flatten(a)"
    if inner:
        body = "h = Cast<to=10>(x)  a = Conv(h, w)  f = Flatten(a)  y = Cast<to=1>(f)"
    weights = noise(16, 16, 2, 2).astype(inner or {"float": "f4", "float16": "f2"}[kind])
    return onnx_proto(f"g ({kind}[N,16,2,2] x) => ({kind}[N,16] y) {{ {body} }}", 13, w=weights)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("form", [("float16",), ("float", "f2")])
def test_an_fp16_export_serves_in_every_place(tmp_path, form, dtype):
    half, single = conv_and_flatten(*form), conv_and_flatten("float")
    samples = noise(16, 16, 2, 2, seed=3).astype(dtype)
    assert evaluate_model(half, half, samples)["kl"] == 0
    for pair in ((half, single), (single, half)):
        assert 0 < evaluate_model(*pair, samples, task="outputs")["output_error"] < 1e-3
    quantize_model(half, int8 := tmp_path / "int8.onnx", samples)
    assert 1e-3 < evaluate_model(half, int8, samples, task="outputs")["output_error"] < 0.03
    assert onnx.load(int8).graph.input[0].type.tensor_type.elem_type == (
        half.graph.input[0].type.tensor_type.elem_type
    )


def test_an_fp16_export_is_rounded_after_each_node():
    text = "g ({0}[N,2] x) => ({0}[N,2] y) {{ a = Add(x, big)  y = Sub(a, big) }}"
    single = onnx_proto(text.format("float"), big=np.float32([4096, 4096]))
    half = onnx_proto(text.format("float16"), big=np.float16([4096, 4096]))
    # FP16's numbers are 4 apart there, so each 1 is lost.
    found = evaluate_model(single, half, np.ones((2, 2), "f4"), task="outputs")
    assert found["outputs"]["y"]["largest_error"] == 1


def test_every_form_and_order_of_the_samples_gives_one_graph(model, tmp_path):
    samples = noise(12, 3, 8, 8) * np.arange(1, 13, dtype="f4")[:, None, None, None] ** 0.5
    proto = onnx.load(model)
    before = proto.SerializeToString()

    def refilled():
        buffer = np.empty((4, 3, 8, 8), "f4")
        for start in (8, 0, 4):
            buffer[:] = samples[start : start + 4]
            yield {"x": buffer}

    graphs = set()
    for given in (samples, samples[::-1], list(samples), iter(np.split(samples, [5])), refilled()):
        quantize_model(proto, "int8.onnx", given)
        graphs.add((tmp_path / "int8.onnx").read_bytes())
    assert len(graphs) == 1
    assert proto.SerializeToString() == before
    assert evaluate_model(proto, "int8.onnx", iter(samples)) == evaluate_model(
        model, "int8.onnx", samples
    )


def test_labels_come_with_the_batches_in_any_usual_form(model, caplog):
    images = noise(12, 3, 8, 8)
    labels = onnxruntime.InferenceSession(model).run(None, {"x": images})[0].argmax(axis=1)
    labels[:3] = (labels[:3] + 1) % 6
    batches = list(zip(np.split(images, [5, 11]), np.split(labels, [5, 11]), strict=True))
    for given in (
        iter(batches),
        map(list, batches),
        zip(images, labels.tolist(), strict=True),
        (({"x": x}, y) for x, y in batches),
        ({"image": x, "label": y[:, None], "path": "a.png"} for x, y in batches),
    ):
        assert evaluate_model(model, model, given)["top1"] == 75
    assert "not scored" not in caplog.text
    assert evaluate_model(model, model, zip(images, images + 1, strict=True))["samples"] == 12
    assert "not scored" in caplog.text
    assert evaluate_model(model, model, [list(images[:2]), list(images[2:])])["samples"] == 12


def test_memory_does_not_grow_with_an_iterable(tmp_path):
    text = "g (float[N,3,64,64] x) => (float[N,16] y) { a = Conv<strides=[32,32]>(x, w)"
    proto = onnx_proto(text + " y = Flatten(a) }", w=noise(4, 3, 1, 1))

    def peak(count):
        def batches():
            return (noise(8, 3, 64, 64, seed=seed) for seed in range(count // 8))

        tracemalloc.start()
        quantize_model(proto, tmp_path / "q.onnx", batches(), method="max", ignore_cost=True)
        assert evaluate_model(proto, tmp_path / "q.onnx", batches())["samples"] == count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(8)  # which loads what is loaded once
    assert peak(640) - peak(64) < 576 * 3 * 64 * 64 * 4 / 10


def test_a_task_object_is_used(model):
    class Halved(Task):
        def distance(self, reference, found):
            return {"output_error": super().distance(reference, found)["output_error"] / 2}

    samples = noise(8, 3, 8, 8)
    quantize_model(model, "q.onnx", samples, method="max", task=Halved())
    plain, own = (evaluate_model(model, "q.onnx", samples, task=t) for t in ("outputs", Halved()))
    assert own["output_error"] == plain["output_error"] / 2 > 0
    with refused("an instance of a Task"):
        evaluate_model(model, model, samples, task=Halved)


@pytest.mark.parametrize("task", ["auto", "outputs"])
def test_the_page_is_saved_and_shown(model, tmp_path, task):
    samples = noise(400, 3, 8, 8)
    quantize_model(model, "<q>.onnx", samples[:4] / 4, method="max")
    report = report_model(model, "<q>.onnx", samples, task=task)
    assert report.metrics == evaluate_model(model, "<q>.onnx", iter(samples), task=task)
    report.save("pages/a.html")
    page = (tmp_path / "pages/a.html").read_text()
    assert all(part in page for part in ("&lt;q&gt;.onnx", "data:image/png", "samples["))
    assert "narrowgauge compare" not in page
    framed = unescape(report._repr_html_().split('srcdoc="')[1].split('"')[0])
    assert framed.endswith(page.split("<head>")[1])
    with refused("ends in .html"):
        report.save(model)
    with refused("is in FP32"):
        report_model(model, model, samples)


def test_any_stretch_of_the_mixed_rows_is_a_fair_draw():
    by_class = np.arange(400).repeat(2).astype("f4")  # each sample twice
    rows = mixed_rows(Feeds({"x": by_class}))
    assert sorted(rows) == list(range(800))
    assert len(set(by_class[rows[:400]])) == 400
    assert np.bincount(by_class[rows[:64]].astype(int) // 100, minlength=4).min() >= 8


def test_what_is_no_sample_or_no_model_is_named(model):
    good = noise(4, 3, 8, 8)
    for samples, part in (
        (iter(()), "a generator is empty"),
        ("images/", "a str"),
        (None, "a NoneType"),
        ([good, noise(4, 3, 8, 8).astype("f8")], "differ in type"),
        ([{"pixels": good}], "arrays for pixels"),
    ):
        with refused(part):
            evaluate_model(model, model, samples)
    with refused("model is a bytes", "ModelProto"):
        evaluate_model(model, b"\x08", good)
    with refused("cannot be read"):
        evaluate_model(".", model, good)
    with refused("The labels are a generator"):
        evaluate_model(model, model, good, (label for label in range(4)))
    with refused("y of 1x6", "y of 1x192"):
        other = onnx_proto("g (float[N,3,8,8] in) => (float[N,192] out) { out = Flatten(in) }")
        evaluate_model(model, other, good)
    for options, part in (
        ({"output": "z"}, "z is not an output"),
        ({"task": "detection"}, "no layout"),
    ):
        with refused(part):
            quantize_model(model, "int8.onnx", good, method="max", **options)


def test_only_our_own_graph_is_replaced_unless_forced(model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    target = tmp_path / "q.onnx"
    write = partial(quantize_model, "~/model.onnx", "~/q.onnx", noise(4, 3, 8, 8), method="max")
    target.touch()
    write()
    write()
    ours = target.read_bytes()
    edited, unsealed = onnx.load(target), onnx.load(target)
    edited.doc_string = "mine"
    del unsealed.metadata_props[:]
    changed = [each.SerializeToString() for each in (edited, unsealed)]
    for content in (b"notes", (tmp_path / model).read_bytes(), *changed):
        target.write_bytes(content)
        with refused("did not write", "force=True"):
            write()
        assert target.read_bytes() == content
    write(force=True)
    assert target.read_bytes() == ours
    for name, part in ((".", "a folder"), ("model.onnx/q.onnx", "cannot be written")):
        with refused(part):
            quantize_model(model, name, noise(4, 3, 8, 8), method="max", force=True)
    write_wts("~/a.wts", {"w": np.ones(2)})
    assert read_wts("~/a.wts")["w"].tolist() == [1, 1]
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize("declared", ["M,16", "4,16"])
@pytest.mark.parametrize("rows", ["Reshape(a, rows)", "Concat<axis=0>(first, first, first, first)"])
def test_an_output_with_several_rows_for_each_sample(tmp_path, caplog, rows, declared):
    text = f"""g (float[N,16,2,2] x) => (float[{declared}] y) {{ a = Conv(x, w)
        first = ReduceMax<axes=[2,3], keepdims=0>(a)  y = {rows} }}"""
    proto = onnx_proto(text, w=noise(16, 16, 1, 1), rows=[-1, 16])
    samples = noise(9, 16, 2, 2)
    quantize_model(proto, tmp_path / "q.onnx", samples, method="max")
    assert "keep a batch of 1. The output 'y' is 8x16 for a batch of 2" in caplog.text
    found = evaluate_model(proto, tmp_path / "q.onnx", samples, task="outputs")
    assert 0 < found["output_error"] < 0.03

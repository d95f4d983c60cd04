"""The quantiser takes its grid from a number format, and its samples by input name."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from helpers import noise, observed, onnx_proto, sample_graph

from narrowgauge.backends.session import Session
from narrowgauge.common.feeds import Feeds, image_feeds
from narrowgauge.placement.tensorrt import ForTensorRT
from narrowgauge.quantize.auto.fit import fit
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.number_formats import INT8, NUMBER_FORMATS, NumberFormat
from narrowgauge.quantize.observe import observe
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.plain import plain_scheme
from narrowgauge.quantize.plan import make_plan
from narrowgauge.quantize.qdq import insert_qdq
from narrowgauge.quantize.ranges import Max
from narrowgauge.quantize.scheme import Scheme

FIVE_BITS = NumberFormat("int5", ir.DataType.INT8, lowest=-16, highest=15)
TWO_INPUTS = """g (float[{batch},16,4,4] left, float[{batch},16,4,4] right)
    => (float[{batch},16,4,4] y) {{
    [first] a = Conv(left, u)  [second] b = Conv(right, v)  c = Sub(a, b)  d = Relu(c)
    [last] y = Conv(d, w) }}"""


def schemes(model, statistics, feeds, number_format=INT8):
    options = Int8Options(float_type="fp32")
    plan = make_plan(model, options, ForTensorRT(), statistics.tensors, number_format)
    plain = plain_scheme(plan, statistics, Max())
    return plan, plain, fit(plan, statistics, plain, feeds, range(len(feeds)), Auto())


def test_rounding_worked_out_by_hand():
    values = np.float32([-300, -127.6, -0.5, 1.5, 2.5, 127.4, 300])
    assert INT8.stored_weights(values).tolist() == [-127, -127, 0, 2, 2, 127, 127]
    INT8.saturate(values)
    assert values.tolist() == [-128, -128, 0, 2, 2, 127, 127]


def test_another_format_sets_the_grid_and_is_stored_for_each_layer(tmp_path, monkeypatch):
    monkeypatch.setitem(NUMBER_FORMATS, FIVE_BITS.name, FIVE_BITS)
    model, samples = sample_graph("residual")
    _, plain, fitted = schemes(
        model, observed(model, samples), image_feeds(model, samples), FIVE_BITS
    )
    assert plain.grids["x"].scale == pytest.approx(np.abs(samples).max() / 15)
    assert 0.4 < fitted.grids["x"].extent()[1] / samples.max() < 1.5
    for scheme in (plain, fitted):
        scheme.save(tmp_path / "scheme.npz")
        for weights in Scheme.load(tmp_path / "scheme.npz").layers.values():
            assert weights.number_format == FIVE_BITS
            assert np.abs(weights.integers).max() == 15


@pytest.mark.parametrize("batch", ["N", 3])
def test_inputs_are_fed_by_name(batch):
    weights = {name: noise(16, 16, 1, 1, seed=seed) / 4 for seed, name in enumerate("uvw")}
    proto = onnx_proto(TWO_INPUTS.format(batch=batch), **weights)
    model = ir.from_proto(proto)
    ir.passes.common.NameFixPass()(model)
    ir.passes.common.ShapeInferencePass()(model)
    feed = {"right": noise(32, 16, 4, 4) * 10, "left": noise(32, 16, 4, 4, seed=1)}
    free = onnx_proto(TWO_INPUTS.format(batch="N"), **weights).SerializeToString()
    (expected,) = onnxruntime.InferenceSession(free).run(None, feed)
    np.testing.assert_allclose(Session(model).run(feed)["y"], expected, atol=1e-4)

    statistics = observe(model, Feeds(feed), list(map(str, range(32))))
    assert statistics.tensors["right"].maximum == feed["right"].max()
    plan, *both = schemes(model, statistics, Feeds(feed))
    plain, fitted = (
        np.linalg.norm(Session(insert_qdq(plan, each)).run(feed)["y"] - expected) for each in both
    )
    assert fitted < plain < 0.03 * np.linalg.norm(expected)

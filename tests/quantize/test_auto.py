import numpy as np
import onnx
import pytest
from helpers import (
    GRAPHS,
    RESIDUAL,
    imported,
    noise,
    observed,
    outputs_for,
    quantize_arrays,
    residual_weights,
    sample_graph,
)
from hypothesis import given
from hypothesis import strategies as st

from narrowgauge.common.feeds import image_feeds
from narrowgauge.common.graphs import graph_bytes
from narrowgauge.placement import choices
from narrowgauge.placement.layers import weighted_layers
from narrowgauge.quantize.auto import fit as fitting
from narrowgauge.quantize.auto import rounding
from narrowgauge.quantize.auto.linear import Linear, outputs_at, spread_places
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.plain import plain_scheme
from narrowgauge.quantize.plan import make_plan
from narrowgauge.quantize.qdq import insert_qdq
from narrowgauge.quantize.ranges import Mse
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.simulation import simulated

SWITCHES = list(vars(Auto()))
PLACEMENTS = ["tensorrt", "tensorrt_rtx", "extra_nodes"]


def only(*switches):
    return Auto(**{name: name in switches for name in SWITCHES})


def result(model, samples):
    return outputs_for(model, samples)["y"]


def fitted(model, samples, method, placement="tensorrt"):
    """The plan and the scheme, with no falling back to `mse`."""
    statistics = observed(model, samples)
    options = Int8Options(float_type="fp32", extra_nodes=placement == "extra_nodes")
    tuned_for = "tensorrt" if options.extra_nodes else placement
    plan = make_plan(model, options, choices.PLACEMENTS[tuned_for], statistics.tensors)
    plain = plain_scheme(plan, statistics, Mse())
    if method is None:
        return plan, plain
    feeds = image_feeds(model, samples)
    return plan, fitting.fit(plan, statistics, plain, feeds, range(len(samples)), method)


def squared_error(plan, scheme, samples):
    found, expected = result(insert_qdq(plan, scheme), samples), result(plan.model, samples)
    return np.mean((found - expected) ** 2)


def other_operators(model):
    """Those that are neither a layer nor part of a pair."""
    names = (node.op_type for node in model.graph)
    return [name for name in names if name != "Conv" and "Linear" not in name]


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("name", GRAPHS)
def test_auto_beats_mse_on_new_samples_and_folding_changes_nothing(name, placement):
    model, samples = sample_graph(name, count=192)
    seen, unseen = samples[:64], samples[64:]
    plan, scheme = fitted(model, seen, Auto(), placement)
    error = squared_error(plan, scheme, unseen)
    assert error < squared_error(*fitted(model, seen, None, placement), unseen)
    folded = insert_qdq(plan, scheme)
    onnx.checker.check_model(graph_bytes(folded), full_check=True)
    # The last bit of a float may tip a rounding here and there.
    spelt_out = simulated(model, scheme, plan.readers)
    assert np.mean((result(folded, unseen) - result(spelt_out, unseen)) ** 2) < error / 10


CHAIN = """g (float[N,16,6,6] x) => (float[N,16,6,6] y) {{
    a = Conv(x, w, b)  t = {}  [second] y = Conv<group=16, pads={}>(t, v) }}"""
GAINS = np.float32([1, 0.01, 0.1, 0.5] * 4).reshape(16, 1, 1, 1)


def chain(activation="Relu(a)", pads=1):
    """The second layer's input is one-sided, and its channels differ a hundredfold."""
    first, second = noise(16, 16, 1, 1) * GAINS / 2, noise(16, 1, 3, 3) / GAINS
    bounds = {"low": np.float32(0), "high": np.float32(2)} if "Clip" in activation else {}
    text = CHAIN.format(activation, [pads] * 4).replace("16,6,6] y", "16,H,W] y")
    model = imported(text, w=first, b=GAINS.ravel(), v=second, **bounds)
    return model, noise(64, 16, 6, 6, seed=5)


@pytest.mark.parametrize(
    ("activation", "pads", "switches", "left"),
    [
        ("Relu(a)", 1, ["rescaling", "shifting"], ["Relu"]),
        ("Clip(a, low, high)", 1, ["rescaling", "shifting"], ["Relu"]),
        ("Relu(a)", 0, ["rescaling", "shifting"], []),
        ("Clip(a, low, high)", 0, ["rescaling", "shifting"], []),
        ("Relu(a)", 1, ["rescaling", "shifting", "shifting_padded"], ["Pad"]),
        ("Tanh(a)", 1, ["rescaling"], ["Tanh", "Mul"]),
    ],
)
def test_what_folding_leaves(activation, pads, switches, left):
    model, samples = chain(activation, pads)
    plan, scheme = fitted(model, samples, only(*switches))
    folded = insert_qdq(plan, scheme)
    assert other_operators(folded) == left
    assert sum(node.op_type == "QuantizeLinear" for node in folded.graph) == 2
    assert squared_error(plan, scheme, samples) < 1e-3 * result(model, samples).var()


@pytest.mark.parametrize(("first", "added"), [("Relu", []), ("HardSwish", ["Mul"])])
def test_one_rescaling_runs_through_a_whole_residual_stream(first, added):
    text = f"""g (float[N,16,6,6] x) => (float[N,16,6,6] y) {{
        a = Conv(x, w0)  s0 = {first}(a)
        b = Conv<pads=[1,1,1,1]>(s0, w1)  c = Add(b, s0)  s1 = Relu(c)
        d = Conv<pads=[1,1,1,1]>(s1, w2)  e = Add(d, s1)  s2 = Relu(e)
        y = Conv<pads=[1,1,1,1]>(s2, w3) }}"""
    reading = [noise(16, 16, 3, 3, seed=seed) / 12 / GAINS[:, 0] for seed in (1, 2, 3)]
    weights = {"w1": reading[0] * GAINS, "w2": reading[1] * GAINS, "w3": reading[2]}
    model = imported(text, w0=noise(16, 16, 1, 1) * GAINS / 4, **weights)
    samples = noise(64, 16, 6, 6, seed=5)
    plan, scheme = fitted(model, samples, only("rescaling"))
    assert other_operators(insert_qdq(plan, scheme)) == [first, *added, *["Add", "Relu"] * 2]
    without = squared_error(*fitted(model, samples, only()), samples)
    assert squared_error(plan, scheme, samples) < without / 30


def test_a_tensor_that_needs_no_mul_or_sub_gets_none():
    model = imported(
        "g (float[N,4,6,6] x) => (float[N,4,6,6] y) { y = Conv(x, w) }", w=noise(4, 4, 1, 1)
    )
    samples = np.random.default_rng(0).uniform(-1, 1, (64, 4, 6, 6))
    grid = fitted(model, samples, Auto(), "extra_nodes")[1].grids["x"]
    assert grid.factors is grid.offsets is None


def test_with_extra_nodes_an_images_own_256_values_are_kept_exactly():
    model = imported(
        "g (float[N,3,8,8] x) => (float[N,4,8,8] y) { y = Conv(x, w) }", w=noise(4, 3, 1, 1)
    )
    bytes_ = np.random.default_rng(0).integers(0, 256, (64, 3, 8, 8))
    mean, std = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 3, 1, 1))
    samples = ((bytes_ / 255 - mean) / std).astype(np.float32)
    grid = fitted(model, samples, Auto(), "extra_nodes")[1].grids["x"]
    assert np.array_equal(grid.levels(samples), bytes_ - 128)
    assert other_operators(insert_qdq(*fitted(model, samples, Auto()))) == []


def test_rescaling_and_shifting_each_lower_the_error():
    model, samples = chain(pads=0)
    errors = [
        squared_error(*fitted(model, samples, only(*switches)), samples)
        for switches in ([], ["rescaling"], ["shifting"])
    ]
    assert errors[1] < errors[0] / 10
    assert errors[2] < errors[0] / 2


def test_bias_correction_removes_a_layers_mean_error():
    text = "g (float[N,4,6,6] x) => (float[N,4,6,6] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    model, samples = imported(text, w=noise(4, 4, 3, 3)), noise(32, 4, 6, 6, seed=1) + 3

    def mean_error(*switches):
        error = result(insert_qdq(*fitted(model, samples, only(*switches))), samples)
        return np.abs((error - result(model, samples)).mean(axis=(0, 2, 3))).max()

    assert mean_error("bias_correction") < 1e-4 < 0.01 < mean_error()


def test_reconstruction_makes_up_for_the_layers_before(monkeypatch):
    text = """g (float[N,16,6,6] x) => (float[N,16,6,6] y) {
        [first] a = Conv(x, w)  [second] y = Conv(a, v) }"""
    model = imported(text, w=noise(16, 16, 1, 1) / 4, v=noise(16, 16, 1, 1, seed=1) / 4)
    samples, fit_weights = noise(128, 16, 6, 6, seed=2), fitting.fit_weights

    def spoilt(linear, *arguments, **options):
        weights = fit_weights(linear, *arguments, **options)
        if linear.layer.name == "first":
            weights.scales[:] *= 0.8
            weights.correction[:] += 0.2
        return weights

    monkeypatch.setattr(fitting, "fit_weights", spoilt)
    without, with_it = (
        squared_error(*fitted(model, samples[:64], only(switch)), samples[64:])
        for switch in ("bias_correction", "reconstruction")
    )
    assert with_it < without / 10


def test_a_pooled_tensor_leaves_room_for_channels_that_were_quiet():
    text = """g (float[N,64,2,2] x) => (float[N,16] y) {
        a = Conv(x, w)  r = Relu(a)  p = GlobalAveragePool(r)  f = Flatten(p)  y = MatMul(f, v) }"""
    model = imported(text, w=np.eye(64, dtype="f4")[:, :, None, None], v=noise(64, 16))
    # Like a classifier's features, each channel is large for one image in forty.
    is_awake = np.random.default_rng(0).random((288, 64, 1, 1)) < 1 / 40
    samples = (np.abs(noise(288, 64, 2, 2)) / 20 + is_awake).astype(np.float32)
    plan, scheme = fitted(model, samples[:32], Auto())
    assert squared_error(plan, scheme, samples[32:]) < 0.01 * result(model, samples).var()


def slow_gptq(weights, covariance, scales):
    """The published algorithm: strongest column first, through the inverse of what is left."""
    weights, left = (
        weights.astype(float),
        list(np.argsort(np.diag(covariance), kind="stable")[::-1]),
    )
    integers = np.zeros(weights.shape)
    while left:
        inverse = np.linalg.inv(covariance[np.ix_(left, left)])
        integers[:, left[0]] = np.clip(np.rint(weights[:, left[0]] / scales), -127, 127)
        error = weights[:, left[0]] - integers[:, left[0]] * scales
        weights[:, left] -= np.outer(error / inverse[0, 0], inverse[0])
        left.pop(0)
    return integers


@pytest.mark.parametrize("columns", [40, 150])
def test_rounding_matches_the_published_algorithm_and_beats_the_nearest(columns):
    matrix = noise(1, 12, columns)
    patches = noise(1, 900, 10, seed=1) @ noise(10, columns, seed=2) + noise(
        1, 900, columns, seed=3
    )
    integers, scales = rounding.compensated(matrix, patches, taps=1, number_format=INT8)
    covariance = patches[0].T.astype(float) @ patches[0]
    covariance += 0.01 * np.diag(covariance).mean() * np.eye(columns)
    assert np.mean(integers[0] == slow_gptq(matrix[0], covariance, scales[0, :, 0])) > 0.97

    def loss(integers, scales):
        return np.square((matrix - integers * scales)[0] @ patches[0].T).sum()

    assert loss(integers, scales) < loss(*rounding.nearest(matrix, INT8)) / 2


@pytest.mark.parametrize("columns", [9, 2500])
def test_rounding_leaves_weights_that_are_on_the_grid(columns):
    exact = np.random.default_rng(0).integers(-127, 128, (2, 3, columns)).astype(np.float32)
    exact[:, :, 0] = 127
    integers, scales = rounding.compensated(
        exact / 4, noise(2, 50, columns), taps=1, number_format=INT8
    )
    assert np.array_equal(integers * scales, exact / 4)


@given(
    kernel=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    stride=st.integers(1, 2),
    dilation=st.integers(1, 2),
    groups=st.sampled_from([1, 2, 4]),
    padding=st.sampled_from(
        ["pads=[1,0,2,1]", 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"', 'auto_pad="VALID"']
    ),
)
def test_patches_times_the_matrix_are_the_convolution(kernel, stride, dilation, groups, padding):
    dilation = 1 if "SAME" in padding else dilation  # ONNX Runtime does not take both
    attributes = f"group={groups}, strides=[{stride},1], dilations=[1,{dilation}], {padding}"
    text = f"g (float[N,4,6,7] x) => (float[N,8,H,W] y) {{ y = Conv<{attributes}>(x, w) }}"
    model, samples = imported(text, w=noise(8, 4 // groups, *kernel)), noise(2, 4, 6, 7)
    linear, expected = Linear(*weighted_layers(model.graph)), result(model, samples)
    found = linear.patches([samples[:1], samples[1:]], 20) @ linear.matrix.transpose(0, 2, 1)
    wanted = [outputs_at(expected[n : n + 1], linear.layer, n, 20) for n in (0, 1)]
    np.testing.assert_allclose(found, linear.by_group(np.stack(wanted, axis=1)), atol=1e-4)


@given(total=st.integers(1, 500), sample=st.integers(0, 99), count=st.integers(1, 600))
def test_places_are_never_repeated_and_more_only_adds_to_them(total, sample, count):
    every = spread_places(total, sample, total)
    assert sorted(every) == list(range(total))
    assert np.array_equal(spread_places(total, sample, count), every[:count])


def test_auto_is_checked_on_samples_that_it_did_not_fit_and_is_never_the_worse(monkeypatch):
    model, samples = imported(RESIDUAL, **residual_weights()), noise(40, 3, 8, 8)
    statistics, rows_fitted, fit = observed(model, samples), [], fitting.fit

    def spoilt(plan, statistics, plain, samples, rows, method):
        rows_fitted.extend(rows)
        scheme = fit(plan, statistics, plain, samples, rows, method)
        scheme.layers["head"].correction[0] += 5
        return scheme

    first, second = (quantize_arrays(model, statistics, samples, Auto()) for _ in range(2))
    assert graph_bytes(first.model) == graph_bytes(second.model)
    assert not first.scheme.warnings
    monkeypatch.setattr(fitting, "fit", spoilt)
    fallen_back = quantize_arrays(model, statistics, samples, Auto())
    assert rows_fitted == list(range(30))
    assert "10 samples that the fit had not seen" in fallen_back.scheme.warnings[0]
    assert graph_bytes(fallen_back.model) == graph_bytes(
        quantize_arrays(model, statistics, [], Mse()).model
    )
    assert (
        "at least 8" in quantize_arrays(model, statistics, samples[:7], Auto()).scheme.warnings[0]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dead", [slice(0, 3), slice(None)])
def test_dead_channels_and_tensors_give_no_bad_scale(dead):
    weights = residual_weights()
    weights["w1"][dead], weights["b1"][dead] = 0, -1
    model, samples = imported(RESIDUAL, **weights), noise(16, 3, 8, 8)
    plan, scheme = fitted(model, samples, Auto())
    scales = [grid.scale for grid in scheme.grids.values()]
    scales += [scale for layer in scheme.layers.values() for scale in layer.scales]
    assert all(np.finfo(np.float32).tiny < scale < np.inf for scale in scales)
    assert squared_error(plan, scheme, samples) < 1e-3


def test_a_fixed_batch_and_a_byte_input():
    text = """g (uint8[4,3,4,4] x) => (float[4,5] y) {
        f = Cast<to=1>(x)  c = Conv(f, w)  g = Flatten(c)  h = Add(g, ones)  y = MatMul(h, v) }"""
    model = imported(text, w=noise(2, 3, 1, 1) / 99, v=noise(32, 5), ones=np.ones((4, 32), "f4"))
    samples = np.random.default_rng(0).integers(0, 256, (41, 3, 4, 4)).astype(np.float32)
    auto, mse = (squared_error(*fitted(model, samples, each), samples) for each in (Auto(), None))
    assert auto < mse


def test_a_scheme_survives_storage(tmp_path):
    model, samples = chain()
    plan, scheme = fitted(model, samples, Auto())
    scheme.save(tmp_path / "scheme.npz")
    loaded = Scheme.load(tmp_path / "scheme.npz")
    assert graph_bytes(insert_qdq(plan, loaded)) == graph_bytes(insert_qdq(plan, scheme))


@pytest.mark.parametrize("name", GRAPHS)
def test_any_one_layer_can_be_taken_out_of_a_fitted_scheme(name):
    """As a budget does. The factors that ran through that layer must still add up."""
    model, samples = sample_graph(name, count=64)
    plan, scheme = fitted(model, samples, Auto())
    error = squared_error(plan, scheme, samples)
    for layer in scheme.layers:
        rest = scheme.layers.keys() - {layer}
        assert squared_error(plan.without([layer]), scheme.only(rest), samples) < 2 * error


@pytest.mark.parametrize(("peak", "expected"), [(1, ["a", "b", "c"]), (6, ["a"])])
def test_a_head_with_rare_peaks_is_not_fitted_to_the_background(peak, expected):
    text = """g (float[N,16,16,16] x) => (float[N,16,16,16] y) {
        [a] p = Conv(x, w0, bias)  [b] q = Conv(p, w1, bias)  [c] y = Conv(q, w2, bias) }"""
    weights = {f"w{n}": noise(16, 16, 1, 1, seed=n) / 4 for n in range(3)}
    model = imported(text, bias=np.zeros(16, "f4") + 0.1, **weights)
    samples = noise(16, 16, 16, 16)
    samples[:, :, 3, 3] *= peak
    statistics = observed(model, samples)
    plan = make_plan(model, Int8Options(), choices.PLACEMENTS["tensorrt"], statistics.tensors)
    plain = plain_scheme(plan, statistics, Mse())
    scheme = fitting.fit(plan, statistics, plain, image_feeds(model, samples), range(16), Auto())
    layers = scheme.layers.items()
    assert [name for name, each in layers if "reconstruction" in each.techniques] == expected

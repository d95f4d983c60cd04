import numpy as np
import onnx
import pytest
from helpers import GRAPHS, RESIDUAL, imported, noise, observed, residual_weights, sample_graph
from hypothesis import given
from hypothesis import strategies as st

from narrowgauge.backends.session import Session
from narrowgauge.graphs import Editor, graph_bytes
from narrowgauge.placement.layers import by_input, weighted_layers
from narrowgauge.quantize.auto import fit as fitting
from narrowgauge.quantize.auto import rounding
from narrowgauge.quantize.auto.linear import Linear
from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.folding import fold_into_layers
from narrowgauge.quantize.int8 import quantise
from narrowgauge.quantize.qdq import insert_qdq
from narrowgauge.quantize.ranges import Mse
from narrowgauge.quantize.scheme import Grid, Scheme

SWITCHES = list(vars(Auto()))


def only(*switches):
    return Auto(**{name: name in switches for name in SWITCHES})


def result(model, samples):
    return Session(model).run(samples)["y"]


def fitted(model, samples, method):
    layers = weighted_layers(model.graph)
    plain = quantise(model, observed(model, samples), samples, Mse()).scheme
    return fitting.fit(model, layers, plain, samples, range(len(samples)), method)


def squared_error(model, scheme, samples):
    return np.mean((result(insert_qdq(model, scheme), samples) - result(model, samples)) ** 2)


def operators(model):
    return [node.op_type for node in model.graph]


def without_rounding(model):
    """The graph with each activation's Q/DQ pair taken out."""
    editor = Editor(model)
    for node in [node for node in model.graph if node.op_type == "QuantizeLinear"]:
        (dequantise,) = node.successors()
        dequantise.outputs[0].replace_all_uses_with(node.inputs[0])
    editor.finish()
    return model


@pytest.mark.parametrize("name", [name for name in GRAPHS if name != "transposed"])
@pytest.mark.parametrize(("rescale", "shift"), [(True, False), (False, True), (True, True)])
def test_rescaling_and_shifting_leave_the_float_function_unchanged(
    name, rescale, shift, monkeypatch
):
    model, samples = sample_graph(name)
    scheme, unrounded = Scheme(), {}
    for tensor, layers in by_input(weighted_layers(model.graph)).items():
        linears = list(map(Linear, layers))
        shape = (linears[0].channels, *(1,) * layers[0].spatial_rank)
        factors, offsets = 1 + np.abs(noise(*shape)), noise(*shape, seed=1)
        scheme.grids[tensor] = grid = Grid(
            0.1, factors if rescale else None, offsets if shift else None
        )
        for linear in linears:
            # Scales of 1 and a matrix that is not rounded stand in for the int8 weights.
            monkeypatch.setattr(
                rounding, "nearest", lambda matrix: (matrix, np.ones((*matrix.shape[:2], 1), "f4"))
            )
            weights = fitting.TensorFit(tensor, [], grid, only(), linear).weights(linear)
            scheme.layers[linear.layer.name] = weights
            unrounded[linear.layer.name] = weights.integers
    rewritten = insert_qdq(model, scheme)
    for layer in unrounded:
        node = rewritten.graph.node(layer)
        node.replace_input_with(1, node.inputs[1].producer().inputs[0])
    found = result(without_rounding(rewritten), samples)
    np.testing.assert_allclose(found, result(model, samples), atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("name", GRAPHS)
def test_auto_beats_mse_on_new_samples_and_folding_changes_nothing(name):
    model, samples = sample_graph(name, count=192)
    seen, unseen = samples[:64], samples[64:]
    scheme = fitted(model, seen, Auto())
    plain = quantise(model, observed(model, seen), seen, Mse()).scheme
    assert squared_error(model, scheme, unseen) < squared_error(model, plain, unseen)
    folded = insert_qdq(model, scheme)
    before = result(folded, unseen)
    fold_into_layers(folded, model)
    onnx.checker.check_model(graph_bytes(folded), full_check=True)
    # The last bit of a float may tip a rounding here and there.
    assert np.mean(np.abs(result(folded, unseen) - before) > 1e-4) < 0.05


CHAIN = """g (float[N,4,6,6] x) => (float[N,4,6,6] y) {{
    a = Conv(x, w, b)  t = {}  [second] y = Conv<group=4, pads=[1,1,1,1]>(t, v) }}"""


def chain(activation="Relu(a)"):
    """The second layer's input is one-sided, and its channels differ a hundredfold."""
    gains = np.float32([1, 0.01, 0.1, 0.5]).reshape(4, 1, 1, 1)
    weights = {"w": noise(4, 4, 1, 1) * gains, "b": gains.ravel(), "v": noise(4, 1, 3, 3) / gains}
    bounds = {"low": np.float32(0), "high": np.float32(2)} if "Clip" in activation else {}
    return imported(CHAIN.format(activation), **weights, **bounds), noise(64, 4, 6, 6, seed=5)


@pytest.mark.parametrize(
    ("activation", "switches", "left"),
    [
        ("Relu(a)", ["rescaling"], ["Relu"]),
        ("Relu(a)", ["rescaling", "shifting", "shifting_padded"], ["Pad"]),
        ("Clip(a, low, high)", ["rescaling", "shifting", "shifting_padded"], ["Pad"]),
        ("Relu(a)", ["shifting"], ["Relu"]),
        ("Tanh(a)", ["rescaling"], ["Tanh", "Mul"]),
    ],
)
def test_what_folding_leaves(activation, switches, left):
    model, samples = chain(activation)
    scheme = fitted(model, samples, only(*switches))
    folded = insert_qdq(model, scheme)
    before = result(folded, samples)
    fold_into_layers(folded, model)
    between = operators(folded)[operators(folded).index("Conv") :]
    assert [name for name in between if name != "Conv" and "Linear" not in name] == left
    assert np.mean(np.abs(result(folded, samples) - before) > 1e-3) < 0.01


def test_a_tensor_that_needs_no_mul_or_sub_gets_none():
    model = imported(
        "g (float[N,4,6,6] x) => (float[N,4,6,6] y) { y = Conv(x, w) }", w=noise(4, 4, 1, 1)
    )
    grid = fitted(model, np.random.default_rng(0).uniform(-1, 1, (64, 4, 6, 6)), Auto()).grids["x"]
    assert grid.factors is grid.offsets is None


def test_an_images_own_256_values_are_kept_exactly():
    model = imported(
        "g (float[N,3,8,8] x) => (float[N,4,8,8] y) { y = Conv(x, w) }", w=noise(4, 3, 1, 1)
    )
    bytes_ = np.random.default_rng(0).integers(0, 256, (64, 3, 8, 8))
    mean, std = np.reshape([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], (2, 3, 1, 1))
    samples = ((bytes_ / 255 - mean) / std).astype(np.float32)
    assert np.array_equal(fitted(model, samples, Auto()).grids["x"].levels(samples), bytes_ - 128)


def test_rescaling_and_shifting_each_lower_the_error():
    model, samples = chain()
    errors = [
        squared_error(model, fitted(model, samples, only(*switches)), samples)
        for switches in ([], ["rescaling"], ["shifting", "shifting_padded"])
    ]
    assert errors[1] < errors[0] / 10
    assert errors[2] < errors[0] / 2


def test_bias_correction_removes_a_layers_mean_error():
    text = "g (float[N,4,6,6] x) => (float[N,4,6,6] y) { y = Conv<pads=[1,1,1,1]>(x, w) }"
    model, samples = imported(text, w=noise(4, 4, 3, 3)), noise(32, 4, 6, 6, seed=1) + 3

    def mean_error(*switches):
        error = result(insert_qdq(model, fitted(model, samples, only(*switches))), samples)
        return np.abs((error - result(model, samples)).mean(axis=(0, 2, 3))).max()

    assert mean_error("bias_correction") < 1e-4 < 0.01 < mean_error()
    assert mean_error(*SWITCHES) < 1e-4


def test_a_correction_does_not_make_up_for_earlier_layers():
    model, samples = chain()
    scheme = fitted(model, samples, only("bias_correction"))
    first = next(iter(scheme.layers))
    scheme.layers[first].correction[:] += 1
    plain = Scheme(scheme.grids, scheme.layers)
    layers = weighted_layers(model.graph)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "is_regular", lambda layer: layer.name != first)
        after = fitting.fit(model, layers, plain, samples, range(64), only("bias_correction"))
    # The first layer's error of 1 reaches the output as over 100.
    assert np.abs(after.layers["second"].correction).max() < 5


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
    integers, scales = rounding.compensated(matrix, patches, taps=1)
    covariance = patches[0].T.astype(float) @ patches[0]
    covariance += 0.01 * np.diag(covariance).mean() * np.eye(columns)
    assert np.mean(integers[0] == slow_gptq(matrix[0], covariance, scales[0, :, 0])) > 0.97

    def loss(integers, scales):
        return np.square((matrix - integers * scales)[0] @ patches[0].T).sum()

    assert loss(integers, scales) < loss(*rounding.nearest(matrix)) / 2


@pytest.mark.parametrize("columns", [9, 2500])
def test_rounding_leaves_weights_that_are_on_the_grid(columns):
    exact = np.random.default_rng(0).integers(-127, 128, (2, 3, columns)).astype(np.float32)
    exact[:, :, 0] = 127
    integers, scales = rounding.compensated(exact / 4, noise(2, 50, columns), taps=1)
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
    patches = linear.patches(samples, 10**6, np.random.default_rng(0))
    found = np.einsum("goc,pgc->pgo", linear.matrix, patches.reshape(len(patches), groups, -1))
    np.testing.assert_allclose(found.ravel(), expected.transpose(0, 2, 3, 1).ravel(), atol=1e-4)
    mean = linear.matrix @ linear.mean_patch(samples.mean(axis=0))
    np.testing.assert_allclose(mean.ravel(), expected.mean(axis=(0, 2, 3)), atol=1e-4)


def test_auto_is_checked_on_samples_that_it_did_not_fit_and_is_never_the_worse(monkeypatch):
    model, samples = imported(RESIDUAL, **residual_weights()), noise(40, 3, 8, 8)
    statistics, rows_fitted, fit = observed(model, samples), [], fitting.fit

    def spoilt(model, layers, plain, samples, rows, method):
        rows_fitted.extend(rows)
        scheme = fit(model, layers, plain, samples, rows, method)
        scheme.layers["head"].correction[0] += 5
        return scheme

    first, second = (quantise(model, statistics, samples, Auto()) for _ in range(2))
    assert graph_bytes(first.model) == graph_bytes(second.model)
    assert not first.scheme.warnings
    monkeypatch.setattr(fitting, "fit", spoilt)
    fallen_back = quantise(model, statistics, samples, Auto())
    assert rows_fitted == list(range(30))
    assert "10 samples that the fit had not seen" in fallen_back.scheme.warnings[0]
    assert graph_bytes(fallen_back.model) == graph_bytes(
        quantise(model, statistics, [], Mse()).model
    )
    assert "at least 8" in quantise(model, statistics, samples[:7], Auto()).scheme.warnings[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dead", [slice(0, 3), slice(None)])
def test_dead_channels_and_tensors_give_no_bad_scale(dead):
    weights = residual_weights()
    weights["w1"][dead], weights["b1"][dead] = 0, -1
    model, samples = imported(RESIDUAL, **weights), noise(16, 3, 8, 8)
    scheme = fitted(model, samples, Auto())
    scales = [grid.scale for grid in scheme.grids.values()]
    scales += [scale for layer in scheme.layers.values() for scale in layer.scales]
    assert all(np.finfo(np.float32).tiny < scale < np.inf for scale in scales)
    assert squared_error(model, scheme, samples) < 1e-3


def test_a_fixed_batch_and_a_byte_input():
    text = """g (uint8[4,3,4,4] x) => (float[4,5] y) {
        f = Cast<to=1>(x)  c = Conv(f, w)  g = Flatten(c)  h = Add(g, ones)  y = MatMul(h, v) }"""
    model = imported(text, w=noise(2, 3, 1, 1) / 99, v=noise(32, 5), ones=np.ones((4, 32), "f4"))
    samples = np.random.default_rng(0).integers(0, 256, (41, 3, 4, 4)).astype(np.float32)
    assert not quantise(model, observed(model, samples), samples, Auto()).scheme.warnings


def test_a_scheme_survives_storage(tmp_path):
    model, samples = chain()
    scheme = fitted(model, samples, Auto())
    scheme.save(tmp_path / "scheme.npz")
    loaded = Scheme.load(tmp_path / "scheme.npz")
    assert graph_bytes(insert_qdq(model, loaded)) == graph_bytes(insert_qdq(model, scheme))
    alone = (insert_qdq(model, each.only(["second"])) for each in (loaded, scheme))
    assert len(set(map(graph_bytes, alone))) == 1

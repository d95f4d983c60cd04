import numpy as np
import pytest
from helpers import RESIDUAL, imported, noise, observed, quantize_arrays, refused, residual_weights
from hypothesis import given
from hypothesis import strategies as st

from narrowgauge.common.array_files import save_arrays
from narrowgauge.common.stored_format import StoredFormat
from narrowgauge.quantize.observe import Observer
from narrowgauge.quantize.ranges import Entropy, Max, Mse, Percentile, least_divergent_length
from narrowgauge.quantize.statistics import Statistics


def statistics_of(values):
    observer = Observer()
    observer.add(np.asarray(values, np.float32))
    return observer.result()


def heavy_tailed(seed, count=50_000):
    return np.random.default_rng(seed).standard_t(4, count).astype(np.float32)


def squared_error(values, threshold):
    step = threshold / 127
    return np.mean((values - np.clip(np.rint(values / step), -127, 127) * step) ** 2)


def slow_entropy(histogram, levels):
    """The published algorithm, one candidate at a time."""
    best = (np.inf, 0)
    for length in range(levels, len(histogram) + 1):
        p = histogram[:length].astype(float)
        p[-1] += histogram[length:].sum()
        level_of = np.arange(length) * levels // length
        q = np.zeros(length)
        for level in range(levels):
            occupied = (level_of == level) & (p > 0)
            q[occupied] = histogram[:length][level_of == level].sum() / max(occupied.sum(), 1)
        if (q[p > 0] > 0).all() and histogram[length:].sum() <= 0.1 * histogram.sum():
            p, q = p[p > 0] / p.sum(), q[p > 0] / q.sum()
            best = min(best, (round(float(np.sum(p * np.log(p / q))), 12), -length))
    return -best[1]


@given(st.lists(st.floats(width=32), max_size=40))
def test_numpy_and_the_compiled_loop_count_alike(values):
    values, plain, compiled = np.float32(values), Observer(), Observer()
    peak = np.abs(values[np.isfinite(values)]).max(initial=0)
    np.testing.assert_equal([plain.add(values), compiled.add(values, compiled=True)], [peak] * 2)
    np.testing.assert_equal(vars(plain.result()), vars(compiled.result()))
    assert plain.result().counts.sum() == np.isfinite(values).sum()


@given(seed=st.integers(0, 10**6), count=st.integers(300, 3000))
def test_the_entropy_search_matches_the_slow_algorithm(seed, count):
    histogram = np.histogram(np.abs(heavy_tailed(seed, count)), 64)[0]
    assert least_divergent_length(histogram.astype(float), 8) == slow_entropy(histogram, 8)


def test_entropy_from_our_bins_matches_entropy_from_the_values():
    values = np.random.default_rng(0).laplace(size=2_000_000).astype(np.float32)
    peak = np.abs(values).max()
    expected = slow_entropy(np.histogram(np.abs(values), 2048, (0, peak))[0], 128) * peak / 2048
    assert Entropy().threshold(statistics_of(values)) == pytest.approx(expected, rel=0.03)


def test_one_outlier_moves_max_alone():
    tensor = statistics_of([*noise(100_000), -50])
    assert Max().threshold(tensor) == 50
    assert 3 < Entropy().threshold(tensor) < 7
    assert 3 < Percentile().threshold(tensor) < 5


def test_a_relus_zeros_do_not_move_entropy():
    values = np.abs(noise(100_000))
    with_zeros = statistics_of(np.r_[values, np.zeros(900_000)])
    assert Entropy().threshold(with_zeros) == Entropy().threshold(statistics_of(values))


@given(seed=st.integers(0, 99), percentile=st.floats(50, 100), exponent=st.integers(-12, 12))
def test_percentile_matches_numpy_at_any_magnitude(seed, percentile, exponent):
    values = heavy_tailed(seed, 5000) * np.float32(10.0**exponent)
    expected = np.percentile(np.abs(values), percentile, method="inverted_cdf")
    found = Percentile(percentile).threshold(statistics_of(values))
    assert found == pytest.approx(expected, rel=0.003, abs=0)


@pytest.mark.parametrize("seed", range(3))
def test_mse_is_as_good_as_a_search_on_the_values(seed):
    values = np.random.default_rng(seed).laplace(size=200_000).astype(np.float32)
    peak = np.abs(values).max()
    best = min(squared_error(values, each) for each in np.linspace(0.3, 1, 141) * peak)
    assert best < 0.98 * squared_error(values, peak)
    assert squared_error(values, Mse().threshold(statistics_of(values))) <= 1.01 * best


@pytest.mark.parametrize("method", [Max(), Percentile(), Mse(), Entropy()])
@pytest.mark.parametrize("values", [[3.0], [0.0] * 99_999 + [3.0], [1.0, -3.0] * 50])
def test_a_tensor_of_few_values_is_not_clipped(method, values):
    assert method.threshold(statistics_of(values)) == pytest.approx(3, rel=0.02)


def test_statistics_count_each_sample_once_in_any_order_and_survive_storage(tmp_path):
    model, samples = imported(RESIDUAL, **residual_weights()), noise(10, 3, 8, 8)
    samples[9, 0, 0, 0] = -77
    observed(model, samples).save(tmp_path / "a.npz")
    stored, backwards = Statistics.load(tmp_path / "a.npz"), observed(model, samples[::-1])
    for name, tensor in stored.tensors.items():
        other = backwards.tensors[name]
        np.testing.assert_equal(
            vars(tensor), vars(other) | {"sample_peaks": other.sample_peaks[::-1]}
        )
    x = stored.tensors["x"]
    assert (x.minimum, x.maximum, x.counts.sum()) == (-77, samples.max(), samples.size)


def test_statistics_of_a_later_version_or_cut_short_are_refused(tmp_path):
    save_arrays(tmp_path / "s.npz", StoredFormat([print] * 98), {}, {})
    with refused("format version 99", "Upgrade"):
        Statistics.load(tmp_path / "s.npz")
    (tmp_path / "s.npz").write_bytes((tmp_path / "s.npz").read_bytes()[:50])
    with refused("damaged"):
        Statistics.load(tmp_path / "s.npz")


@pytest.mark.parametrize(("operator", "value"), [("Exp", 100), ("Log", -1)])
def test_a_layer_that_reads_what_is_not_finite_names_the_tensor_and_the_sample(operator, value):
    text = f"g (float[N,1,1,1] x) => (float[N,1,1,1] y) {{ t = {operator}(x) [c] y = Conv(t, w) }}"
    model = imported(text, w=np.ones((1, 1, 1, 1), "f4"))
    samples = np.float32([1, value]).reshape(2, 1, 1, 1)
    with refused("'c' reads 't'", "sample1"):
        quantize_arrays(model, observed(model, samples), samples, Max())

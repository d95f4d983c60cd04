import numpy as np
import pytest
from helpers import observed, outputs_for, quantize_arrays, sample_graph

from narrowgauge.quantize.auto.method import Auto
from narrowgauge.quantize.ranges import Entropy, Max, Mse, Percentile
from narrowgauge.quantize.unusual import sample_weights


def with_outliers():
    """Calibration samples of which one in twenty is twenty times the others, and usual ones."""
    model, samples = sample_graph("residual", count=112)
    spoilt = samples[:80].copy()
    spoilt[3::20] *= 20
    return model, samples[:80], spoilt, samples[80:]


def quantized(model, samples, method):
    return quantize_arrays(model, observed(model, samples), samples, method)


def test_weights_worked_out_by_hand():
    peaks = np.float32([1] * 12 + [0, 3, 6, 30])
    assert sample_weights(peaks)[-5:] == pytest.approx([1, 1, 1, 1 / 256, 1e-8])


@pytest.mark.parametrize("method", [Auto(), Mse(), Entropy(), Percentile()])
def test_a_few_huge_samples_cost_the_others_little(method):
    model, clean, spoilt, unseen = with_outliers()
    expected = outputs_for(model, unseen)["y"]
    with_clean, with_spoilt = (
        np.linalg.norm(outputs_for(quantized(model, each, method).model, unseen)["y"] - expected)
        for each in (clean, spoilt)
    )
    assert with_spoilt < 1.5 * with_clean


@pytest.mark.parametrize(
    ("method", "advice"), [(Auto(), "weighed down"), (Max(), "Use calibration=auto or mse")]
)
def test_they_are_named_with_advice_that_suits_the_method(method, advice):
    model, clean, spoilt, _ = with_outliers()
    (warning,) = quantized(model, spoilt, method).scheme.warnings
    assert [row for row in range(80) if f"sample{row} (" in warning] == [3, 23, 43, 63]
    assert advice in warning
    assert not quantized(model, clean, method).scheme.warnings

"""A residual stream whose first tensor is far more sensitive than the weights suggest."""

import numpy as np
from helpers import imported, noise, observed, quantize_arrays

from narrowgauge.quantize.auto import fit
from narrowgauge.quantize.auto.method import Auto

STREAM = """g (float[N,16,8,8] x) => (float[N,16,8,8] y) {
    a = Conv(x, stem)  d = Conv(a, differences)  b = Add(a, d)
    e = Conv(b, small)  c = Add(b, e)  f = Conv(c, small)  g = Add(c, f)  y = Conv(g, same) }"""


def stream(likeness):
    """The first block amplifies the differences of channels that are this much alike."""
    same = np.eye(16)
    swapped = same[np.arange(16) ^ 1]
    weights = {
        "stem": same + likeness * swapped,
        "differences": (same - swapped) / (1 - likeness) / 2,
        "small": noise(16, 16) / 40,
        "same": same,
    }
    model = imported(
        STREAM, **{name: np.float32(w[..., None, None]) for name, w in weights.items()}
    )
    return model, noise(48, 16, 8, 8, seed=1)


def raised_by(monkeypatch, model, samples):
    corrected = fit.corrected
    factors = {}

    def watched(estimated, *arguments):
        found = corrected(estimated, *arguments)
        factors.update({n: (found.tensors[n] / estimated.tensors[n]).mean() for n in "abcg"})
        return found

    monkeypatch.setattr(fit, "corrected", watched)
    quantize_arrays(model, observed(model, samples), samples, Auto())
    return factors


def test_only_the_tensor_whose_noise_is_amplified_counts_for_more(monkeypatch):
    factors = raised_by(monkeypatch, *stream(likeness=0.9))
    # The block multiplies the power of a's noise by about 60, and the estimate sees little of that.
    assert factors.pop("a") > 10
    assert all(1 <= each < 3 for each in factors.values())


def test_without_amplification_the_estimate_stands(monkeypatch):
    factors = raised_by(monkeypatch, *stream(likeness=0))
    assert all(1 <= each < 3 for each in factors.values())

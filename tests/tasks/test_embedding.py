import numpy as np
import pytest
from helpers import noise
from predicted import predicted, scored

from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.embedding import Embedding


def at_angles(*degrees):
    radians = np.radians(degrees)
    return {"y": np.float32([np.cos(radians), np.sin(radians)]).T}


def test_rank1_and_the_cosine_worked_out_by_hand():
    """The last sample is the only one of its identity. It is not scored, but misleads another."""
    before, after = at_angles(0, 10, 90, 100, 170), at_angles(0, 10, 90, 160, 170)
    summary = scored(Embedding(), before, {"y": 7 * after["y"]}, labels=[0, 0, 1, 1, 2])
    assert (summary["rank1"], summary["drop"], summary["lost"]) == (75, 25, 1)
    assert (summary["cosine"], summary["output_error"]) == pytest.approx((0.9, 0.2**0.5), abs=1e-4)


def test_without_labels_the_drop_is_in_the_cosine():
    summary = scored(Embedding(), at_angles(0, 0, 0), at_angles(0, 60, 0))
    assert "rank1" not in summary
    assert summary["drop"] == pytest.approx(1 / 6, abs=1e-4)
    assert summary["drop_low"] < summary["drop"] < summary["drop_high"]


ROWS = noise(3, 16)


@pytest.mark.parametrize(
    ("outputs", "labels", "expected"),
    [
        ({"y": np.exp(ROWS) / np.exp(ROWS).sum(axis=1, keepdims=True)}, None, "classification"),
        ({"y": ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)}, [0, 0, 1], "embedding"),
        ({"logits": ROWS}, None, "classification"),
        ({"features": ROWS}, None, "classification or embedding"),
        ({"features": ROWS}, [0, 0, 1], "classification"),
        ({"tokens": noise(3, 5, 16), "pooler_output": ROWS}, None, "embedding"),
        ({"y": ROWS}, None, "classification or embedding"),
        ({"y": noise(3, 40, 97)}, None, "outputs"),
    ],
)
def test_what_auto_takes_a_row_for(outputs, labels, expected):
    assert predicted(AutoTask(), outputs, labels=labels).task == expected

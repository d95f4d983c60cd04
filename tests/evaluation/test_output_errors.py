"""The error of raw outputs sees all of them, against NumPy on the whole arrays."""

import numpy as np
import pytest
from helpers import noise
from predicted import predicted, scored

from narrowgauge.evaluation import kept_outputs
from narrowgauge.evaluation.output_errors import output_errors
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.tasks.outputs import Outputs
from narrowgauge.tasks.restoration import Restoration

PLACES = {
    "most rows": np.s_[:, :, 1:496],
    "one row": np.s_[:, :, 77],
    "one column": np.s_[..., 256],
    "a patch": np.s_[:, :, 100:110, 200:210],
    "one value": np.s_[2, 0, 3, 4],
}


@pytest.fixture(params=["whole", "folded"])
def is_folded(request, monkeypatch):
    if request.param == "folded":
        monkeypatch.setattr(kept_outputs, "MOST_WHOLE_VALUES", 0)
    return request.param == "folded"


def errors(before, after, task=None):
    return scored(task or Outputs(), {"y": before}, {"y": after})["outputs"]["y"]


@pytest.mark.parametrize("place", PLACES)
def test_a_loss_anywhere_counts_in_full(place, is_folded):
    before = 1 + np.abs(noise(4, 1, 512, 512))
    after = before.copy()
    after[PLACES[place]] = 0
    expected = np.linalg.norm(after - before) / np.linalg.norm(before)
    found = errors(before, after)
    assert found["relative_error"] == pytest.approx(expected, rel=0.03 if is_folded else 1e-3)
    assert 0 < found["largest_error"] <= np.abs(after - before).max() * 1.001
    assert found.get("estimated", False) == is_folded


@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_integers_count_by_the_share_that_differs(share, is_folded):
    before = np.random.default_rng(0).integers(1000, 1020, (4, 200, 200))
    after = before.copy()
    after[:, : int(200 * share)] += 1
    assert errors(before, after)["relative_error"] == pytest.approx(share, rel=0.04 * is_folded)


def test_a_pictures_bytes_are_amounts():
    before = np.full((1, 3, 100, 100), 100, np.uint8)
    assert errors(before, before + 1, Restoration())["relative_error"] == 0.01


def test_only_an_infinity_that_fp32_lacks_counts(is_folded, tmp_path):
    before = noise(2, 100, 100)
    before[:, 0] = -np.inf
    assert "infinite" not in scored(Outputs(), {"y": before}, {"y": before.copy()})
    after = before.copy()
    after[1, 0, :3] = after[0, 5, :4] = np.inf
    assert scored(Outputs(), {"y": before}, {"y": after})["infinite"] == 7
    predicted(Outputs(), {"y": after}).save(tmp_path / "p")
    found = output_errors(predicted(Outputs(), {"y": before}), Predictions.load(tmp_path / "p"))
    assert found["outputs"]["y"]["infinite"] == 7


def test_a_few_whole_samples_compare_with_a_folded_set(monkeypatch):
    outputs = noise(4, 100, 100)
    monkeypatch.setattr(kept_outputs, "MOST_WHOLE_VALUES", 20_000)
    few, all_ = (predicted(Outputs(), {"y": each}) for each in (outputs[:2], 1.5 * outputs))
    assert (few.foldings, all_.foldings) == ({}, {"y": "values"})
    assert output_errors(few, all_)["output_error"] == 0.5


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("boxes_in", [640, 1])
def test_each_unit_has_its_own_error(channels_last, boxes_in, is_folded):
    random = np.random.default_rng(0)
    before = random.uniform(0, boxes_in, (16, 24, 500)).astype("f4")
    before[:, 4:] = random.random((16, 20, 500)) ** 400
    after = before.copy()
    after[:, 4:] *= 0.75
    pair = (each.transpose(0, 2, 1) if channels_last else each for each in (before, after))
    assert errors(*pair)["relative_error"] == pytest.approx(0.25)


def test_a_channel_that_is_all_but_silent_is_no_unit(is_folded):
    before = noise(4, 8, 2000)
    before[:, 3] *= 1e-4
    after = before.copy()
    after[:, 3] = 0
    assert errors(before, after)["relative_error"] < 1e-3


def test_ids_that_are_all_zero_are_all_wrong(is_folded):
    before = np.int64(noise(4, 200, 200) > 2)
    assert errors(before, 0 * before)["relative_error"] == 1

import math

import numpy as np
import pytest
from helpers import noise, refused

from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding, collect
from narrowgauge.evaluation.output_errors import output_errors
from narrowgauge.evaluation.predictions import Predictions
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.kept_scores import KeptScores
from narrowgauge.tasks.label_checks import chance_fault, label_warnings, require_a_folder_per_class
from narrowgauge.tasks.scores import kl_divergence


def classification_metrics(reference, scores, targets):
    names = list(map(str, range(len(scores))))
    labels = None if targets is None else targets.tolist()
    truth = Truth(Manifest(names=names, sources=names, labels=labels))
    before, after = (
        Predictions("test", "classification", {"scores": s}) for s in (reference, scores)
    )
    return Scorer(AutoTask(), before, truth).score(after).summary


def test_metrics_worked_out_by_hand():
    reference = np.tile(np.float32([6, 5, 4, 3, 2, 1]), (4, 1))
    scores = reference.copy()
    scores[0] = scores[0, ::-1]
    metrics = classification_metrics(reference, scores, np.array([0, 0, 4, 9]))
    expected = {"top1": 25, "top5": 50, "drop": 25, "agreement": 75, "lost": 1, "gained": 0}
    assert {key: metrics[key] for key in expected} == expected
    assert metrics["drop_low"] < 0 < 25 < metrics["drop_high"]


def test_ties_are_not_counted_as_right():
    flat = np.zeros((10, 10), np.float32)
    metrics = classification_metrics(flat, flat, np.arange(10))
    assert (metrics["top1"], metrics["top5"]) == (10, 50)


def test_without_labels_there_is_no_accuracy():
    assert set(classification_metrics(noise(3, 4), noise(3, 4), None)) == {
        "agreement",
        "kl",
        "samples",
    }


def test_kl_is_the_same_from_logits_and_from_probabilities():
    p, q = np.float32([[0.5, 0.5]]), np.float32([[0.9, 0.1]])
    expected = 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)
    assert kl_divergence(p, q) == pytest.approx(expected)
    assert kl_divergence(np.log(p) + 700, np.log(q) - 3) == pytest.approx(expected)
    assert math.isfinite(kl_divergence(p, np.float32([[1, 0]])))


def collected(model, batches, names, labels=None, output=None):
    manifest = Manifest(names=list(names), labels=labels)

    def run_all(feeds):
        return (model(feed["x"]) for feed in feeds)

    feeds = [{"x": batch} for batch in batches]
    return collect(run_all, feeds, manifest, "test", Decoding(AutoTask(), output))


def test_outputs_are_chosen_by_name_and_never_guessed():
    def model(batch):
        return {"features": -batch, "scores": batch[:, :, None, None]}

    batches = [noise(2, 4), noise(1, 4, seed=1)]
    assert np.array_equal(
        collected(model, batches, "abc", output="scores").decoded["scores"], np.concatenate(batches)
    )
    with refused("model.output", "features, scores"):
        collected(model, batches, "abc", labels=[0, 1, 2])
    for names in ("ab", "abcd"):
        with refused("manifest differ"):
            collected(model, batches, names, output="scores")
    batches[1][0, 0] = np.nan
    with refused("NaN or infinity for c"):
        collected(model, batches, "abc", output="scores")


def test_a_model_of_an_unknown_task_gets_each_outputs_error(tmp_path):
    batches = [np.full((2, 3, 100, 100), 4, np.float32)]
    reference = collected(lambda x: {"mask": x, "depth": x[:, 0]}, batches, "ab")
    collected(lambda x: {"depth": x[:, 0], "mask": x + 1}, batches, "ab").save(tmp_path / "p")
    found = output_errors(reference, Predictions.load(tmp_path / "p"))
    assert found["output_error"] == 0.25
    assert found["outputs"]["mask"] == {"relative_error": 0.25, "largest_error": 1, "infinite": 0}
    assert found["outputs"]["depth"]["largest_error"] == 0


LABELS = np.arange(200) % 10


@pytest.mark.parametrize(
    ("predicted", "labels", "outputs", "expected"),
    [
        (LABELS, LABELS, 10, []),
        (LABELS % 2, LABELS % 2, 2, []),
        (LABELS * 0, LABELS, 10, ["preprocess.scale"]),
        ((LABELS + 5) % 10, LABELS, 10, ["another order"]),
        (LABELS + 1, LABELS, 11, ["model.label_offset=1"]),
        (LABELS, LABELS + 1, 10, ["beyond the model's 10 outputs", "model.label_offset=-1"]),
    ],
)
def test_warnings_name_the_likely_cause(predicted, labels, outputs, expected):
    arguments = (KeptScores({"scores": np.eye(outputs)[predicted]}), labels, 0)
    warnings = [*label_warnings(*arguments), *filter(None, [chance_fault(*arguments)])]
    assert len(warnings) == len(expected)
    assert all(part in warning for part, warning in zip(expected, warnings, strict=True))


def test_folder_order_is_trusted_only_when_every_class_has_a_folder():
    require_a_folder_per_class(2, outputs=3, offset=1)
    with refused("2 class folders", "3 outputs", "dataset.classes"):
        require_a_folder_per_class(2, outputs=3, offset=0)

"""The changed samples are those that really changed, with the truth and both answers."""

import numpy as np
import pytest
from helpers import noise, save_image
from predicted import manifest_for, predicted

from narrowgauge.evaluation.predictions import PREVIEWS, Predictions
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Marks, Metric, Task, Truth
from narrowgauge.tasks.outputs import Outputs
from narrowgauge.tasks.semantic_segmentation import SemanticSegmentation


def changed(task, before, after, size=(100, 100), **fields):
    manifest = manifest_for({"y": before}, **fields)
    runs = [predicted(task, {"y": each}, size, manifest=manifest) for each in (before, after)]
    scorer = Scorer(task, runs[0], Truth(manifest))
    return task.changes(*map(scorer.score, runs), scorer.truth, "INT8").samples


class Letters(Task):
    metrics = (Metric("right", "right letters", pairing="flips"), *Task.metrics)

    def decode(self, outputs):
        scores = outputs.main()
        return {"sure": scores.max(axis=1), "letters": np.array(list("abc"))[scores.argmax(axis=1)]}

    def mark(self, found, reference, truth):
        right = found.decoded["letters"] == truth.texts
        return Marks({"right": 100 * right.mean()}, {"right": right})


def test_a_users_task_shows_only_other_answers_and_marks_them():
    before, after = np.eye(3)[[0, 0, 1, 1]], 2 * np.eye(3)[[0, 1, 0, 2]]
    samples = changed(Letters(), before, after, texts=list("aaaa"))
    assert {each.row: (each.captions[0][0], each.answers) for each in samples} == {
        1: ("lost", {"truth": "a", "FP32": "a", "INT8": "b"}),
        2: ("gained", {"truth": "a", "FP32": "b", "INT8": "a"}),
        3: ("changed", {"truth": "a", "FP32": "b", "INT8": "c"}),
    }


@pytest.mark.parametrize("shape", [(1, 20, 40), (20, 40), (20, 40, 1)])
def test_a_dense_output_is_shown_on_one_scale(shape, tmp_path):
    depth = np.linspace(0, 80, 800, dtype="f4").reshape(1, *shape)
    (sample,) = changed(Outputs(), depth, depth / 2, (80, 40))
    pictures = dict(sample.details())
    assert pictures["FP32"].shape == (20, 40)
    assert (pictures["FP32"].max(), pictures["INT8"].max()) == (255, 128)
    found = predicted(Outputs(), {"y": depth}, (80, 40))
    found.save(tmp_path / "p")
    assert Predictions.load(tmp_path / "p").unpacked(PREVIEWS) == found.unpacked(PREVIEWS)


def test_a_table_is_no_picture():
    table = noise(1, 84, 840)
    assert changed(Outputs(), table, table / 2)[0].details is None


def test_masks_lie_over_the_image_without_its_letterbox_and_have_a_key(tmp_path):
    truth = np.uint8([[0, 0, 1, 1], [255, 0, 1, 1]])
    before = np.array([[[2, 2, 2, 2], [0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 2, 2]]])
    after = before.copy()
    after[0, 1, 3] = 2
    fields = {"targets": [save_image(tmp_path / "0.png", truth).name], "folder": tmp_path}
    fields |= {"sizes": [[4, 2]], "frames": [[0, 1, 4, 2]], "classes": ["sky", "cat", "dog"]}
    (sample,) = changed(SemanticSegmentation(), before, after, (4, 4), **fields)
    assert "from cat to dog" in sample.captions[0][1]
    names = {colour: name for name, colour in sample.key}
    pictures = dict(sample.details())
    assert {each.shape[:2] for each in pictures.values()} == {(256, 512)}
    corners = {
        title: [names[tuple(pictures[title][place])] for place in ((0, -1), (-1, 0))]
        for title in ("truth", "FP32", "INT8")
    }
    assert corners == {"truth": ["cat", "left out"], "FP32": ["cat", "sky"], "INT8": ["dog", "sky"]}

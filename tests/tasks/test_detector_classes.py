"""Pairing a detector's classes with the dataset's, and what the page says of an object."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import refused
from predicted import among, predicted
from tasks.scenes import Scene, outputs_of

from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.instance_segmentation import InstanceSegmentation
from narrowgauge.tasks.settings import DetectionSettings

SCENE = Scene.drawn(0, images=2)
SIZE = [SCENE.side] * 2
NAMES = ["cat", "dog", "giraffe"]


def marked(classes, labels, names=NAMES, offset=0, **settings):
    """A perfect model's mAP and warnings. `labels` has the label of each of its classes."""
    manifest = replace(SCENE, labels=np.array(labels)[SCENE.labels]).manifest(classes=classes)
    task = AutoTask(DetectionSettings(**settings))
    facts = {"metadata": {"names": str(names)}}
    found = predicted(task, outputs_of("yolov8", SCENE), SIZE, facts, manifest=manifest)
    scorer = Scorer(task, found, Truth(manifest, offset))
    return round(scorer.score(found).summary["map"], 1), " ".join(scorer.warnings())


@pytest.mark.parametrize(
    ("classes", "labels", "said"),
    [
        (["Giraffe", "cat", "dog"], [1, 2, 0], ""),
        (["bird", "giraffe", "dog", "cat"], [3, 2, 1], ""),
        (["girafe", "cat", "dog"], [1, 2, 0], "'girafe' as 'giraffe'"),
        (["dgo", "bird", "girafe", "cat"], [3, 0, 2], "'dgo' as 'dog', 'girafe' as 'giraffe'"),
        (["cat", "girafe", "dgo"], [0, 2, 1], "'girafe' as 'giraffe', 'dgo' as 'dog'"),
        (["cat", "hound", "giraffe"], [0, 1, 2], "'hound' as 'dog'"),
        (["Katze", "Hund", "Okapi"], [0, 1, 2], ""),
    ],
)
def test_classes_go_by_name_as_far_as_names_tell(classes, labels, said):
    figure, warnings = marked(classes, labels)
    assert figure == 100
    assert said in warnings
    assert bool(warnings) == bool(said)


@pytest.mark.parametrize("other", ["car", "cat 2", "dog"])
def test_a_name_that_may_or_may_not_be_the_class_left_over_is_refused(other):
    classes = ["giraffe", other, "dog"]
    with refused(repr(other), "'cat'", "detection.class_numbers=names"):
        marked(classes, [1, 2, 0])


def test_names_alone_leave_the_rest_unpaired():
    figure, warnings = marked(["giraffe", "car", "dog"], [1, 2, 0], class_numbers="names")
    assert figure == 66.7
    assert "8 objects have labels beyond the model's classes (car)" in warnings


@pytest.mark.parametrize(
    ("labels", "offset", "figure", "said"),
    [([0, 1, 7], 0, 66.7, "class 7"), ([1, 2, 3], -1, 100, ""), ([0, 1, 2], -1, 0, "offset (-1)")],
)
def test_labels_beyond_the_classes_are_named(labels, offset, figure, said):
    found, warnings = marked([], labels, [], offset)
    assert (found, bool(warnings)) == (figure, bool(said))
    assert said in warnings


def test_an_offset_holds_or_is_refused():
    assert marked(["dog", "giraffe"], [0, 0, 1], offset=1)[1] == ""
    with refused("model.label_offset is 1", "detection.class_numbers=labels"):
        marked(NAMES, [0, 1, 2], offset=1)


def test_boxes_are_cut_to_the_image_unless_told_otherwise():
    outputs = {"y": among([0, 50, 40, 20, 1, 0.9])}
    for clip, box in (({}, [0, 0.4, 0.2, 0.2]), ({"clip": False}, [-0.2, 0.4, 0.4, 0.2])):
        found = predicted(AutoTask(DetectionSettings("yolov5", **clip)), outputs)
        np.testing.assert_allclose(found.decoded["detections"][0, 3:], box)


def test_masks_that_cannot_be_read_are_refused_or_compared_raw():
    outputs = outputs_of("detr", SCENE) | {"masks": np.ones((2, 5, 8, 8), np.float32)}
    with refused("masks (5x8x8)", "task=detection"):
        predicted(InstanceSegmentation(), outputs, SIZE)
    assert predicted(AutoTask(), outputs, SIZE).unread == ("masks",)


def test_masks_may_be_probabilities():
    outputs = outputs_of("query masks", SCENE)
    shares = outputs | {"masks": np.where(outputs["masks"] > 0, 0.6, 0.4)}
    first, second = (predicted(AutoTask(), each, SIZE) for each in (outputs, shares))
    assert first.unpacked("masks") == second.unpacked("masks")


def changed_samples(model, before, after, is_labelled):
    manifest = before.manifest(is_labelled, classes=NAMES)
    runs = [
        predicted(AutoTask(), outputs_of(model, each), SIZE, manifest=manifest)
        for each in (before, after)
    ]
    scorer = Scorer(AutoTask(), runs[0], Truth(manifest))
    return scorer.task.changes(*map(scorer.score, runs), scorer.truth, "INT8").samples


def test_a_score_is_not_rounded_onto_the_threshold():
    before, after = (replace(SCENE, scores=SCENE.scores.copy()) for _ in range(2))
    before.scores[1, 0], after.scores[1, 0] = 0.2501, 0.2499
    (sample,) = changed_samples("yolov8", before, after, is_labelled=True)
    assert list(sample.answers.values()) == ["cat", "cat 0.251, IoU 1.00", "cat 0.249, IoU 1.00"]


def test_the_object_whose_mask_changed_is_shown_with_a_key():
    after = replace(SCENE, masks=SCENE.masks.copy())
    after.masks[1, 5] = 0
    (sample,) = changed_samples("query masks", SCENE, after, is_labelled=False)
    ((_, picture),) = sample.details()
    is_lost = (picture == dict(sample.key)["only FP32"]).all(axis=2)
    assert sample.row == 1
    assert np.array_equal(is_lost, np.pad(np.ones((8, 8), bool), 2))

"""However a detector breaks, its error, the gate and the check on a device notice."""

import json
import zlib
from dataclasses import replace

import numpy as np
import pytest
from evaluation.figures import judged
from helpers import noise, refused
from hypothesis import given, settings
from hypothesis import strategies as st
from predicted import LAYOUTS, SIZE, manifest_for, predicted, scored
from tasks.scenes import MODELS, Scene, facts_of, outputs_of

from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.evaluation.collect import Decoding, collect
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.runner.readings.reading import reading_from_json
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.settings import DetectionSettings

BREAKS = {
    "scores at zero": lambda s: replace(s, scores=0 * s.scores),
    "one class gone": lambda s: replace(s, scores=s.scores * (s.labels != 1)),
    "classes mixed up": lambda s: replace(s, labels=(s.labels + 1) % 3),
    "boxes moved": lambda s: replace(s, centres=s.centres + 3),
    "boxes 30% larger": lambda s: replace(s, sizes=1.3 * s.sizes),
    "half the objects lost": lambda s: replace(s, scores=s.scores * (np.arange(16) % 2)),
    "masks dead": lambda s: replace(s, masks=0 * s.masks),
    "keypoints dead": lambda s: replace(s, points=0 * s.points),
    "angles dead": lambda s: replace(s, angles=0 * s.angles),
    "angles the other way": lambda s: replace(s, angles=-s.angles),
    "angles a quarter turn on": lambda s: replace(s, angles=s.angles + np.pi / 2),
}


def broken_outputs(model, scene):
    """Each way to break this model, with the outputs that it then gives."""
    sound = outputs_of(model, scene)
    for name, change in BREAKS.items():
        outputs = outputs_of(model, change(scene))
        if any((outputs[key] != sound[key]).any() for key in sound):
            yield name, outputs
    for name, output in sound.items():
        yield f"{name} dead", sound | {name: 0 * output}


def settled(outputs, size, facts=None, task=None):
    """The decoding that suits such outputs, their feed, and the reading as a device gets it."""
    manifest = manifest_for(outputs)
    feed = {"x": np.zeros((len(manifest.names), 3, *size[::-1]), np.float32)}
    decoding = Decoding(task or AutoTask(), facts=GraphFacts(**facts or {}))
    batch = decoding.batch(outputs, feed, manifest, range(len(manifest.names)))
    decoding = replace(decoding, task=decoding.task.suited_to(batch))
    described = json.loads(json.dumps(decoding.task.reading(batch).to_json()))
    return decoding, feed, reading_from_json(described)


def run(decoding, outputs, feed, manifest):
    return collect(lambda feeds: (outputs for _ in feeds), [feed], manifest, "test", decoding)


def gate(scorer, reference, found, **limits):
    """The exit status, and the summary of what was found."""
    runs = {"fp32": scorer.score(reference), "int8": scorer.score(found)}
    summary = {name: each.summary | {"runtime": "test"} for name, each in runs.items()}
    outcomes = {name: scorer.outcomes(each) for name, each in runs.items()}
    results = Results("now", "a", scorer.task.metrics, summary, {}, outcomes)
    return judged(results, inconclusive="measured", **limits).exit_status, summary["int8"]


@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize("model", MODELS)
def test_the_error_and_the_gate_notice_every_break(model, is_labelled):
    scene = Scene.drawn(seed=MODELS.index(model), images=4)
    outputs = outputs_of(model, scene)
    decoding, feed, _ = settled(outputs, [scene.side] * 2, facts_of(model))
    manifest = scene.manifest(is_labelled)
    reference = run(decoding, outputs, feed, manifest)
    scorer = Scorer(decoding.task, reference, Truth(manifest))
    limits = {} if is_labelled else {"largest_output_error": 0.2}

    def verdict(outputs):
        status, summary = gate(scorer, reference, run(decoding, outputs, feed, manifest), **limits)
        return status, summary["output_error"] > 0.2

    assert verdict(outputs_of(model, scene.blurred(0.02))) == (0, False)
    verdicts = {name: verdict(each) for name, each in broken_outputs(model, scene)}
    assert verdicts == dict.fromkeys(verdicts, (1, True))
    if is_labelled:
        figures = scorer.score(reference).summary
        assert figures[decoding.task.metrics[0].name] == figures["map"] == 100


def test_an_output_beside_the_objects_is_judged_too():
    scene = Scene.drawn(0)
    outputs = outputs_of("end_to_end", scene) | {"weather": noise(8, 5)}
    manifest = scene.manifest()
    decoding, feed, reading = settled(outputs, [scene.side] * 2)
    dead = outputs | {"weather": 0 * outputs["weather"]}
    reference, found = (run(decoding, each, feed, manifest) for each in (outputs, dead))
    assert gate(Scorer(decoding.task, reference, Truth(manifest)), reference, found)[0] == 1
    assert largest_error(reading, outputs, dead, feed) == pytest.approx(1)


def largest_error(reading, expected, found, feed):
    answers = (
        [
            reading.answer({name: array[[row]] for name, array in outputs.items()}, feed)
            for row in range(len(feed["x"]))
        ]
        for outputs in (expected, found)
    )
    return np.max(list(reading.errors(*answers).values()))


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=3)
@given(seed=st.integers(0, 999))
def test_a_device_passes_what_is_sound_and_fails_what_is_broken(model, seed):
    scene = Scene.drawn(seed)
    outputs = outputs_of(model, scene)
    _, feed, reading = settled(outputs, [scene.side] * 2, facts_of(model))

    def error(found):
        return largest_error(reading, outputs, found, feed)

    halves = {name: array.astype(np.float16) for name, array in outputs.items()}
    assert error(halves) < reading.least_limit
    own = error(outputs_of(model, scene.blurred(0.15)))
    assert reading.least_limit < own < reading.greatest_limit
    errors = {name: error(each) for name, each in broken_outputs(model, scene)}
    # One class is a third of the objects, which only a sound graph's own error shows up.
    assert errors.pop("one class gone") > 2 * own
    assert [name for name in errors if errors[name] <= reading.greatest_limit] == []


@pytest.mark.parametrize("model", MODELS)
def test_a_device_notices_faults_though_nothing_is_confident(model):
    scene = Scene.drawn(0)
    scene = replace(scene, scores=scene.scores / 500)
    outputs = outputs_of(model, scene)
    _, feed, reading = settled(outputs, [scene.side] * 2, facts_of(model))
    assert largest_error(reading, outputs, outputs_of(model, scene.blurred(0.15)), feed) < 0.25
    passed = {
        name
        for name, found in broken_outputs(model, scene)
        if largest_error(reading, outputs, found, feed) <= reading.greatest_limit
    }
    assert passed <= {"one class gone", "classes mixed up", "half the objects lost"}


def test_a_crowd_is_scored_whole():
    scene = Scene.drawn(0, images=1, grid=16, count=250, classes=1)
    scene = replace(scene, scores=0.9 * (scene.scores > 0))
    thinned = replace(scene, scores=scene.scores * (np.arange(256) < 100))
    before, after = (outputs_of("yolov8", each) for each in (scene, thinned))
    size, manifest = [scene.side] * 2, scene.manifest()
    summary = scored(AutoTask(), before, after, size, manifest=manifest)
    # 41 of COCO's 101 levels of recall are reached.
    assert (summary["map"], summary["drop"]) == pytest.approx((4100 / 101, 6000 / 101), abs=1e-3)
    assert (summary["output_error"], summary["lost"]) == (0.6, 150)
    _, feed, reading = settled(before, size)
    assert largest_error(reading, before, after, feed) == pytest.approx(0.6)
    as_coco = AutoTask(DetectionSettings(most_per_class=100))
    assert scored(as_coco, before, before, size, manifest=manifest)["map"] == summary["map"]


@pytest.mark.parametrize(
    ("model", "metric"), [("pose", "keypoint_map"), ("prototypes", "mask_map")]
)
def test_so_is_a_crowd_with_outlines(model, metric):
    scene = Scene.drawn(0, images=1, grid=11, count=120, classes=1)
    outputs = outputs_of(model, scene)
    size = [scene.side] * 2
    summary = scored(AutoTask(), outputs, outputs, size, facts_of(model), scene.manifest())
    assert summary[metric] == 100


def test_a_head_that_gives_every_class_to_every_box_keeps_each_box():
    rows = np.zeros((1, 150, 4 + 80), np.float32)
    rows[0, :, :4] = [[10 * row, 5, 4, 4] for row in range(150)]
    rows[0, :, 4:] = np.linspace(0.9, 0.1, 150)[:, None]
    found = predicted(AutoTask(), {"y": rows.transpose(0, 2, 1)}, (1500, 10), {"metadata": NAMES})
    assert len(np.unique(found.decoded["detections"][:, 3])) == 150


NAMES = {"names": str([f"class {number}" for number in range(80)])}


def assert_decodes_alike(outputs, size, facts, task=None):
    decoding, feed, reading = settled(outputs, size, facts, task)
    manifest = manifest_for(outputs)
    kept = reading.keep(outputs, feed)
    whole = run(decoding, outputs, feed, manifest)
    sent = run(replace(decoding, has_whole_outputs=False), reading.restore(kept), feed, manifest)
    np.testing.assert_equal(sent.decoded, whole.decoded)
    np.testing.assert_equal(sent.infinities, whole.infinities)
    assert len(whole.decoded["detections"])
    for pair in ((whole, sent), (sent, whole)):
        assert decoding.task.distance(*pair)["output_error"] == 0
    return kept


@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_a_device_keeps_of_each_layout_decodes_alike(layout):
    assert_decodes_alike(LAYOUTS[layout][0], SIZE, LAYOUTS[layout][1])


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=5)
@given(seed=st.integers(0, 999), most=st.sampled_from([None, 2]), kind=st.sampled_from("ef"))
def test_also_with_overlaps_and_limits(model, seed, most, kind):
    scene = Scene.drawn(seed, images=2)
    scene = replace(scene, centres=scene.centres / 4 + 20)
    outputs = {name: array.astype(kind) for name, array in outputs_of(model, scene).items()}
    task = AutoTask(DetectionSettings(most_per_class=most, most_per_image=most and 5))
    assert_decodes_alike(outputs, [scene.side] * 2, facts_of(model), task)


def test_little_is_kept_of_a_dense_head_but_all_that_is_not_finite():
    draws = np.random.default_rng(0)
    head = draws.uniform(0, 0.004, (1, 84, 8400)).astype(np.float32)
    head[0, :4] = draws.uniform(10, 300, (4, 8400))
    head[0, draws.integers(4, 84, 300), draws.integers(0, 8400, 300)] = draws.uniform(0, 1, 300)
    head[0, 2, 7] = np.inf
    kept = assert_decodes_alike({"y": head}, (640, 640), {})
    assert sum(len(zlib.compress(each.tobytes())) for each in kept.values()) < 8000

    decoding, feed, reading = settled({"y": head}, (640, 640))
    faulty = {"y": head.copy()}
    faulty["y"][0, 50, 9] = np.nan
    assert np.isnan(largest_error(reading, {"y": head}, faulty, feed))
    with refused("NaN"):
        run(decoding, reading.restore(reading.keep(faulty, feed)), feed, manifest_for(faulty))

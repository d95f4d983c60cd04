"""Outputs broken in many ways: the error, the gate and a device's check must notice each."""

import json
from dataclasses import dataclass, field

import numpy as np
import pytest
from helpers import save_image
from predicted import manifest_for, with_fields

from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.evaluation.checks import Limits
from narrowgauge.evaluation.collect import Decoding, collect
from narrowgauge.evaluation.gate import Judgement
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Marks, Metric, Task, Truth
from narrowgauge.runner.readings.reading import reading_from_json
from narrowgauge.tasks.classification import Classification
from narrowgauge.tasks.depth import Depth
from narrowgauge.tasks.embedding import Embedding
from narrowgauge.tasks.head_tasks import HeadTask, HeadTasks
from narrowgauge.tasks.optical_flow import OpticalFlow
from narrowgauge.tasks.outputs import Outputs
from narrowgauge.tasks.restoration import Restoration
from narrowgauge.tasks.semantic_segmentation import SemanticSegmentation
from narrowgauge.tasks.settings import TextSettings
from narrowgauge.tasks.text_recognition import TextRecognition

COUNT, SIDE = 32, 16
CLASSES = np.arange(COUNT) % 4


@dataclass
class Case:
    task: Task
    output: np.ndarray
    labels: dict = field(default_factory=dict)  # fields of the manifest
    breaks: dict = field(default_factory=dict)  # besides those that any output can have


def having(place, value):
    def broken(output):
        output = output.copy()
        output[place] = value
        return output

    return broken


def with_targets(folder, targets):
    names = [save_image(folder / f"{row}.png", each).name for row, each in enumerate(targets)]
    return {"targets": names, "folder": folder, "sizes": [[SIDE, SIDE]] * COUNT}


def classification(random, _):
    scores = 3 * np.eye(8)[CLASSES] + random.normal(0, 0.25, (COUNT, 8))
    breaks = {"a class gone": having(np.s_[:, random.integers(4)], 0)}
    return Case(Classification(), scores, {"labels": CLASSES.tolist()}, breaks)


def embedding(random, _):
    vectors = random.normal(size=(4, 3000))[CLASSES] + random.normal(0, 0.3, (COUNT, 3000))
    breaks = {"half of it dead": having(np.s_[:, ::2], 0), "turned": lambda y: y[:, ::-1]}
    return Case(Embedding(), vectors, {"labels": CLASSES.tolist()}, breaks)


def segmentation(random, folder):
    """Each image has one small object on a wide background."""
    masks = np.zeros((COUNT, SIDE, SIDE), np.uint8)
    for row, (top, left) in enumerate(random.integers(0, SIDE - 2, (COUNT, 2))):
        masks[row, top : top + 2, left : left + 2] = 1 + row % 3
    logits = 3 * np.eye(4)[masks] + random.normal(0, 0.25, (*masks.shape, 4))
    breaks = {
        "a class gone": having(np.s_[..., random.integers(1, 4)], -9),
        "objects moved": lambda y: np.roll(y, 2, axis=1),
        "half the objects lost": having(np.s_[::2, ..., 0], 9),
    }
    return Case(SemanticSegmentation(), logits, with_targets(folder, masks), breaks)


def restoration(random, folder):
    pictures = random.integers(20, 236, (COUNT, SIDE, SIDE, 3), np.uint8)
    recipe = {"recipe": {"scale": 1, "mean": 0, "std": 1, "channels": "rgb"}}
    breaks = {"a colour gone": having(np.s_[..., 2], 0), "moved": lambda y: np.roll(y, 1, axis=2)}
    restored = pictures + random.normal(0, 20, pictures.shape)
    return Case(Restoration(), restored, with_targets(folder, pictures) | recipe, breaks)


def depth(random, folder):
    """Scaled and shifted, which alignment undoes."""
    depths = np.exp(random.normal(0, 0.7, (COUNT, SIDE, SIDE)))
    breaks = {
        "near is far": lambda y: -y,
        "moved": lambda y: np.roll(y, 1, axis=2),
        "every fourth column dead": having(np.s_[..., 1::4], 0),
        "near things lost": lambda y: np.minimum(y, np.median(y)),
        "few levels": lambda y: 9 * np.rint(y / 9),
        "half the samples flat": having(np.s_[::2], 3),
    }
    return Case(Depth(), 3 * depths - 2, with_fields(folder, "depth", depths[:, None]), breaks)


def optical_flow(random, folder):
    flows = random.normal(0, 5, (COUNT, 2, SIDE, SIDE))
    breaks = {
        "backwards": lambda y: -y,
        "x and y swapped": lambda y: y[:, ::-1],
        "no vertical motion": having(np.s_[:, 1], 0),
        "too short": lambda y: 0.7 * y,
        "large motions clipped": lambda y: y.clip(-5, 5),
        "drifting": lambda y: y + 2,
    }
    found = flows + random.normal(0, 1, flows.shape)
    return Case(OpticalFlow(), found, with_fields(folder, "flow", flows), breaks)


def text(random, folder):
    """Short words among many blanks."""
    (folder / "keys.txt").write_text("abcd")
    steps = np.zeros((COUNT, 40), int)
    steps[:, 1:9:2] = random.integers(1, 5, (COUNT, 4))
    texts = ["".join("-abcd"[symbol] for symbol in row if symbol) for row in steps]
    breaks = {
        "a letter gone": having(np.s_[..., random.integers(1, 5)], -9),
        "only blanks": having(np.s_[..., 0], 99),
        "no blanks": having(np.s_[..., 0], -9),
        "the last letter lost": having(np.s_[:, 7, 0], 99),
        "read backwards": lambda y: y[:, ::-1],
    }
    logits = 9 * np.eye(5)[steps] + random.normal(0, 0.5, (COUNT, 40, 5))
    task = TextRecognition(TextSettings(str(folder / "keys.txt")))
    return Case(task, logits, {"texts": texts}, breaks)


def as_a_head(make, *, is_labelled):
    """The second head, beside one that is sound and labelled."""

    def make_heads(random, folder):
        case = make(random, folder)
        own = {key: case.labels[key] for key in case.labels if key != "folder"}
        heads = {"first": {"labels": CLASSES.tolist()}, "y": own if is_labelled else {}}
        parts = [("first", Classification(), ("first",)), ("y", case.task, ("y",))]
        task = HeadTasks(tuple(HeadTask(*each, takes=None) for each in parts))
        fields = {"folder": folder, "heads": {name: heads[name] for name in heads if heads[name]}}
        # Without labels, the default limit only holds a head that is all but dead.
        return Case(task, case.output, fields, case.breaks if is_labelled else {})

    make_heads.__name__ = f"{make.__name__} as {'a labelled' if is_labelled else 'a'} head"
    return make_heads


def pixels_and_scores(random, _):
    classes = random.integers(1, 200)
    table = random.uniform(0, 640, (COUNT, 5 + classes, 300))
    table[:, 4:-1] = random.random((COUNT, classes, 300)) ** 400
    table[:, -1] = random.uniform(0, 1.57, (COUNT, 300))
    breaks = {"no scores": having(np.s_[:, 4:-1], 0), "no angles": having(np.s_[:, -1], 0)}
    return Case(Outputs(), table, {}, breaks)


class Largest(Task):
    metrics = (Metric("right", "right answers", pairing="flips"), *Task.metrics)

    def decode(self, outputs):
        return {"answers": outputs.by_name["y"].argmax(axis=1)}

    def mark(self, found, reference, truth):
        right = found.decoded["answers"] == truth.labels
        return Marks({"right": 100 * right.mean()}, {"right": right})


def own_task(random, folder):
    case = classification(random, folder)
    return Case(Largest(), case.output, case.labels, case.breaks)


def predicted(task, outputs, manifest, **facts):
    feed = {"x": np.zeros((COUNT, 3, SIDE, SIDE), np.float32)}
    decoding = Decoding(task, "y", facts=GraphFacts(**facts))
    return collect(
        lambda feeds: (outputs for _ in feeds), [feed], manifest, "test", decoding, quiet=True
    )


def gate_and_error(case, manifest, reference, outputs):
    found = predicted(case.task, outputs, manifest)
    scorer = Scorer(case.task, reference, Truth(manifest))
    runs = {"fp32": scorer.score(reference), "int8": scorer.score(found)}
    summary = {name: run.summary | {"runtime": "test"} for name, run in runs.items()}
    outcomes = {name: scorer.outcomes(run) for name, run in runs.items()}
    limit = None if case.labels else 0.1
    judgement = Judgement(Limits(inconclusive="measured", largest_output_error=limit))
    judgement.against_fp32(Results("now", "", case.task.metrics, summary, {}, outcomes))
    figures = summary["int8"]
    errors = [
        figures.get("output_error", figures.get("kl")),
        *figures.get("unread_errors", {}).values(),
    ]
    return judgement.exit_status, max(errors)


def reading_of(case, manifest, outputs):
    decoding = Decoding(case.task, "y", facts=GraphFacts())
    feed = {"x": np.zeros((COUNT, 3, SIDE, SIDE))}
    batch = decoding.batch(outputs, feed, manifest, range(COUNT))
    described = case.task.suited_to(batch).reading(batch).to_json()
    return reading_from_json(json.loads(json.dumps(described)))


def answers(reading, outputs):
    samples = (
        {name: each[row : row + 1] for name, each in outputs.items()} for row in range(COUNT)
    )
    return [reading.answer(sample, {}) for sample in samples]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "make",
    [
        *(classification, embedding, segmentation, restoration, pixels_and_scores, own_task),
        *(depth, optical_flow, text),
        *(as_a_head(each, is_labelled=True) for each in (segmentation, optical_flow, text)),
        *(as_a_head(each, is_labelled=False) for each in (classification, depth)),
    ],
)
def test_every_break_is_noticed(tmp_path, make, seed):
    random = np.random.default_rng(seed)
    case = make(random, tmp_path)
    exact = {
        "y": case.output.astype("f4"),
        "second": random.normal(size=(COUNT, 2, 5)).astype("f4"),
        "ids": np.int64(random.random((COUNT, 400)) < 0.2),
    }
    if isinstance(case.task, HeadTasks):
        exact["first"] = np.float32(3 * np.eye(4)[CLASSES])
    manifest = manifest_for(exact, **case.labels)
    reference = predicted(case.task, exact, manifest)
    reading = reading_of(case, manifest, exact)
    expected = answers(reading, exact)
    assert max(sum(each.nbytes for each in answer.values()) for answer in expected) < 60_000

    def on_device(outputs):
        return np.max(list(reading.errors(expected, answers(reading, outputs)).values()))

    sound = exact | {"y": exact["y"] * random.normal(1, 0.01, exact["y"].shape).astype("f4")}
    status, error = gate_and_error(case, manifest, reference, sound)
    assert (status, error < 0.02, on_device(sound) < reading.least_limit) == (0, True, True)

    breaks = {"zeros": np.zeros_like, "of other samples": lambda y: np.roll(y, 1, axis=0)}
    broken = {name: {"y": each(sound["y"])} for name, each in (breaks | case.breaks).items()}
    broken |= {f"{name} dead": {name: 0 * exact[name]} for name in exact.keys() - {"y"}}
    for name, changed in broken.items():
        status, error = gate_and_error(case, manifest, reference, sound | changed)
        assert (status, error > 0.1, on_device(sound | changed) > 0.2) == (1, True, True), name
    for unusable in (having((1,) * exact["y"].ndim, np.nan), lambda y: y[:, 1:]):
        assert np.isnan(on_device(exact | {"y": unusable(exact["y"])}))


@pytest.mark.parametrize("classes", [10, 1000])
@pytest.mark.parametrize("are_probabilities", [False, True])
def test_a_classifier_that_is_hard_to_quantise_passes_on_a_device(classes, are_probabilities):
    random = np.random.default_rng(0)
    logits = random.normal(0, 3, (128, classes))
    fp32, graph, engine = (
        logits + random.normal(0, noise, logits.shape) for noise in (0, 0.6, 0.6)
    )
    assert np.mean(fp32.argmax(axis=1) != graph.argmax(axis=1)) > 0.08
    if are_probabilities:
        fp32, graph, engine = (
            np.exp(y) / np.exp(y).sum(axis=1, keepdims=True) for y in (fp32, graph, engine)
        )
    batch = Decoding(Classification()).batch({"y": fp32}, {}, manifest_for({"y": fp32}), range(128))
    reading = Classification().reading(batch)

    def errors(*pair):
        return reading.errors(*([reading.answer({"y": row[None]}, {}) for row in y] for y in pair))

    own = errors(fp32, graph)
    for name, error in errors(graph, engine).items():
        assert error <= min(max(reading.least_limit, 2 * own[name]), reading.greatest_limit)


def test_selected_rows_may_change_places_and_rows_of_no_fixed_number_are_named():
    random = np.random.default_rng(0)
    outputs = {name: random.random((COUNT, 20, 4)) for name in ("best", "left")}
    outputs["y"] = np.eye(4)[CLASSES]
    facts = {"selected": frozenset(["best", "left"]), "data_sized": frozenset(["left"])}
    turned = outputs | {"best": outputs["best"][:, ::-1]}
    before, after = (
        predicted(Classification(), each, manifest_for(outputs), **facts)
        for each in (outputs, turned)
    )
    scorer = Scorer(Classification(), before, Truth(manifest_for(outputs)))
    assert scorer.score(after).summary["unread_errors"] == {"best": 0}
    assert scorer.unmeasured() == ["left"]
    batch = Decoding(Outputs(), facts=GraphFacts(**facts)).batch(
        outputs, {}, manifest_for(outputs), range(COUNT)
    )
    reading = Outputs().reading(batch)
    assert set(reading.errors(answers(reading, outputs), answers(reading, turned)).values()) == {0}

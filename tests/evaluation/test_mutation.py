"""For every task, a sound INT8 graph passes the gate, and each way of breaking it fails.

Each model hands its input through one matrix product, so the samples are the right outputs.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir
import pytest
from evaluation.figures import judged
from helpers import imported, noise, observed, outputs_for, quantize_arrays, save_image
from predicted import manifest_for, predicted

from narrowgauge.data.labels.outlines import encoded_mask
from narrowgauge.evaluation.collect import OutputError
from narrowgauge.evaluation.results import Results
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Task, Truth
from narrowgauge.quantize.ranges import Max
from narrowgauge.tasks.classification import Classification
from narrowgauge.tasks.detection import BoxDetection
from narrowgauge.tasks.embedding import Embedding
from narrowgauge.tasks.instance_segmentation import InstanceSegmentation
from narrowgauge.tasks.outputs import Outputs
from narrowgauge.tasks.pose import Pose
from narrowgauge.tasks.restoration import Restoration
from narrowgauge.tasks.semantic_segmentation import SemanticSegmentation
from narrowgauge.tasks.settings import DetectionSettings

COUNT, SIDE = 24, 16
CLASSES = np.arange(COUNT) % 4
SIZES = {"sizes": [[SIDE, SIDE]] * COUNT}
END_TO_END = DetectionSettings(layout="end_to_end")


@dataclass
class Case:
    task: Task
    output: np.ndarray
    labels: dict = field(default_factory=dict)  # fields of the manifest
    fixed: dict = field(default_factory=dict)  # further outputs, which no layer makes


def rows_and_boxes(*extras):
    """One object an image, 8 pixels wide, as a final row and as its label."""
    corner = np.arange(COUNT) % 8
    rows = np.zeros((COUNT, 10, 6 + len(extras)), np.float32)
    columns = [corner, corner, corner + 8, corner + 8, np.full(COUNT, 0.9), np.zeros(COUNT)]
    rows[:, 0] = np.column_stack([*columns, *extras])
    return rows, {"boxes": [[[0, at / SIDE, at / SIDE, 0.5, 0.5, 0]] for at in corner], **SIZES}


def with_targets(folder, targets):
    names = [save_image(folder / f"{row}.png", each).name for row, each in enumerate(targets)]
    return {"targets": names, "folder": folder, **SIZES}


def classification(_):
    scores = 3 * np.eye(8, dtype="f4")[CLASSES] + noise(COUNT, 8) / 4
    return Case(Classification(), scores, {"labels": CLASSES.tolist()})


def embedding(_):
    vectors = 3 * np.eye(8, dtype="f4")[CLASSES] + noise(COUNT, 8) / 4
    return Case(Embedding(), vectors, {"labels": CLASSES.tolist()})


def detection(_):
    return Case(BoxDetection(END_TO_END), *rows_and_boxes())


def pose(_):
    middle = np.arange(COUNT) % 8 + 4
    rows, labels = rows_and_boxes(middle, middle, np.ones(COUNT))
    labels["outlines"] = [[{"keypoints": [at / SIDE, at / SIDE, 2]}] for at in middle]
    return Case(Pose(replace(END_TO_END, keypoint_shape=(1, 3))), rows, labels)


def instance_segmentation(_):
    rows, labels = rows_and_boxes(np.ones(COUNT))
    masks = np.zeros((COUNT, SIDE, SIDE), np.uint8)
    for row, mask in enumerate(masks):
        mask[row % 8 : row % 8 + 8, row % 8 : row % 8 + 8] = 1
    labels["outlines"] = [
        [{"mask": encoded_mask(np.asfortranarray(each)).decode()}] for each in masks
    ]
    prototypes = np.ones((COUNT, 1, SIDE, SIDE), np.float32)
    return Case(InstanceSegmentation(END_TO_END), rows, labels, {"prototypes": prototypes})


def semantic_segmentation(folder):
    masks = np.random.default_rng(0).integers(0, 4, (COUNT, SIDE, SIDE), np.uint8)
    logits = 3 * np.eye(4, dtype="f4")[masks] + noise(COUNT, SIDE, SIDE, 4) / 4
    return Case(SemanticSegmentation(), logits, with_targets(folder, masks))


def restoration(folder):
    pictures = np.random.default_rng(0).integers(20, 236, (COUNT, SIDE, SIDE, 3), np.uint8)
    recipe = {"recipe": {"scale": 1, "mean": 0, "std": 1, "channels": "rgb"}}
    restored = pictures + 8 * noise(*pictures.shape)
    return Case(Restoration(), restored, with_targets(folder, pictures) | recipe)


def outputs(_):
    return Case(Outputs(), noise(COUNT, 5, 8))


CASES = [
    classification,
    detection,
    embedding,
    instance_segmentation,
    outputs,
    pose,
    restoration,
    semantic_segmentation,
]
# Which constant of the quantised layer each edits, and how.
MUTATIONS = {
    "no weights": ("weights", np.zeros_like),
    "weights of other channels": ("weights", lambda weights: np.roll(weights, 1, axis=1)),
    "the wrong sign": ("weights", np.negative),
    "a range far too wide": ("input scale", lambda scale: 400 * scale),
    "scales beyond FP16": ("weight scales", lambda scales: np.full_like(scales, 60_000)),
}


def mutated(model, part, change):
    model = ir.from_proto(ir.to_proto(model))
    layer = model.graph.node("layer")
    activation, weights = (each.producer() for each in layer.inputs)
    parts = {
        "weights": weights.inputs[0],
        "weight scales": weights.inputs[1],
        "input scale": activation.inputs[1],
    }
    array = parts[part].const_value.numpy()
    parts[part].const_value = ir.tensor(change(array).astype(array.dtype), name=parts[part].name)
    return model


def exit_status(case, manifest, graphs, samples, limits):
    try:
        runs = {
            name: predicted(
                case.task, outputs_for(graph, samples) | case.fixed, (SIDE, SIDE), manifest=manifest
            )
            for name, graph in graphs.items()
        }
    except OutputError:
        return 2  # the run stops, and leaves no metrics
    scorer = Scorer(case.task, runs["fp32"], Truth(manifest))
    scored = {name: scorer.score(found) for name, found in runs.items()}
    summary = {name: each.summary | {"runtime": "test"} for name, each in scored.items()}
    outcomes = {name: scorer.outcomes(each) for name, each in scored.items()}
    faults = tuple(scorer.faults())
    results = Results("now", "a", case.task.metrics, summary, {}, outcomes, faults=faults)
    return judged(results, inconclusive="measured", **limits).exit_status


@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize("make", CASES)
def test_every_broken_graph_fails(tmp_path, make, is_labelled):
    case = make(tmp_path)
    gains = np.maximum(np.abs(case.output).reshape(-1, case.output.shape[-1]).max(axis=0), 1)
    samples = (case.output / gains).astype(np.float32)
    shape = ",".join(map(str, samples.shape[1:]))
    text = f"g (float[N,{shape}] x) => (float[N,{shape}] y) {{ [layer] y = MatMul(x, w) }}"
    model = imported(text, w=np.diag(gains).astype("f4"))
    sound = quantize_arrays(model, observed(model, samples), samples, Max()).model
    known = {key: case.labels[key] for key in ("sizes", "recipe") if key in case.labels}
    manifest = manifest_for({"y": samples}, **case.labels if is_labelled else known)
    limits = {}
    if make is outputs or not is_labelled:
        limits = (
            {"least_agreement": 95} if make is classification else {"largest_output_error": 0.1}
        )

    def status(int8):
        return exit_status(case, manifest, {"fp32": model, "int8": int8}, samples, limits)

    assert status(sound) == 0
    passed = [name for name in MUTATIONS if status(mutated(sound, *MUTATIONS[name])) == 0]
    assert passed == []


@pytest.mark.parametrize("make", [each for each in CASES if each is not outputs])
def test_a_reference_that_is_near_chance_is_a_fault(tmp_path, make):
    case = make(tmp_path)
    manifest = manifest_for({"y": case.output}, **case.labels)

    def faults(output):
        found = predicted(case.task, {"y": output} | case.fixed, (SIDE, SIDE), manifest=manifest)
        return Scorer(case.task, found, Truth(manifest)).faults()

    assert faults(case.output) == []
    wrong = np.abs(noise(*case.output.shape, seed=5))
    if isinstance(case.task, BoxDetection):
        wrong = case.output.copy()
        wrong[..., 5] = 1  # labels that count from 1
    (fault,) = faults(wrong)
    assert fault.startswith("FP32 ")

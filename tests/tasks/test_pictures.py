"""Semantic segmentation and restoration, from files of targets to their metrics."""

import cv2
import numpy as np
import pytest
from helpers import noise, pixels, refused, save_image
from PIL import Image
from predicted import predicted, scored

from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.data.datasets.image_dataset import Images
from narrowgauge.data.decode import decode
from narrowgauge.data.recipe import Recipe
from narrowgauge.evaluation.scoring import Scorer
from narrowgauge.evaluation.task import Truth
from narrowgauge.tasks.auto import AutoTask
from narrowgauge.tasks.restoration import Restoration
from narrowgauge.tasks.semantic_segmentation import SemanticSegmentation
from narrowgauge.tasks.settings import RestorationSettings, SegmentationSettings


def with_targets(folder, targets, size, recipe=None, without=0):
    """Images of this width and height, and the manifest that pairs them with `targets`."""
    for row in range(len(targets) + without):
        save_image(folder / f"images/{row}.jpg", pixels(*size[::-1], 3, seed=row))
    (folder / "targets").mkdir()
    for row, target in enumerate(targets):
        image = target if isinstance(target, Image.Image) else Image.fromarray(np.uint8(target))
        image.save(folder / f"targets/{row}.png")
    dataset = Images(evaluation=str(folder / "images"), evaluation_targets=str(folder / "targets"))
    (folder / "evaluation").mkdir()
    dataset.fetch(folder)
    inputs = ModelInputs.of(ModelInput(3, *size[::-1]))
    samples = dataset.read("evaluation", folder / "evaluation")
    return decode(samples, recipe or Recipe(), inputs, folder / "out")


MASK = np.array([[0, 0, 1, 1, 255], [0, 0, 1, 1, 255]])
RIGHT = np.array([[[0, 0, 1, 1, 2], [0, 0, 1, 1, 0]]])
WRONG = np.array([[[0, 1, 1, 1, 2], [0, 0, 1, 2, 0]]])
FORMS = {
    "logits, channels last": lambda mask: np.eye(3, dtype="f4")[mask],
    "logits, channels first": lambda mask: np.eye(3, dtype="f4")[mask].transpose(0, 3, 1, 2),
    "indices": lambda mask: mask,
    "indices in a plane": lambda mask: mask[:, None].astype(np.uint8),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_miou_worked_out_by_hand(tmp_path, form):
    manifest = with_targets(tmp_path, [MASK], (5, 2))
    summary = scored(AutoTask(), {"y": form(RIGHT)}, {"y": form(WRONG)}, (5, 2), manifest=manifest)
    # Class 0 has 3 of 4, and class 1 has 3 of 5. No pixel is labelled 2.
    assert (summary["miou"], summary["drop"], summary["pixel_accuracy"]) == (67.5, 32.5, 75)
    assert (summary["output_error"], summary["agreement"]) == (0.2, 80)


def test_a_palettes_indices_are_the_classes_and_an_image_without_a_mask_is_named(tmp_path):
    mask = Image.fromarray(np.uint8(MASK))
    mask.putpalette(pixels(768).tolist())
    manifest = with_targets(tmp_path, [mask], (5, 2), without=1)
    assert manifest.without_target == ["1.jpg"]
    assert scored(AutoTask(), {"y": RIGHT}, {"y": RIGHT}, (5, 2), manifest=manifest)["miou"] == 100


def test_a_foreground_plane_against_black_and_white_masks(tmp_path):
    manifest = with_targets(tmp_path, [255 * (MASK == 1)], (5, 2))
    outputs = {"y": np.float32(0.2 + 0.6 * (RIGHT == 1))[:, None]}
    assert scored(AutoTask(), outputs, outputs, (5, 2), manifest=manifest)["miou"] == 100


def test_logits_are_enlarged_as_opencv_does(tmp_path):
    logits = noise(1, 8, 12, 5)
    manifest = with_targets(tmp_path, [cv2.resize(logits[0], (48, 32)).argmax(axis=2)], (48, 32))
    summary = scored(AutoTask(), {"y": logits}, {"y": logits}, (48, 32), manifest=manifest)
    assert summary["pixel_accuracy"] > 99.8


def test_a_wrong_layout_is_refused():
    with refused("segmentation.layout=hwc"):
        task = SemanticSegmentation(SegmentationSettings("chw"))
        predicted(task, {"y": noise(1, 8, 12, 5)}, (12, 8))


@pytest.mark.parametrize(
    ("settings", "level"),
    [(RestorationSettings(), 10 * 128.553 / 255), (RestorationSettings("rgb"), 10 / 3**0.5)],
)
def test_psnr_worked_out_by_hand(tmp_path, settings, level):
    """Green is off by 10 in one picture and by 20 in the other. The border of 2 does not count."""
    references = pixels(2, 12, 16, 3) // 2
    recipe = Recipe(scale=127.5, mean=1, channels="bgr")
    manifest = with_targets(tmp_path, references, (8, 6), recipe)
    exact, changed = references.astype(float), references.astype(float)
    changed[..., 1] += np.reshape([10, 20], (2, 1, 1))
    changed[:, :2] = 255
    before, after = (
        {"y": each.transpose(0, 3, 1, 2)[:, ::-1] / 127.5 - 1} for each in (exact, changed)
    )
    summary = scored(AutoTask(restoration=settings), before, after, (8, 6), manifest=manifest)
    expected = np.mean(20 * np.log10(255 / (level * np.array([1, 2]))))
    assert (summary["psnr"], summary["drop"]) == pytest.approx((expected, 100 - expected), abs=1e-3)
    # Two drops that lie 6.02 dB apart, and Student's 12.706 for one degree of freedom.
    assert summary["drop_high"] - summary["drop"] == pytest.approx(12.706 * 3.0103, rel=1e-3)


def test_references_for_another_factor_are_refused(tmp_path):
    manifest = with_targets(tmp_path, pixels(1, 24, 32, 3), (8, 6))
    with refused("16x12", "32x24", "factor"):
        predicted(Restoration(), {"y": noise(1, 3, 12, 16)}, (8, 6), manifest=manifest)


def test_masks_that_are_numbered_otherwise_get_the_map_that_mends_them(tmp_path):
    manifest = with_targets(tmp_path, [[[0, 0, 30, 30, 7], [0, 0, 30, 30, 255]]], (5, 2))
    outputs = {"y": FORMS["logits, channels last"](RIGHT)}

    def scorer(**settings):
        task = SemanticSegmentation(SegmentationSettings(**settings))
        found = predicted(task, outputs, (5, 2), manifest=manifest)
        return Scorer(task, found, Truth(manifest)), found

    (fault,) = scorer()[0].faults()
    assert "segmentation.label_map={7:2,30:1}" in fault
    # With 7 as background, that class has 4 of 5 pixels. With it left out, all that count.
    for settings, miou in [
        ({"label_map": {7: 2, 30: 1}}, 100),
        ({"label_map": {30: 1}, "other_label": 0}, 90),
        ({"label_map": {0: 0, 30: 1}, "other_label": 255}, 100),
    ]:
        mended, found = scorer(**settings)
        assert (mended.faults(), mended.score(found).summary["miou"]) == ([], miou)

"""Masks and reference pictures, in each form that tools save them."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import pixels, refused, save_image
from PIL import Image, ImageFilter

from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.data.dataset import Sample, SampleSet
from narrowgauge.data.decode import decode
from narrowgauge.data.labels.targets import target_files, target_labelling, with_targets
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.stored.manifest import Manifest

ROWS, COLUMNS = np.mgrid[:40, :48]
DISCS = [np.uint8(np.hypot(ROWS - 14 - 3 * i, COLUMNS - 30 + 4 * i) < 10) for i in range(4)]
# Three classes, and a row to ignore. The last mask has only the background beside that.
CLASSES = [np.uint8(np.where(ROWS == 0, 255, disc * (i + 1) % 4)) for i, disc in enumerate(DISCS)]
COLOURS = np.uint8([[0, 0, 0], [200, 0, 0], [0, 200, 0]])


def stored(folder, images, suffixes=("png",), recipe=None):
    """The manifest of samples with these targets, which take the suffixes in turn."""
    samples = []
    for row, image in enumerate(images):
        path = folder / f"{row}.{suffixes[row % len(suffixes)]}"
        image.save(path, quality=90)
        samples.append(Sample(str(row), pixels(40, 48, 3).copy, target=path))
    inputs = ModelInputs.of(ModelInput(3, 40, 48))
    decode(SampleSet(samples), recipe or Recipe(), inputs, folder / ".out")
    manifest = Manifest.load(folder / ".out")
    assert target_labelling(target_files(folder)) == manifest.labelling()
    return manifest


def grey(values):
    return Image.fromarray(np.uint8(values))


def with_palette(indices, colours, **info):
    image = grey(indices)
    image.putpalette(np.uint8(colours).tobytes())
    image.info.update(info)
    return image


def with_alpha(colours, alpha):
    return grey(np.dstack([np.broadcast_to(colours, (40, 48, 3)), alpha]))


def blurred(disc):
    """Soft edges, which a cut at the middle undoes."""
    soft = np.asarray(grey(255 * disc).filter(ImageFilter.GaussianBlur(0.7)))
    return np.where(disc, soft.clip(128), soft.clip(0, 127))


BLACK_AND_WHITE = {
    "plain": lambda disc: grey(255 * disc),
    "not quite white": lambda disc: grey(254 * disc),
    "RGB": lambda disc: grey(255 * disc).convert("RGB"),
    "opaque RGBA": lambda disc: grey(255 * disc).convert("RGBA"),
    "one bit": lambda disc: Image.fromarray(disc > 0),
    "16 bits": lambda disc: Image.fromarray(np.uint16(disc) * 65535),
    "16 bits, to 255": lambda disc: Image.fromarray(np.uint16(disc) * 255),
    "antialiased": lambda disc: grey(blurred(disc)),
    "antialiased, 16 bits": lambda disc: Image.fromarray(np.uint16(blurred(disc)) * 257),
    "palette": lambda disc: with_palette(disc, [[0] * 3, [255] * 3]),
    "palette, white first": lambda disc: with_palette(1 - disc, [[255] * 3, [0] * 3]),
    "palette, transparent": lambda disc: with_palette(1 - disc, [[0] * 3] * 2, transparency=1),
    "alpha over black": lambda disc: with_alpha(0, 255 * disc),
    "soft alpha over red": lambda disc: with_alpha([255, 0, 0], blurred(disc)),
    "grey and alpha": lambda disc: with_alpha(255, 255 * disc).convert("LA"),
}


@pytest.mark.parametrize(
    ("form", "suffixes"),
    [
        *((name, ["png"]) for name in BLACK_AND_WHITE),
        *(("RGB", [suffix]) for suffix in ("jpg", "webp", "gif", "bmp")),
        ("plain", ["jpg", "png"]),
        ("16 bits", ["tif"]),
    ],
)
def test_black_and_white_masks_are_0_and_1(tmp_path, form, suffixes):
    discs = [*DISCS, 0 * DISCS[0]]
    manifest = stored(tmp_path, map(BLACK_AND_WHITE[form], discs), suffixes)
    assert manifest.labelling().kind == "masks"
    np.testing.assert_array_equal([manifest.mask(row) for row in range(5)], discs)


def test_each_black_and_white_mask_may_have_its_own_form(tmp_path):
    manifest = stored(tmp_path, [form(DISCS[0]) for form in BLACK_AND_WHITE.values()])
    for row in range(len(BLACK_AND_WHITE)):
        np.testing.assert_array_equal(manifest.mask(row), DISCS[0])


def test_the_masks_of_an_older_manifest_are_surveyed_as_it_is_read(tmp_path):
    older = replace(stored(tmp_path, [grey(255 * DISCS[0])], ["jpg"]), target_form=None)
    np.testing.assert_array_equal(older.mask(0), DISCS[0])


def test_cut_outs_serve_as_masks_and_as_pictures(tmp_path):
    photo = pixels(40, 48, 3)
    manifest = stored(tmp_path, [with_alpha(photo, 255 * disc) for disc in DISCS])
    assert manifest.labelling().may_be_masks
    np.testing.assert_array_equal(manifest.mask(1), DISCS[1])
    np.testing.assert_array_equal(manifest.picture(1), photo)


def packed(mask):
    """As an optimiser saves a grey mask: with a palette of just the levels that it has."""
    levels, indices = np.unique(mask, return_inverse=True)
    return with_palette(indices.reshape(mask.shape), levels.repeat(3))


@pytest.mark.parametrize(
    "form",
    [
        grey,
        packed,
        lambda mask: grey(mask).convert("RGB"),
        lambda mask: Image.fromarray(np.uint16(mask)),
        lambda mask: with_palette(mask, pixels(256, 3)),
        lambda mask: with_palette(mask, pixels(256, 3), transparency=0),
        lambda mask: with_palette(mask, np.zeros((256, 3))),
        lambda mask: with_palette(mask, np.arange(256).repeat(3) * 80 % 251),
        lambda mask: with_alpha(mask[..., None], 255 * (mask > 0)),
    ],
)
def test_index_masks_keep_their_classes_and_the_pixels_to_ignore(tmp_path, form):
    manifest = stored(tmp_path, map(form, CLASSES))
    assert manifest.labelling().kind == "masks"
    np.testing.assert_array_equal([manifest.mask(row) for row in range(4)], CLASSES)


def test_one_class_an_image_on_a_transparent_background(tmp_path):
    masks = [DISCS[0], 2 * DISCS[1]]
    manifest = stored(tmp_path, [with_palette(each, COLOURS, transparency=0) for each in masks])
    np.testing.assert_array_equal([manifest.mask(0), manifest.mask(1)], masks)


@pytest.mark.parametrize(
    "levels", [(0, 1, 250), (0, 128, 255), (0, 130, 181, 255), (0, 1, 65535), (0, 300, 700)]
)
def test_high_class_numbers_are_no_soft_edges(tmp_path, levels):
    masks = [np.uint16(levels)[(COLUMNS + 5 * row) // 8 % len(levels)] for row in range(3)]
    manifest = stored(tmp_path, map(Image.fromarray, masks))
    np.testing.assert_array_equal([manifest.mask(row) for row in range(3)], masks)


@pytest.mark.parametrize(
    ("masks", "suffix", "cause"),
    [
        ([grey(each % 255) for each in CLASSES], "jpg", "JPEG"),
        ([grey(COLOURS[each % 255 % 3]) for each in CLASSES], "png", "colour picture"),
        ([with_palette(DISCS[0], COLOURS[[0, n]]) for n in (1, 2)], "png", "different colours"),
        ([grey(DISCS[0]), grey(255 * DISCS[1])], "png", "none with both"),
        ([with_alpha(0, 100 * DISCS[0])], "png", "alpha channel"),
    ],
)
def test_masks_that_do_not_say_their_classes_are_refused(tmp_path, masks, suffix, cause):
    manifest = stored(tmp_path, masks, [suffix])
    assert manifest.labelling().kind == "masks"
    with refused(cause, f"0.{suffix}"):
        manifest.mask(0)


@pytest.mark.parametrize("colours", [4, 16, 256])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_picture_with_a_palette_is_its_colours(tmp_path, colours, mode):
    images = [grey(pixels(40, 48, 3, seed=row)).convert(mode).quantize(colours) for row in range(4)]
    manifest = stored(tmp_path, [images[0].convert(mode), *images[1:]])
    assert manifest.labelling().kind == "pictures"
    for row, image in enumerate(images):
        np.testing.assert_array_equal(manifest.picture(row), image.convert(mode))


def test_a_picture_of_16_bits_is_scaled(tmp_path):
    manifest = stored(tmp_path, [Image.fromarray(np.uint16(pixels(40, 48)) * 257)])
    np.testing.assert_array_equal(manifest.picture(0), pixels(40, 48))


def test_a_turned_mask_is_refused(tmp_path):
    with refused("48x40", "40x48", "exif_orientation"):
        stored(tmp_path, [grey(CLASSES[0].T)])


def test_a_mask_goes_only_to_the_image_of_its_own_subfolder(tmp_path):
    mask, shared = (save_image(tmp_path / name, DISCS[0]) for name in ("cat/1.png", "Two.png"))
    samples = [Sample(name, tmp_path) for name in ("cat/1.jpg", "dog/1.jpg", "dog/two.jpg")]
    assert [each.target for each in with_targets(samples, tmp_path, "")] == [mask, None, shared]


def test_thin_soft_strokes_may_be_either(tmp_path):
    strokes = grey(255 * (COLUMNS % 24 < 4)).filter(ImageFilter.GaussianBlur(0.9))
    manifest = stored(tmp_path, [strokes.rotate(20, Image.Resampling.BILINEAR)])
    assert (manifest.labelling().kind, manifest.labelling().may_be_masks) == ("pictures", True)


def test_real_masks_and_pictures_are_told_apart(real_data):
    kinds = {"coco/masks/val2017": "masks", "set5-x4/hr": "pictures", "orl-faces": "pictures"}
    for folder, kind in kinds.items():
        assert target_labelling(target_files(real_data / folder)).kind == kind

"""Each file in conf/preprocess against the real library, or a slow transcription of its formula."""

import math
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import pixels, refused
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from narrowgauge import pack_pixels
from narrowgauge.common.model_input import ModelInput
from narrowgauge.configuration.compose import compose
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.resize import resize

CONF = Path(__file__).parents[2] / "conf"
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def bilinear(x, rows, columns):
    """At exact fractional positions."""
    out = np.empty((len(rows), len(columns), x.shape[2]), object)
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            top, left = math.floor(row), math.floor(column)
            bottom, right = min(top + 1, x.shape[0] - 1), min(left + 1, x.shape[1] - 1)
            corners = x[[top, top, bottom, bottom], [left, right, left, right]].astype(object)
            down, across = row - top, column - left
            upper = corners[0] * (1 - across) + corners[1] * across
            out[i, j] = (
                upper * (1 - down) + (corners[2] * (1 - across) + corners[3] * across) * down
            )
    return out


def tensorflow1(x, height, width):
    rows = [Fraction(i * x.shape[0], height) for i in range(height)]
    return bilinear(x, rows, [Fraction(i * x.shape[1], width) for i in range(width)]).astype(float)


def tcbnn(x, height, width):
    rows = [Fraction(i * (x.shape[0] - 1), height) for i in range(height)]
    return bilinear(x, rows, [Fraction(i * (x.shape[1] - 1), width) for i in range(width)]) // 1


def nearest(x, height, width):
    rows = [math.floor(Fraction(i * x.shape[0], height)) for i in range(height)]
    columns = [math.floor(Fraction(j * x.shape[1], width)) for j in range(width)]
    return np.array([[x[row, column] for column in columns] for row in rows])


def stb(x, height, width):
    def mitchell(t):
        if t < 1:
            return (16 - 36 * t**2 + 21 * t**3) / 18
        return (32 - 60 * t + 36 * t**2 - 7 * t**3) / 18 if t < 2 else 0

    def catmull_rom(t):
        if t < 1:
            return 1 - 2.5 * t**2 + 1.5 * t**3
        return 2 - 4 * t + 2.5 * t**2 - 0.5 * t**3 if t < 2 else 0

    def matrix(old, new):
        weights = np.zeros((new, old))
        for i in range(new):
            for source in range(-3 * old, 4 * old):
                gap = abs(source + 0.5 - (i + 0.5) * old / new)
                weight = catmull_rom(gap) if new > old else mitchell(gap * new / old)
                weights[i, min(max(source, 0), old - 1)] += weight
        return weights / weights.sum(axis=1, keepdims=True)

    if x.shape[:2] == (height, width):
        return x
    out = np.einsum("ia,jb,abc->ijc", matrix(x.shape[0], height), matrix(x.shape[1], width), x)
    return np.floor(np.clip(out, 0, 255) + 0.5)


def opencv(x, height, width):
    return cv2.resize(x, (width, height), interpolation=cv2.INTER_LINEAR)


def pillow(x, height, width, method=Image.BILINEAR):
    return np.asarray(Image.fromarray(x).resize((width, height), method))


def pillow_bicubic(x, height, width):
    return pillow(x, height, width, Image.BICUBIC)


@pytest.mark.parametrize(
    ("method", "reference", "levels"),
    [
        ("pillow_bicubic", pillow_bicubic, 0),
        ("pillow_bilinear", pillow, 0),
        ("opencv_linear", opencv, 1),
        ("tensorflow1_bilinear", tensorflow1, 1e-4),
        ("tcbnn_bilinear", tcbnn, 0),
        ("nearest", nearest, 0),
        ("stb", stb, 1),
    ],
)
@example(sizes=(12, 14, 5, 6), margin=2)
@given(sizes=st.tuples(*[st.integers(1, 14)] * 4), margin=st.integers(0, 3))
def test_interpolation(method, reference, levels, sizes, margin):
    x, (height, width) = pixels(*sizes[:2], 3), sizes[2:]
    left, top = min(margin, width - 1), min(margin, height - 1)
    expected = reference(x, height, width)[top:, left:].astype(float)
    found = resize(Image.fromarray(x), (width, height), method, (left, top, width, height))
    assert np.abs(found - expected).max() <= levels
    grey = resize(Image.fromarray(x[..., 0]), (width, height), method, (left, top, width, height))
    assert np.array_equal(grey, found[..., 0])


def letterboxed(x, pad=128):
    canvas = np.full((32, 32, 3), pad)
    canvas[5:26] = opencv(x, 21, 32)
    return canvas


def as_paddleocr_does(x):
    return np.pad(opencv(x, 48, 74)[..., ::-1] / 127.5 - 1, [(0, 0), (0, 320 - 74), (0, 0)])


def at_top_left(x, pad):
    """Both makers round the scaled size down: 50 * 32 / 77 is 20.8."""
    return np.pad(opencv(x, 20, 32), [(0, 12), (0, 0), (0, 0)], constant_values=pad)


# Name: the image's shape, the model's HWC shape, its layout, the HWC reference, and the tolerance.
# A 50x77 image with its short side at 256 is 394 wide; at 16, 24 wide.
RECIPES = {
    "plain": ((9, 7, 3), (9, 7, 3), "hwc", lambda x: x / 255, 1e-6),
    "raw": ((32, 32, 3), (32, 32, 3), "chw", lambda x: x, 0),
    "mnist": ((28, 28), (28, 28, 1), "chw", lambda x: x[..., None] / 255, 1e-6),
    "ssd": ((300, 300, 3), (300, 300, 3), "chw", lambda x: 2.0 * x / 255 - 1, 1e-6),
    "tcbnn_mnist": (
        (28, 28),
        (28, 28, 1),
        "chw",
        lambda x: (x[..., None] / 255 - 0.1307) / 0.3081,
        1e-6,
    ),
    "tcbnn_cifar10": (
        (32, 32, 3),
        (32, 32, 3),
        "chw",
        lambda x: (x / 255 - [0.4914, 0.4822, 0.4465]) / [0.2470, 0.2435, 0.2616],
        1e-6,
    ),
    "tcbnn_raw": ((50, 77, 3), (224, 224, 3), "hwc", lambda x: nearest(x, 224, 224), 0),
    "tcbnn_imagenet": (
        (50, 79, 3),
        (14, 14, 3),
        "chw",
        lambda x: (tcbnn(x, 16, 25)[1:15, 5:19].astype(float) / 255 - MEAN) / STD,
        1e-6,
    ),
    "tensorflow1": (
        (50, 77, 3),
        (9, 12, 3),
        "hwc",
        lambda x: tensorflow1(x, 9, 12) / 127.5 - 1,
        1e-6,
    ),
    "caffe": (
        (50, 77, 3),
        (9, 12, 3),
        "chw",
        lambda x: (stb(x, 9, 12) - [123, 117, 104])[..., ::-1],
        1,
    ),
    "imagenet": (
        (50, 77, 3),
        (224, 224, 3),
        "chw",
        lambda x: (pillow_bicubic(x, 256, 394)[16:240, 85:309] / 255 - MEAN) / STD,
        1e-6,
    ),
    "torchvision": (
        (78, 50, 3),
        (224, 224, 3),
        "chw",
        lambda x: (pillow(x, 399, 256)[88:312, 16:240] / 255 - MEAN) / STD,
        1e-6,
    ),
    "inception": ((50, 77, 3), (9, 12, 3), "hwc", lambda x: pillow(x, 9, 12) / 127.5 - 1, 1e-6),
    "opencv": ((50, 77, 3), (9, 12, 3), "hwc", lambda x: opencv(x, 9, 12)[..., ::-1] / 255, 0.004),
    "yolo": ((50, 77, 3), (32, 32, 3), "chw", lambda x: opencv(x, 32, 32) / 255, 0.004),
    "yolo_letterbox": ((50, 77, 3), (32, 32, 3), "chw", lambda x: letterboxed(x) / 255, 0.004),
    "ultralytics": ((50, 77, 3), (32, 32, 3), "chw", lambda x: letterboxed(x, 114) / 255, 0.004),
    "ultralytics_classify": (
        (50, 77, 3),
        (16, 16, 3),
        "chw",
        lambda x: pillow(x, 16, 24)[:, 4:20] / 255,
        1e-6,
    ),
    "detr": ((50, 77, 3), (9, 12, 3), "chw", lambda x: (pillow(x, 9, 12) / 255 - MEAN) / STD, 1e-6),
    "yolox": ((50, 77, 3), (32, 32, 3), "chw", lambda x: at_top_left(x, 114)[..., ::-1], 1),
    "scrfd": ((50, 77, 3), (32, 32, 3), "chw", lambda x: (at_top_left(x, 0) - 127.5) / 128, 0.008),
    "paddleocr": ((50, 77, 3), (48, 320, 3), "chw", as_paddleocr_does, 0.008),
}


@pytest.mark.parametrize("name", sorted(path.stem for path in (CONF / "preprocess").iterdir()))
def test_recipe(name):
    shape, (height, width, channels), layout, reference, tolerance = RECIPES[name]
    settings = {"mean": [123, 117, 104]} if name == "caffe" else {}
    params = {"use": {"preprocess": name}, "precisions": ["fp32"], "preprocess": settings}
    recipe = compose(CONF, params, Path()).sections["preprocess"].target
    assert recipe.layout in ("auto", layout)
    x, target = pixels(*shape), ModelInput(channels, height, width, layout)
    made = recipe.pixels(Image.fromarray(x), target)
    tensor = recipe.tensor(made, target)
    assert (tensor.dtype, tensor.shape, tensor.flags.c_contiguous) == ("f4", target.shape, True)
    found = tensor.transpose(1, 2, 0) if layout == "chw" else tensor
    assert np.abs(found - reference(x)).max() <= tolerance
    assert np.abs(recipe.undo(tensor, layout) - made.astype(float)).max() <= 0.5001


def test_a_colour_image_for_a_grey_model_is_its_luma():
    recipe, target = Recipe(scale=1), ModelInput(1, 1, 1)
    made = recipe.pixels(Image.new("RGB", (1, 1), (200, 100, 50)), target)
    assert made.item() == round(0.299 * 200 + 0.587 * 100 + 0.114 * 50)


def test_a_recipe_that_cannot_serve_the_model_is_refused():
    with refused("3x4x4", "1x4x4"):
        Recipe(mean=(1, 2, 3)).check(ModelInput(1, 4, 4))
    with refused("uint8", "preprocess.scale=1"):
        Recipe().check(ModelInput(3, 4, 4, dtype="uint8"))


def test_a_sliver_is_refused_before_it_is_enlarged():
    with refused("would be resized", "limit"):
        Recipe("centre_crop").pixels(Image.new("L", (1, 60000)), ModelInput(3, 224, 224))


def test_packed_pixels():
    packed = pack_pixels(np.uint8([[[1, 2, 3], [255, 0, 128]]]))
    assert packed.tolist() == [[0x030201, 0x8000FF]]
    assert packed.tobytes() == bytes([1, 2, 3, 0, 255, 0, 128, 0])

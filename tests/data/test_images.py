import io
import struct
import zlib
from contextlib import suppress

import cv2
import numpy as np
import pytest
from helpers import pixels, refused
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from narrowgauge import NarrowgaugeError
from narrowgauge.common.model_input import ModelInput
from narrowgauge.data.files.images import load_image
from narrowgauge.data.recipe import Recipe


def rgb(path):
    image = load_image(path)
    target, recipe = ModelInput(3, image.height, image.width, "hwc"), Recipe(scale=1)
    return recipe.tensor(recipe.pixels(image, target), target)


def palette():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 10, 200, 30])
    return image


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (8, 8), 77), "JPEG", [77, 77, 77]),
        (Image.new("1", (8, 8), 1), "PNG", [255, 255, 255]),
        (Image.new("LA", (8, 8), (77, 9)), "PNG", [77, 77, 77]),
        (palette(), "PNG", [10, 200, 30]),
        (palette(), "GIF", [10, 200, 30]),
        (Image.new("RGBA", (8, 8), (10, 200, 30, 0)), "PNG", [10, 200, 30]),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", [255, 0, 0]),
        (Image.new("I;16", (8, 8), 257 * 100), "PNG", [100, 100, 100]),
        (Image.new("I;16", (8, 8), 257 * 100), "TIFF", [100, 100, 100]),
        (Image.new("RGB", (8, 8), (10, 200, 30)), "BMP", [10, 200, 30]),
        (Image.new("RGB", (8, 8), (10, 200, 30)), "TGA", [10, 200, 30]),
    ],
)
def test_every_kind_of_image_has_its_colours_whatever_its_name(tmp_path, image, kind, colour):
    image.save(tmp_path / "x.JPEG", kind)
    assert np.array_equal(rgb(tmp_path / "x.JPEG"), np.full((8, 8, 3), colour))


def test_sixteen_bit_colour(tmp_path):
    cv2.imwrite(str(tmp_path / "x.png"), np.full((2, 2, 3), [30 * 257, 200 * 257, 2570], np.uint16))
    assert rgb(tmp_path / "x.png")[0, 0].tolist() == [10, 200, 30]


@given(maxval=st.integers(1, 65535), magic=st.sampled_from([2, 3, 5, 6]))
def test_pnm_with_any_maxval(tmp_path, maxval, magic):
    values = np.linspace(0, maxval, 12).astype(int).reshape(1, -1, 3 if magic in (3, 6) else 1)
    body = values.astype(">u2" if maxval > 255 else "u1").tobytes()
    if magic < 5:
        body = " ".join(map(str, values.flat)).encode()
    header = f"P{magic}\n# a comment\n{values.shape[1]} 1\n{maxval}\n"
    (tmp_path / "x").write_bytes(header.encode() + body)
    assert np.abs(rgb(tmp_path / "x") - values * 255 / maxval).max() <= 0.505


def test_real_pnm_files_match_opencv(real_data):
    paths = sorted((real_data / "pnm").iterdir())
    assert paths
    for path in paths:
        assert np.array_equal(rgb(path), cv2.imread(str(path))[..., ::-1])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_as_by_opencv_unless_switched_off(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels(8, 16)).save(tmp_path / "x.jpg", exif=exif)
    for upright, flags in ((True, 0), (False, cv2.IMREAD_IGNORE_ORIENTATION)):
        expected = cv2.imread(str(tmp_path / "x.jpg"), cv2.IMREAD_GRAYSCALE | flags)
        assert np.array_equal(load_image(tmp_path / "x.jpg", upright=upright), expected)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "TIFF", "WEBP"])
def test_several_frames_are_refused(tmp_path, kind):
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    first.save(tmp_path / "x", kind, save_all=True, append_images=[second])
    with refused("several frames"):
        load_image(tmp_path / "x")


@pytest.mark.parametrize("kind", ["MPO", "TIFF"])
def test_a_preview_after_the_picture_is_no_frame(tmp_path, kind):
    preview = Image.new("L", (4, 4), 0)
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    Image.new("L", (8, 8), 77).save(tmp_path / "x", kind, save_all=True, append_images=[preview])
    assert np.array_equal(load_image(tmp_path / "x"), np.full((8, 8), 77))


def png_header(width, height):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (png_header(9000, 9000), "limit of 80,000,000"),
        (png_header(90000, 90000), "limit of 80,000,000"),
        (b"P6 8000 8000 255 abc", "more than the file holds"),
        (b"<html>", "not an image"),
        (b"", "not an image"),
    ],
)
def test_bad_images_give_their_reason(tmp_path, content, reason):
    (tmp_path / "x.png").write_bytes(content)
    with refused(reason):
        load_image(tmp_path / "x.png")


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@given(kind=st.sampled_from(["JPEG", "PNG", "BMP", "PPM", "GIF"]), data=st.data())
def test_a_damaged_image_raises_only_our_error(tmp_path, kind, data):
    buffer = io.BytesIO()
    Image.fromarray(pixels(4, 4, 3)).save(buffer, kind)
    content = bytearray(buffer.getvalue())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    (tmp_path / "x").write_bytes(content[: data.draw(st.integers(len(content) // 2, len(content)))])
    with suppress(NarrowgaugeError):
        assert load_image(tmp_path / "x").mode in ("L", "RGB")

"""Depth, optical flow and colour masks, in the files that their makers write."""

import cv2
import numpy as np
import pytest
from helpers import noise, pixels, refused, save_image
from PIL import Image

from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.data.dataset import Sample, SampleSet
from narrowgauge.data.datasets.image_dataset import Images
from narrowgauge.data.decode import decode
from narrowgauge.data.labels.target_palette import Palette
from narrowgauge.data.labels.target_rules import TargetReading, TargetRules
from narrowgauge.data.labels.targets import target_labelling, with_targets
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import first_images

DEPTH = np.exp(noise(12, 16))
FLOW = np.rint(640 * noise(12, 16, 2)) / 64


def stored(folder, *paths, **reading):
    samples = [Sample(each.stem, pixels(12, 16, 3).copy, target=each) for each in paths]
    inputs = ModelInputs.of(ModelInput(3, 12, 16))
    rules = TargetRules(TargetReading(**reading))
    decode(SampleSet(samples), Recipe(), inputs, folder / ".out", rules=rules)
    return Manifest.load(folder / ".out")


def by_opencv(path, values):
    assert cv2.imwrite(str(path), values[..., ::-1] if values.ndim == 3 else values)


def with_third(flow, third):
    return np.dstack([flow, np.broadcast_to(third, flow.shape[:2])])


DEPTH_FILES = {
    "opencv.pfm": lambda path: by_opencv(path, DEPTH),
    "big-endian.pfm": lambda path: path.write_bytes(
        b"Pf\n16 12\n1.0\n" + DEPTH[::-1].astype(">f4").tobytes()
    ),
    "three equal channels.pfm": lambda path: by_opencv(path, np.dstack([DEPTH] * 3)),
    "hw.npy": lambda path: np.save(path, DEPTH.astype(float)),
    "1hw.npy": lambda path: np.save(path, DEPTH[None]),
    "hw1.npy": lambda path: np.save(path, np.asfortranarray(DEPTH[..., None], ">f4")),
}
FLOW_FILES = {
    "middlebury.flo": lambda path: cv2.writeOpticalFlow(str(path), FLOW),
    "kitti.png": lambda path: by_opencv(path, np.uint16(with_third(64 * FLOW + 2**15, 1))),
    "things.pfm": lambda path: by_opencv(path, np.float32(with_third(FLOW, 0))),
    "hw2.npy": lambda path: np.save(path, FLOW),
    "2hw.npy": lambda path: np.save(path, FLOW.transpose(2, 0, 1)),
}


@pytest.mark.parametrize("name", [*DEPTH_FILES, *FLOW_FILES])
def test_each_format_gives_the_same_numbers(tmp_path, name):
    (DEPTH_FILES | FLOW_FILES)[name](tmp_path / name)
    kind, expected = ("depth", DEPTH[None]) if name in DEPTH_FILES else ("flow", FLOW.T.mT)
    manifest = stored(tmp_path, tmp_path / name)
    assert manifest.labelling().kind == target_labelling([tmp_path / name]).kind == kind
    np.testing.assert_array_equal(manifest.numbers(0, len(expected)), expected)


def test_a_png_keeps_all_its_levels(tmp_path):
    levels = np.uint16(3000 * DEPTH)
    by_opencv(tmp_path / "a.png", levels)
    manifest = stored(tmp_path, tmp_path / "a.png")
    assert manifest.labelling().kind == "depth"
    np.testing.assert_array_equal(manifest.numbers(0, 1)[0], levels)
    # A photograph of 16 bits is no flow.
    by_opencv(tmp_path / "a.png", np.uint16(pixels(12, 16, 3)) * 257)
    np.testing.assert_array_equal(
        stored(tmp_path, tmp_path / "a.png").picture(0), pixels(12, 16, 3)
    )


def test_each_formats_mark_for_unknown(tmp_path):
    is_known = DEPTH > 1
    cv2.writeOpticalFlow(str(tmp_path / "a.flo"), np.where(is_known[..., None], FLOW, 1e10))
    by_opencv(tmp_path / "b.png", np.uint16(with_third(64 * FLOW + 2**15, is_known)))
    by_opencv(tmp_path / "c.pfm", np.where(is_known, DEPTH, np.inf))
    for name, channels in {"a.flo": 2, "b.png": 2, "c.pfm": 1}.items():
        found = stored(tmp_path, tmp_path / name).numbers(0, channels)
        assert (np.isnan(found) == ~is_known).all()


@pytest.mark.parametrize("name", [*DEPTH_FILES, *FLOW_FILES])
def test_a_file_that_is_cut_is_refused(tmp_path, name):
    path = tmp_path / name
    (DEPTH_FILES | FLOW_FILES)[name](path)
    whole = path.read_bytes()
    for length in (0, 3, 9, 30, len(whole) // 2):
        path.write_bytes(whole[:length])
        with refused(name):
            stored(tmp_path, path)


def test_targets_of_the_wrong_size_or_kind_are_refused(tmp_path):
    def saved(name, values):
        np.save(tmp_path / name, values)
        return tmp_path / name

    assert stored(tmp_path, saved("half.npy", DEPTH[::2, ::2])).numbers(0, 1).shape == (1, 6, 8)
    with refused("cut.npy", "it is 16x9, and the image is 16x12"):
        stored(tmp_path, saved("cut.npy", DEPTH[3:]))
    with refused("it is 16x9"):
        stored(tmp_path, save_image(tmp_path / "cut.png", pixels(9, 16)), fits_image=True)
    with refused("(12, 16, 3)"):
        stored(tmp_path, saved("colours.npy", noise(12, 16, 3)))
    with refused("objects.npy"):
        stored(tmp_path, saved("objects.npy", np.array([{}])))
    with refused("a.npy", "b.npy", "one kind"):
        stored(tmp_path, saved("a.npy", DEPTH), saved("b.npy", FLOW))
    with refused("depth", "task=depth"):
        stored(tmp_path, saved("a.npy", DEPTH)).picture(0)


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_pair_of_images_fills_six_channels(tmp_path, layout, as_bytes):
    first, second = pixels(12, 16, 3), pixels(12, 16, seed=1)
    save_image(tmp_path / "frame10.png", first)
    save_image(tmp_path / "frame11.png", second)
    cv2.writeOpticalFlow(str(tmp_path / "flow10.flo"), FLOW)
    (tmp_path / "pairs.csv").write_text("image1,image2,flow\nframe10.png,frame11.png,flow10.flo\n")
    dataset = Images(evaluation=str(tmp_path / "pairs.csv"))
    assert tmp_path / "flow10.flo" in dataset.local_files("evaluation")
    (tmp_path / "evaluation").mkdir()
    dataset.fetch(tmp_path)
    inputs = ModelInputs.of(ModelInput(6, 12, 16, layout))
    samples = dataset.read_for(inputs, "evaluation", tmp_path / "evaluation")
    recipe = Recipe(scale=1, mean=(1, 2, 3), channels="bgr")
    manifest = decode(samples, recipe, inputs, tmp_path / ".out", as_bytes=as_bytes)
    expected = np.dstack([(np.atleast_3d(x) - [1.0, 2, 3])[..., ::-1] for x in (first, second)])
    tensor = first_images(manifest)[0]
    np.testing.assert_array_equal(
        tensor if layout == "hwc" else tensor.transpose(1, 2, 0), expected
    )
    np.testing.assert_array_equal(recipe.undo(tensor, layout)[..., :3], first)
    assert manifest.labelling().kind == "flow"
    with refused("a pair", "image1,image2"):
        decode(SampleSet([Sample("a", tmp_path / "frame10.png")]), recipe, inputs, tmp_path / ".b")


CLASSES = {"sky": (128, 128, 128), "Side walk": (0, 0, 192), "car": (64, 0, 128)}
PALETTES = {
    "CamVid": ("", "{r} {g} {b}\t\t{name}"),
    "CamVid with a header": ("r,g,b,name", "{r} {g} {b}\t{name}"),
    "CVAT": ("# label:color_rgb:parts:actions", "{name}:{r},{g},{b}::"),
    "CSV": ("name,r,g,b", "{name},{r},{g},{b}"),
    "CSV without a header": ("", '"{name}", {r}, {g}, {b},'),
    "semicolons": ("sep=;\nBlue;Green;Red;Class Name;notes", "{b};{g};{r};{name};7"),
    "all quoted": ("", '"{name}";"{r}";"{g}";"{b}"'),
    "ids": ("", "{id},{name},{r},{g},{b}"),
}


@pytest.mark.parametrize("form", PALETTES)
@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n\r\n")])
def test_colour_masks_become_classes(tmp_path, form, start, end):
    header, line = PALETTES[form]
    rows = enumerate(CLASSES.items())
    lines = [line.format(id=i, name=name, r=r, g=g, b=b) for i, (name, (r, g, b)) in rows]
    path = tmp_path / "colours.txt"
    path.write_bytes((start + end.join([header, *lines])).encode())
    classes = pixels(12, 16) % 3
    colours = np.uint8(list(CLASSES.values()))[classes]
    save_image(tmp_path / "a.png", colours)
    Image.fromarray(colours).quantize().save(tmp_path / "b.png")
    manifest = stored(tmp_path, tmp_path / "a.png", tmp_path / "b.png", palette=str(path))
    assert (manifest.labelling().kind, manifest.classes) == ("masks", list(CLASSES))
    for row in range(2):
        np.testing.assert_array_equal(manifest.mask(row), classes)


def test_ids_and_names_join_colours_and_faults_have_their_place(tmp_path):
    path = tmp_path / "colours.csv"

    def palette(text):
        path.write_text(text)
        return Palette.read(path)

    assert palette("0 0 1 car\n0 0 2 bus\n0 0 3 car").labels == {1: 0, 2: 1, 3: 0}
    assert palette("id,r,g,b\n255,0,0,1\n0,0,0,2").labels == {1: 255, 2: 0}
    for text in ("car,0,0,1\nbus,0,0", "car,0,0,1\nbus,0,0,256", "car,0,0,1\nbus,0,0,1"):
        with refused("colours.csv, line 2"):
            palette(text)
    with refused("no colours"):
        palette("name,r,g,b")
    palette("car,0,0,0")
    mask = np.zeros((12, 16, 3), np.uint8)
    mask[3, 5] = 1, 2, 3
    with refused("a.png", "1,2,3 at x=5, y=3", "colours.csv"):
        stored(tmp_path, save_image(tmp_path / "a.png", mask), palette=str(path))
    with refused("segmentation.palette"):
        stored(tmp_path, tmp_path / "a.png").mask(0)


def test_a_target_may_have_a_word_after_its_images_stem(tmp_path):
    paths = [save_image(tmp_path / f"0016E5_{row}_L.png", pixels(2, 2)) for row in (1, 11)]
    samples = [Sample(f"0016E5_{row}.png", tmp_path) for row in (1, 11, 2)]
    assert [each.target for each in with_targets(samples, tmp_path, "")] == [*paths, None]

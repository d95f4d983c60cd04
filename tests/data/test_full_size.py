"""What keeps large sets cheap must give what the plain way gives."""

import hashlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import pixels, save_image
from hypothesis import given
from hypothesis import strategies as st

from narrowgauge import BatchStream
from narrowgauge.common.feeds import TensorSpec
from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.data.dataset import Sample, SampleSet
from narrowgauge.data.datasets.batch_dataset import Batches
from narrowgauge.data.datasets.image_dataset import Images
from narrowgauge.data.decode import decode
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.selection import Draw, draw
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import first_images, stored_feeds


def drawn_by_the_first_release(labels, count, seed):
    def shuffled(*key):
        return hashlib.sha256(repr((seed, *key)).encode()).digest()

    taken, turns = Counter(), []
    for row in sorted(range(len(labels)), key=shuffled):
        label = labels[row]
        turns.append((taken[label], shuffled(label, taken[label]), row))
        taken[label] += 1
    return [row for *_, row in sorted(turns)[:count]]


@given(st.lists(st.none() | st.integers(0, 5), max_size=60), st.integers(1, 70), st.integers(0, 99))
def test_the_draw_is_the_first_releases(labels, count, seed):
    samples = [Sample(str(row), Path(), label) for row, label in enumerate(labels)]
    rows = [int(each.name) for each in draw(samples, count, seed)]
    assert rows == drawn_by_the_first_release(labels, count, seed)


def test_only_the_drawn_images_of_a_list_are_touched(tmp_path):
    labels = [row % 7 for row in range(500)]
    rows = drawn_by_the_first_release(labels, 5, 0)
    for row in rows:
        save_image(tmp_path / f"{row}.png", pixels(4, 4, 3))
    (listed := tmp_path / "list.txt").write_text("".join(f"{r}.png,{r % 7}\n" for r in range(500)))
    dataset = Images(calibration=str(listed), evaluation=None)
    files = list(dataset.files_behind("calibration", Draw(5, 0)))
    assert files == [listed, *(tmp_path / f"{row}.png" for row in rows)]


@pytest.mark.parametrize("layout", ["chw", "hwc"])
@pytest.mark.parametrize(
    "recipe",
    [
        Recipe("letterbox", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), channels="bgr"),
        Recipe("centre_crop", interpolation="opencv_linear", scale=127.5, mean=1),
    ],
)
def test_bytes_give_the_same_tensors_in_a_quarter_of_the_space(tmp_path, recipe, layout):
    images = [pixels(50, 70, 3 if row else 1, seed=row) for row in range(5)]
    samples = SampleSet([Sample(str(r), each.copy, r) for r, each in enumerate(images)])
    inputs = ModelInputs.of(ModelInput(3, 64, 64, layout))
    found, sizes = [], []
    for name in ("floats", "bytes"):
        decode(samples, recipe, inputs, tmp_path / name, per_file=2, as_bytes=name == "bytes")
        manifest = Manifest.load(tmp_path / name)
        found.append(np.stack([first_images(manifest)[row] for row in range(5)]).tobytes())
        sizes.append(sum((tmp_path / name / file).stat().st_size for file in manifest.files))
    assert found[0] == found[1]
    assert sizes[1] / sizes[0] == pytest.approx(0.25, abs=0.002)
    streams = [list(BatchStream(tmp_path / name, 3)) for name in ("floats", "bytes")]
    np.testing.assert_equal(*streams)
    assert streams[1][1].labels.tolist() == [3, 4]
    again = Batches(evaluation=str(tmp_path / "bytes")).read("evaluation", tmp_path).samples
    assert np.stack([each.source() for each in again]).tobytes() == found[0]
    assert [each.label for each in again] == [0, 1, 2, 3, 4]

    feeds = stored_feeds(manifest, [TensorSpec("x", (None, *inputs.image.shape), np.dtype("f"))])
    arrays, tables = feeds.compact_batch(range(5))
    assert arrays["x"].dtype == np.uint8
    assert np.take_along_axis(tables["x"], arrays["x"][..., None], -1).tobytes() == found[0]


class Standardised(Recipe):
    def tensor(self, pixels, target):
        return super().tensor(pixels, target) - pixels.mean(dtype=np.float32)


@pytest.mark.parametrize(
    ("recipe", "last"),
    [
        (Recipe("stretch"), np.full((3, 4, 4), 0.123, np.float32)),
        (Recipe("stretch", interpolation="tensorflow1_bilinear"), pixels(7, 7, 3)),
        (Standardised("stretch"), pixels(7, 7, 3)),
    ],
)
def test_floats_are_never_rounded_to_bytes(tmp_path, recipe, last):
    samples = SampleSet([Sample("one", pixels(5, 5, 3).copy), Sample("two", last.copy)])
    inputs = ModelInputs.of(ModelInput(3, 4, 4))
    written = []
    for folder, as_bytes in ((tmp_path / "floats", False), (tmp_path / "bytes", True)):
        decode(samples, recipe, inputs, folder, as_bytes=as_bytes)
        written.append({path.name: path.read_bytes() for path in folder.iterdir()})
    assert written[0] == written[1]

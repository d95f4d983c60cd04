import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import noise, pixels, read_as_tensorrt_does, refused, save_image
from PIL import Image

from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.data.dataset import Sample, SampleSet
from narrowgauge.data.decode import decode
from narrowgauge.data.files.image_list import read_image_list
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.selection import draw
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.runner.parallel import QUEUED_PER_WORKER, ordered_map

STRETCH, TARGET = Recipe("stretch"), ModelInputs.of(ModelInput(3, 8, 8))


@pytest.fixture
def images(tmp_path):
    for row in range(12):
        save_image(tmp_path / f"in/{row}.png", pixels(10 + row, 30, 3, seed=row))
    (tmp_path / "in/list.txt").write_text("".join(f"{row}.png,{row}\n" for row in range(12)))
    return SampleSet(read_image_list(tmp_path / "in/list.txt"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_bytes_do_not_depend_on_the_workers(tmp_path, images):
    large = ModelInputs.of(ModelInput(3, 300, 300))  # one sample a task
    for workers in (1, 5):
        decode(images, STRETCH, large, tmp_path / str(workers), per_file=5, workers=workers)
    assert contents(tmp_path / "1") == contents(tmp_path / "5")
    assert len(contents(tmp_path / "1")) == 4


def test_workers_stay_a_bounded_way_ahead():
    taken = []
    results = ordered_map(str, (taken.append(row) or row for row in range(1000)), workers=2)
    assert next(results) == "0"
    assert len(taken) == 2 * QUEUED_PER_WORKER


def test_unreadable_images_are_listed_at_once_and_skipped_only_on_request(tmp_path, images):
    decode(images, STRETCH, TARGET, tmp_path / "out")
    before = contents(tmp_path / "out")
    (tmp_path / "in/2.png").unlink()
    (tmp_path / "in/9.png").write_bytes((tmp_path / "in/9.png").read_bytes()[:200])
    with refused("2 of 12", "line 3: 2.png", "line 10: 9.png", "dataset.skip_unreadable"):
        decode(images, STRETCH, TARGET, tmp_path / "out")
    assert contents(tmp_path / "out") == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]

    decode(images, STRETCH, TARGET, tmp_path / "out", skip_unreadable=True)
    assert Manifest.load(tmp_path / "out").skipped == ["2.png", "9.png"]
    assert read_as_tensorrt_does(tmp_path / "out")[1] == [0, 1, 3, 4, 5, 6, 7, 8, 10, 11]


def test_too_little_disk_is_refused_with_the_size(tmp_path, images, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with refused("needs 13.0 MB", "1.0 MB is free"):
        decode(images, STRETCH, ModelInputs.of(ModelInput(3, 300, 300)), tmp_path / "out/deeper")
    assert not (tmp_path / "out").exists()


def test_a_shape_that_the_model_does_not_take_names_both(tmp_path, images):
    with refused("line 1", "3x10x30", "3x8x8"):
        decode(images, Recipe(), TARGET, tmp_path / "out", skip_unreadable=True)
    with refused("8x8x3", "3x8x8"):
        decode(SampleSet([Sample("a", noise(8, 8, 3).copy)]), Recipe(), TARGET, tmp_path / "out")


def test_ready_made_tensors_must_be_finite(tmp_path):
    samples = [Sample("bad", np.full((3, 8, 8), np.nan).copy), Sample("good", noise(3, 8, 8).copy)]
    with refused("bad: it holds NaN"):
        decode(SampleSet(samples), Recipe(), TARGET, tmp_path / "out")


def test_the_same_picture_in_another_format_has_the_same_hash(tmp_path):
    arrays = {"a.png": pixels(9, 9, 3), "a.bmp": pixels(9, 9, 3), "b.png": pixels(9, 9, 3, seed=1)}
    samples = [Sample(name, save_image(tmp_path / name, array)) for name, array in arrays.items()]
    first, second, third = decode(SampleSet(samples), STRETCH, TARGET, tmp_path / "out").hashes
    assert first == second != third


def test_reduced_jpeg_decoding_is_close_and_not_the_default(tmp_path):
    smooth = Image.fromarray(pixels(4, 4, 3)).resize((640, 480), Image.BICUBIC)
    samples = SampleSet([Sample("a", save_image(tmp_path / "a.jpg", np.asarray(smooth)))])
    tensors = []
    for recipe in (STRETCH, replace(STRETCH, reduced_jpeg=True)):
        decode(samples, recipe, ModelInputs.of(ModelInput(3, 50, 50)), tmp_path / "out")
        tensors.append(read_as_tensorrt_does(tmp_path / "out")[0])
    assert 0 < np.abs(tensors[0] - tensors[1]).mean() < 2 / 255


def test_the_draw_is_seeded_and_spread_over_the_classes():
    samples = [Sample(str(row), None, min(row // 30, 9)) for row in range(1000)]
    drawn = draw(samples, 25, seed=0)
    assert sorted(Counter(sample.label for sample in drawn).values()) == [2] * 5 + [3] * 5
    assert drawn == draw(samples, 25, seed=0) != draw(samples, 25, seed=1)
    assert {sample.label for sample in draw(samples, 5, seed=0)} != {0, 1, 2, 3, 4}
    assert sorted(int(sample.name) for sample in draw(samples, 2000, 0)) == list(range(1000))


def test_unlabelled_samples_are_drawn_from_the_whole_list():
    drawn = draw([Sample(str(row), None) for row in range(1000)], 100, seed=0)
    assert {int(sample.name) // 100 for sample in drawn} == set(range(10))

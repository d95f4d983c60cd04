"""Video files as samples. Each frame shows its own number, as a row of black and white squares."""

import re
import shlex
import shutil
import zipfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from helpers import pixels, refused, save_image
from PIL import Image
from projects import narrowgauge, repro, save_inputs, summary

from narrowgauge.commands import quantize
from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.data.dataset import Sample, SampleSet
from narrowgauge.data.datasets.detection_dataset import Detection
from narrowgauge.data.datasets.image_dataset import Images
from narrowgauge.data.decode import decode
from narrowgauge.data.files import video as video_file
from narrowgauge.data.files.video import Video
from narrowgauge.data.frames import spread_frames, stretch_of, with_frames
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.selection import Draw
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import first_images
from narrowgauge.quantize.split import choosing_and_held_back, fitted_and_unseen

RATE = 10


def numbered(number):
    bits = (number >> np.arange(16) & 1).reshape(2, 8).astype(np.uint8) * 255
    return np.kron(bits, np.ones((8, 8), np.uint8))[..., None].repeat(3, 2)


def number_of(picture):
    return int((picture[4::8, 4::8, 0].ravel() > 127) @ (1 << np.arange(16)))


def save_video(path, frames, codec="libx264", *, settings="", file_options=None, turn=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=file_options) as file:
        stream = file.add_stream(codec, 25 if codec == "mpeg2video" else RATE)
        stream.width, stream.height = 64, 16
        stream.codec_context.gop_size = 30
        stream.codec_context.thread_count = 1
        if codec == "libx264":
            stream.options = {"preset": "veryfast", "x264-params": f"scenecut=0:{settings}"}
        if codec == "mjpeg":
            stream.pix_fmt = "yuvj420p"
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        for number in range(frames):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(numbered(number), "rgb24")))
        file.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """Twenty minutes."""
    return save_video(tmp_path_factory.mktemp("video") / "long.mp4", 12_000)


@pytest.mark.parametrize(
    ("name", "codec", "settings"),
    [
        *((f"a.{suffix}", "libx264", "") for suffix in ("mp4", "mkv", "ts", "avi", "flv", "h264")),
        *((f"a.{suffix}", "libx264", "open-gop=1:b-adapt=0") for suffix in ("MOV", "mkv", "ts")),
        ("a.webm", "libvpx-vp9", ""),
        ("a.avi", "mpeg4", ""),
        ("a.mpg", "mpeg2video", ""),
        ("a.wmv", "wmv2", ""),
        ("a.mjpeg", "mjpeg", ""),
    ],
)
def test_the_frames_that_are_asked_for_are_read(tmp_path, name, codec, settings):
    video = Video(save_video(tmp_path / name, 130, codec, settings=settings))
    assert video.frames == 130
    random = np.random.default_rng(0)
    some = (sorted(random.choice(130, count, replace=False)) for count in (1, 3, 5, 9, 40))
    for numbers in (range(130), [29, 30, 31, 89, 90, 129], *some):
        assert list(map(number_of, video.read(numbers))) == list(numbers)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_is_applied_as_by_opencv(tmp_path, degrees):
    path = save_video(tmp_path / "phone.mp4", 12, turn=(degrees, False))
    capture = cv2.VideoCapture(str(path))
    expected = [capture.read()[1] for _ in range(12)][-1]
    (found,) = Video(path).read([11])
    assert np.array_equal(found > 127, expected > 127)
    assert np.array_equal(found > 127, np.rot90(numbered(11), degrees // 90) > 127)


def test_a_mirrored_video_is_mirrored(tmp_path):
    (found,) = Video(save_video(tmp_path / "a.mp4", 12, turn=(0, True))).read([11])
    assert number_of(found[:, ::-1]) == 11


def test_a_long_video_is_covered_and_little_of_it_is_decoded(long, tmp_path, monkeypatch):
    decoded, real = Counter(), video_file._decoded

    def counting(*arguments):
        for frame in real(*arguments):
            decoded["frames"] += 1
            yield frame

    monkeypatch.setattr(video_file, "_decoded", counting)
    drawn = Draw(256, 0).of(with_frames(SampleSet([Sample("long.mp4", long)]), 256).samples)
    inputs = ModelInputs({"x": ModelInput(3, 16, 64, "hwc")})
    manifest = decode(SampleSet(drawn), Recipe(scale=1), inputs, tmp_path / "frames")
    stored = first_images(manifest)
    numbers = [number_of(stored[row]) for row in range(256)]
    assert manifest.names == [f"long.mp4, frame {number}" for number in numbers]
    assert manifest.labels is None
    assert np.histogram(numbers, 16, (0, 12_000))[0].tolist() == [16] * 16
    assert decoded["frames"] < 12_000 / 10


def seconds_between(one, other):
    return np.abs(np.subtract.outer(one, other)).min() / RATE


@pytest.mark.parametrize(("frames", "gap"), [(100, 0.6), (900, 2), (12_000, 1.9)])
def test_neighbours_are_never_on_both_sides_of_a_split(long, tmp_path, frames, gap):
    path = long if frames == 12_000 else save_video(tmp_path / "a.mp4", frames)
    found = with_frames(SampleSet([Sample("a", path)]), 640)
    parted = quantize._holding_back(found, Draw(512, 0), with_labels=True)
    used, held = (each.samples for each in parted)
    numbers = np.array([each.source.number for each in used])
    assert seconds_between(numbers, [each.source.number for each in held]) >= gap
    assert len(held) > len(used) / 8
    manifest = Manifest(names=[each.name for each in used], stretches=list(map(stretch_of, used)))
    fitted, unseen = fitted_and_unseen(manifest, len(used) // 2)
    parts = [fitted, *choosing_and_held_back(manifest, unseen)]
    assert sorted(row for part in parts for row in part) == list(range(len(used)))
    for one, other in pairwise([*parts, fitted]):
        assert seconds_between(numbers[one], numbers[other]) >= gap


def test_videos_share_the_frames_by_their_lengths(tmp_path):
    videos = [Video(save_video(tmp_path / f"{n}.mp4", n)) for n in (600, 200, 1)]
    assert list(map(len, spread_frames(videos, 40))) == [30, 10, 0]
    for count in (1, 7, 300, 5000):
        spread = [[frame.number for frame in own] for own in spread_frames(videos, count)]
        assert all(own == sorted(set(own)) for own in spread)
        assert sum(map(len, spread)) == count or (count == 5000 and len(spread[2]) == 1)


def samples_of(path, fetched, kind=Images, **options):
    dataset = kind(calibration=str(path))
    (fetched / "calibration").mkdir(parents=True)
    dataset.fetch(fetched)
    found = dataset.read("calibration", fetched / "calibration")
    return with_frames(found, 8, **options).samples


def test_videos_in_folders_lists_and_archives(tmp_path):
    for name in ("set/a.mp4", "set/day/b c.MKV"):
        save_video(tmp_path / name, 40)
    save_image(tmp_path / "set/day/d.png", pixels(16, 64, 3))
    (tmp_path / "set/plain.txt").write_text("a.mp4\r\nday\\b c.MKV\r\nday/d.png\r\n")
    (tmp_path / "table.csv").write_text(
        "camera,path\n1,set/a.mp4\n2,set/day/b c.MKV\n2,set/day/d.png\n"
    )
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for path in (tmp_path / "set").rglob("*.*"):
            archive.write(path, path.relative_to(tmp_path))
    cases = [(name, Images) for name in ("set", "set/plain.txt", "table.csv", "set.zip")]
    for row, (name, kind) in enumerate([*cases, ("set", Detection)]):
        samples = samples_of(tmp_path / name, tmp_path / f"fetched{row}", kind)
        files = Counter(re.search(r"(\w)\.", each.name)[1] for each in samples)
        assert files == {"a": 4, "c": 4, "d": 1}
        assert {(each.label, each.boxes) for each in samples} == {(None, None)}
    assert Images(evaluation=str(tmp_path / "set")).labelling("evaluation").kind == "nothing"


def test_labels_are_never_lost_to_a_video(tmp_path, caplog):
    for name in ("cat", "dog"):
        save_image(tmp_path / f"set/{name}/a.png", pixels(8, 8, 3))
    video = save_video(tmp_path / "set/cat/a.mp4", 5)
    assert [each.label for each in samples_of(tmp_path / "set", tmp_path / "f")] == [0, 1]
    assert "Videos are left out (1, such as cat/a.mp4)" in caplog.text
    (tmp_path / "list.csv").write_text("set/cat/a.mp4,0\n")
    with refused("line 1", "without labels"):
        Images(evaluation=str(tmp_path / "list.csv")).labelling("evaluation")
    with refused("no boxes", "dataset=images"):
        Detection(evaluation=str(video)).read("evaluation", None)


@pytest.mark.parametrize("kept", [0, 0.6, 0.9])
@pytest.mark.parametrize("name", ["a.mp4", "index_first.mp4", "a.mkv", "a.avi"])
def test_a_cut_video_is_refused_or_skipped(tmp_path, caplog, name, kept):
    options = {"movflags": "faststart"} if "index" in name else None
    path = save_video(tmp_path / "set" / name, 200, "mjpeg", file_options=options)
    shutil.copy(path, path.with_stem("whole"))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with refused(name, "cut short", "Copy it again"):
        samples_of(path.parent, tmp_path / "first")
    assert len(samples_of(path.parent, tmp_path / "second", skip_unreadable=True)) == 8
    assert f"{name} is skipped" in caplog.text


def test_a_playlist_in_disguise_opens_no_other_file(tmp_path):
    save_video(tmp_path / "other.mp4", 5)
    (playlist := tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with av.open(str(playlist)) as unguarded:
        assert unguarded.format.name == "concat"
    with refused("no video"):
        Video(playlist)


def test_quantize_inspect_and_a_project(tmp_path, monkeypatch):
    save_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    save_video(Path("clip.mp4").absolute(), 200)
    shown = narrowgauge("inspect", "clip.mp4", "--save", "pictures", "--count", "4")
    assert re.search(r"length +20\.0 s\nframes +200\n", shown)
    saved = [number_of(np.array(Image.open(each))) for each in Path("pictures").iterdir()]
    assert sorted(number // 50 for number in saved) == [0, 1, 2, 3]

    quick = ("preprocess=inception", "calibration=max", "backend=onnxruntime")
    output = narrowgauge("quantize", "model.onnx", "clip.mp4", "--output", "q.onnx", *quick)
    assert "that were held back" in output
    assert "also used for calibration" not in output
    assert "same graph" not in output
    narrowgauge(*shlex.split(output.splitlines()[-1])[1:], "precisions=[fp32,int8]")
    repro(project := tmp_path / "my-project")
    figures = summary(project)["int8"]
    assert figures["calibration_overlap"] == figures["samples"] > 90
    graph = (project / "artifacts/onnx/int8.onnx").read_bytes()
    save_video(tmp_path / "clip.mp4", 20)
    repro(project, "quantize")
    assert (project / "artifacts/onnx/int8.onnx").read_bytes() != graph

import io
import shutil
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import pixels, refused, save_image, sha256
from hypothesis import given
from hypothesis import strategies as st

from narrowgauge import NarrowgaugeError
from narrowgauge.data.datasets.image_dataset import Images
from narrowgauge.data.files.archives import unpack


def tree(folder, *names):
    for name in names:
        save_image(folder / name, pixels(2, 2, 3))
    return str(folder)


def read(tmp_path, evaluation, calibration=None, **settings):
    dataset = Images(calibration or evaluation, evaluation, **settings)
    fetched = Path(tempfile.mkdtemp(dir=tmp_path))
    for split in ("calibration", "evaluation"):
        (fetched / split).mkdir()
    dataset.fetch(fetched)
    return dataset.read("evaluation", fetched / "evaluation")


def labels(sample_set):
    assert all(sample.source.is_file() for sample in sample_set.samples)
    return {sample.name: sample.label for sample in sample_set.samples}


def test_a_plain_folder_has_no_labels_and_no_clutter(tmp_path):
    folder = tree(tmp_path / "val", "b.PNG", "a.jpg", ".hidden.png", "__MACOSX/a.png")
    (tmp_path / "val/Thumbs.db").touch()
    assert list(labels(read(tmp_path, folder)).items()) == [("a.jpg", None), ("b.PNG", None)]


def test_a_class_missing_from_one_split_shifts_no_label(tmp_path):
    calibration = tree(tmp_path / "train", "ant/1.png", "bee/1.png")
    evaluation = tree(tmp_path / "val", "ant/1.png", "cat/deeper/1.png")
    found = read(tmp_path, evaluation, calibration)
    assert labels(found) == {"ant/1.png": 0, "cat/deeper/1.png": 2}
    assert found.classes_guessed


def test_numbered_folders_are_their_own_labels(tmp_path):
    found = read(tmp_path, tree(tmp_path / "val", "10/a.png", "2/a.png"))
    assert labels(found) == {"10/a.png": 10, "2/a.png": 2}
    assert not found.classes_guessed


def test_a_classes_file_gives_the_order(tmp_path):
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfzebra\r\nant\r\n\r\nBee\r\n")
    classes = str(tmp_path / "names.txt")
    folder = tree(tmp_path / "val", "bee/1.png")
    assert labels(read(tmp_path, folder, classes=classes)) == {"bee/1.png": 2}
    tree(tmp_path / "val", "wasp/1.png")
    with refused("'wasp'", "dataset.classes"):
        read(tmp_path, folder, classes=classes)


def test_synset_folders_get_imagenets_labels(tmp_path, real_data):
    expected = {}
    for line in (real_data / "imagenet/calibration.txt").read_text().splitlines()[::40]:
        path, label = line.split(",")
        expected[f"{Path(path).name[:9]}/a.png"] = int(label)
    folder = tree(tmp_path / "val", *expected)
    assert read(tmp_path, folder).classes_guessed
    shutil.copy(real_data / "imagenet/classes.txt", tmp_path / "synset_words.txt")
    assert labels(read(tmp_path, folder)) == expected
    (tmp_path / "synset_words.txt").unlink()
    for line in (real_data / "imagenet/classes.txt").read_text().splitlines():
        (tmp_path / "val" / line[:9]).mkdir(exist_ok=True)
    whole = read(tmp_path, folder)
    assert labels(whole) == expected
    assert not whole.classes_guessed


def test_loose_images_beside_class_folders_are_refused(tmp_path):
    with refused("stray.png", "ant"):
        read(tmp_path, tree(tmp_path / "val", "stray.png", "ant/1.png"))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_archives_of_a_tree_or_a_list(tmp_path, kind):
    tree(tmp_path / "in/wrapper", "ant/1.png", "bee/1.png")
    (tmp_path / "in/wrapper/README.txt").write_text("Two pictures, such as 1.png\n")
    archive = shutil.make_archive(tmp_path / "set", kind, tmp_path / "in")
    assert labels(read(tmp_path, archive)) == {"ant/1.png": 0, "bee/1.png": 1}
    (tmp_path / "in/wrapper/labels.csv").write_text("path,label\nbee/1.png,7\n")
    archive = shutil.make_archive(tmp_path / "set", kind, tmp_path / "in")
    assert labels(read(tmp_path, archive)) == {"bee/1.png": 7}


def test_an_archive_at_a_url(tmp_path, server):
    folder = tree(tmp_path / "in", "a.png")
    content = Path(shutil.make_archive(tmp_path / "set", "zip", folder)).read_bytes()
    server.files["/set"] = content
    found = read(tmp_path, f"{server.url}/set", folder, evaluation_checksum=sha256(content))
    assert labels(found) == {"a.png": None}


def packed(path, entries):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in entries.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(path, "w:gz") as archive:
            for name, content in entries.items():
                entry = tarfile.TarInfo(name)
                if isinstance(content, str):
                    entry.type, entry.linkname = tarfile.SYMTYPE, content
                    content = b""
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return path


@pytest.mark.parametrize("archive", ["a.zip", "a.tgz"])
@pytest.mark.parametrize("name", ["../out", "a/../../out", "{}/out", "..\\out", "C:\\out"])
def test_entries_that_escape_are_refused_before_any_is_written(tmp_path, archive, name):
    path = packed(tmp_path / archive, {"good": b"x", name.format(tmp_path): b"x"})
    with refused(archive, "outside"):
        unpack(path, tmp_path / "into")
    assert list(tmp_path.iterdir()) == [path]


def test_links_are_refused(tmp_path):
    with refused("'link'", "is a link"):
        unpack(packed(tmp_path / "a.tgz", {"link": "..", "link/out": b"x"}), tmp_path / "into")


@pytest.mark.parametrize("archive", ["a.zip", "a.tgz"])
def test_an_archive_past_the_limit_is_refused(tmp_path, archive):
    path = packed(tmp_path / archive, {"one": bytes(600_000), "two": bytes(600_000)})
    with refused("limit of 0.001 GB", "'two'"):
        unpack(path, tmp_path / "into", limit_gb=0.001)
    assert not (tmp_path / "into").exists()


@given(
    archive=st.sampled_from(["a.zip", "a.tgz"]), place=st.floats(0, 0.999), byte=st.integers(0, 255)
)
def test_a_damaged_archive_raises_only_our_error(tmp_path, archive, place, byte):
    path = packed(tmp_path / archive, {"folder/name": b"some content" * 9})
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] = byte
    path.write_bytes(content)
    with suppress(NarrowgaugeError):
        unpack(path, tmp_path / "into")
    assert {path.name for path in tmp_path.iterdir()} <= {"a.zip", "a.tgz", "into"}

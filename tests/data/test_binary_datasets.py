import gzip
import io
import struct
import tarfile
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from helpers import idx_bytes, noise, pixels, refused, sha256
from hypothesis import given
from hypothesis import strategies as st

from narrowgauge import NarrowgaugeError
from narrowgauge.data.datasets.arrays import Arrays
from narrowgauge.data.datasets.cifar import Cifar10, Cifar100, CifarFile
from narrowgauge.data.datasets.idx import read_idx
from narrowgauge.data.datasets.mnist import FashionMnist, Mnist


def fetched(dataset, tmp_path, split="evaluation"):
    for name in ("calibration", "evaluation"):
        (tmp_path / "fetched" / name).mkdir(parents=True, exist_ok=True)
    dataset.fetch(tmp_path / "fetched")
    return dataset.read(split, tmp_path / "fetched" / split)


@given(shape=st.tuples(*[st.integers(1, 5)] * 3), packed=st.booleans(), data=st.data())
def test_idx_reads_whole_files_and_refuses_every_shorter_one(tmp_path, shape, packed, data):
    images = pixels(*shape)
    content = gzip.compress(idx_bytes(images)) if packed else idx_bytes(images)
    (tmp_path / "x").write_bytes(content)
    assert np.array_equal(read_idx(tmp_path / "x"), images)
    (tmp_path / "x").write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with refused(tmp_path / "x"):
        read_idx(tmp_path / "x")


@given(
    head=st.sampled_from([b"", b"\0\0\x08\x01", b"\0\0\x08\x03", b"\x1f\x8b\x08"]), rest=st.binary()
)
def test_idx_raises_only_our_error(tmp_path, head, rest):
    (tmp_path / "x").write_bytes(head + rest)
    with suppress(NarrowgaugeError):
        assert read_idx(tmp_path / "x").size


@pytest.mark.parametrize("count", [2_000_000, 2**32 - 1])
def test_an_idx_header_cannot_make_us_allocate(tmp_path, count):
    (tmp_path / "x").write_bytes(gzip.compress(struct.pack(">4I", 2051, count, 28, 28) + b"abc"))
    tracemalloc.start()
    with refused("promises"):
        read_idx(tmp_path / "x")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


@pytest.mark.parametrize("name", ["t10k-{}-idx{}-ubyte", "MNIST/raw/T10K-{}.idx{}-ubyte"])
def test_mnist_under_the_names_that_are_met(tmp_path, name):
    images, path = pixels(3, 4, 5), tmp_path / name.format("images", 3)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(idx_bytes(images))
    (tmp_path / name.format("labels", 1)).write_bytes(idx_bytes(np.uint8([7, 0, 9])))
    samples = fetched(Mnist(str(tmp_path)), tmp_path).samples
    assert [sample.label for sample in samples] == [7, 0, 9]
    assert np.array_equal([sample.source() for sample in samples], images)
    (tmp_path / name.format("labels", 1)).write_bytes(idx_bytes(np.uint8([7, 0])))
    with refused("one label for each"):
        fetched(Mnist(str(tmp_path)), tmp_path)


def test_mnist_downloads_from_the_first_mirror_that_works(tmp_path, server):
    checksums = {}
    for seed, (key, prefix) in enumerate([("train", "train"), ("test", "t10k")]):
        arrays = {"images": pixels(2, 4, 4, seed=seed), "labels": np.uint8([seed, 5])}
        for kind, array in arrays.items():
            content = gzip.compress(idx_bytes(array))
            server.files[f"/good/{prefix}-{kind}-idx{array.ndim}-ubyte.gz"] = content
            checksums[f"{key}_{kind}"] = sha256(content)
    mirrors = (f"{server.url}/gone", f"{server.url}/good/")
    dataset = FashionMnist(None, mirrors, checksums, download=True)
    assert [sample.label for sample in fetched(dataset, tmp_path).samples] == [1, 5]
    assert [sample.label for sample in fetched(dataset, tmp_path, "calibration").samples] == [0, 5]


def test_the_embedded_fashion_mnist(tmp_path):
    labels = [sample.label for sample in fetched(FashionMnist(), tmp_path).samples]
    assert np.bincount(labels).tolist() == [1000] * 10
    assert len(fetched(FashionMnist(), tmp_path, "calibration").samples) == 2000


def record(labels, red, green, blue):
    return bytes([*labels, *[red] * 1024, *[green] * 1024, *[blue] * 1024])


@pytest.mark.parametrize(("labels", "expected"), [("fine", [99, 4]), ("coarse", [19, 3])])
def test_cifar100_has_two_labels(tmp_path, labels, expected):
    (tmp_path / "test.bin").write_bytes(record([19, 99], 1, 2, 3) + record([3, 4], 4, 5, 6))
    samples = fetched(Cifar100(str(tmp_path), labels=labels), tmp_path).samples
    assert [sample.label for sample in samples] == expected
    assert np.array_equal(samples[1].source(), np.full((32, 32, 3), [4, 5, 6]))


def test_cifar10_from_its_archive_at_a_url(tmp_path, server):
    files = {
        "data_batch_2.bin": record([2], 0, 0, 0),
        "data_batch_1.bin": record([1], 0, 0, 0),
        "test_batch.bin": record([9], 0, 0, 0),
        "batches.meta.txt": b"airplane\r\nautomobile\r\n\r\n",
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    server.files["/c.tar.gz"] = buffer.getvalue()
    dataset = Cifar10(None, (f"{server.url}/c.tar.gz",), sha256(buffer.getvalue()))
    training = fetched(dataset, tmp_path, "calibration")
    assert [sample.label for sample in training.samples] == [1, 2]
    assert training.classes == ["airplane", "automobile"]
    assert [sample.label for sample in fetched(dataset, tmp_path).samples] == [9]


@given(labels=st.lists(st.integers(0, 11), max_size=4), extra=st.sampled_from([0, 0, 1, 3072]))
def test_cifar_opens_exactly_the_whole_files_with_valid_labels(tmp_path, labels, extra):
    content = b"".join(record([label], row, 0, 0) for row, label in enumerate(labels))
    (tmp_path / "x.bin").write_bytes(content + bytes(extra))
    if labels and max(labels) < 10 and not extra:
        file = CifarFile(tmp_path / "x.bin", (10,))
        assert file.labels[:, 0].tolist() == labels
        assert file.pixels(len(labels) - 1)[31, 31, 0] == len(labels) - 1
    else:
        with refused("x.bin", "binary version"):
            CifarFile(tmp_path / "x.bin", (10,))


def test_arrays_of_images_in_either_layout(tmp_path):
    images = pixels(2, 5, 6, 3)
    np.save(tmp_path / "y.npy", np.array([[4], [2]]))
    dataset = Arrays(evaluation=str(tmp_path / "x.npy"), evaluation_labels=str(tmp_path / "y.npy"))
    for stored in (images, images.transpose(0, 3, 1, 2)):
        np.save(tmp_path / "x.npy", stored)
        samples = fetched(dataset, tmp_path).samples
        assert np.array_equal([sample.source() for sample in samples], images)
        assert [sample.label for sample in samples] == [4, 2]
    np.save(tmp_path / "y.npy", np.eye(2))
    with refused("y.npy", "one class number for each"):
        fetched(dataset, tmp_path)


@pytest.mark.parametrize(
    "array", [np.array([{}]), np.array(["a"]), np.float32(1), noise(0, 1, 2, 2)]
)
def test_arrays_of_another_kind_are_refused(tmp_path, array):
    np.save(tmp_path / "x.npy", array)
    with refused("x.npy"):
        fetched(Arrays(evaluation=str(tmp_path / "x.npy")), tmp_path)


def test_an_array_cut_short_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", noise(2, 1, 4, 4))
    content = (tmp_path / "x.npy").read_bytes()
    for length in (0, 5, 40, len(content) - 1):
        (tmp_path / "x.npy").write_bytes(content[:length])
        with refused("x.npy", "cut short"):
            fetched(Arrays(evaluation=str(tmp_path / "x.npy")), tmp_path)

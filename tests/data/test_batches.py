import struct

import numpy as np
import pytest
from helpers import batch_bytes, noise, read_as_tensorrt_does, refused
from hypothesis import given
from hypothesis import strategies as st

from narrowgauge import BatchStream, NarrowgaugeError
from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.data.dataset import Sample, SampleSet
from narrowgauge.data.datasets.batch_dataset import Batches
from narrowgauge.data.decode import decode
from narrowgauge.data.recipe import Recipe
from narrowgauge.data.stored.batch_file import BatchFile


def written(folder, count, per_file, labelled=True):
    tensors = noise(count, 2, 3, 4)
    samples = [
        Sample(str(row), tensor.copy, row if labelled else None)
        for row, tensor in enumerate(tensors)
    ]
    decode(
        SampleSet(samples), Recipe(), ModelInputs.of(ModelInput(2, 3, 4)), folder, per_file=per_file
    )
    return tensors


def test_numbered_files_are_full_and_the_rest_is_kept_apart(tmp_path):
    tensors = written(tmp_path / "set", 25, per_file=2)
    values, labels = read_as_tensorrt_does(tmp_path / "set")
    assert np.array_equal(values, tensors[:24])
    assert labels == list(range(24))
    assert (tmp_path / "set/remainder.batch").read_bytes() == batch_bytes(tensors[24:], [24])


def test_a_set_smaller_than_one_file_is_still_batch0(tmp_path):
    tensors = written(tmp_path / "set", 3, per_file=8)
    assert np.array_equal(read_as_tensorrt_does(tmp_path / "set")[0], tensors)


@given(count=st.integers(1, 25), per_file=st.integers(1, 9), size=st.integers(1, 30))
def test_the_stream_gives_every_sample_once(tmp_path, count, per_file, size):
    tensors = written(tmp_path / "set", count, per_file)
    stream = BatchStream(tmp_path / "set", size)
    batches = list(stream)
    assert len(batches) == len(stream) == stream.batches_read
    assert all(batch.tensors.shape == stream.dims for batch in batches[:-1])
    assert np.array_equal(np.concatenate([batch.tensors for batch in batches]), tensors)
    assert np.concatenate([batch.labels for batch in batches]).tolist() == list(range(count))


def test_reset_skip_and_the_maximum(tmp_path):
    written(tmp_path / "set", 11, per_file=4)
    stream = BatchStream(str(tmp_path / "set"), 3, max_batches=2)

    def labels():
        return [batch.labels.tolist() for batch in stream]

    assert labels() == labels() == [[0, 1, 2], [3, 4, 5]]
    stream.skip(1)
    assert labels() == [[3, 4, 5], [6, 7, 8]]
    stream.reset(3)
    assert stream.batches_read == 0
    assert labels() == [[9, 10]]
    stream.reset(9)
    assert labels() == []


def test_skipping_inside_a_loop(tmp_path):
    written(tmp_path / "set", 6, per_file=4)
    stream, seen = BatchStream(tmp_path / "set", 1), []
    for batch in stream:
        seen += batch.labels.tolist()
        stream.skip(1)
    assert seen == [0, 2, 4]


def test_other_tools_files_are_found_across_folders_without_labels(tmp_path):
    tensors = noise(4, 1, 2, 2)
    for number, folder in enumerate("ab"):
        (tmp_path / folder).mkdir()
        part = tensors[2 * number : 2 * number + 2]
        (tmp_path / folder / f"cal{number}").write_bytes(batch_bytes(part))
    folders = [tmp_path / "absent", tmp_path / "b", tmp_path / "a"]
    (batch,) = BatchStream(folders, 4, prefix="cal", suffix="")
    assert np.array_equal(batch.tensors, tensors)
    assert batch.labels is None


def test_our_unlabelled_sets_read_back_as_unlabelled(tmp_path):
    written(tmp_path / "set", 3, per_file=2, labelled=False)
    assert [batch.labels for batch in BatchStream(tmp_path / "set", 2)] == [None, None]
    samples = Batches(evaluation=str(tmp_path / "set")).read("evaluation", tmp_path).samples
    assert [sample.label for sample in samples] == [None] * 3


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("batch2.batch", batch_bytes(noise(2, 2, 3, 4), [0, 1])[:-20], "cut short"),
        ("batch2.batch", batch_bytes(noise(2, 2, 4, 3), [0, 1]), "2x4x3"),
        ("batch2.batch", struct.pack("<4i", *[2**31 - 1] * 4), "the file has 16"),
        ("batch2.batch", None, "without gaps"),
        ("batch3.batch", None, "is missing"),
        ("remainder.batch", None, "is missing"),
    ],
    ids=["short", "other shape", "huge", "gap", "last", "remainder"],
)
def test_a_damaged_set_is_refused_before_any_batch(tmp_path, name, content, reason):
    written(tmp_path / "set", 9, per_file=2)
    (tmp_path / "set" / name).unlink()
    if content:
        (tmp_path / "set" / name).write_bytes(content)
    with refused(name, reason):
        BatchStream(tmp_path / "set", 2)


def test_a_batch_dataset_is_a_folder_a_file_or_a_list(tmp_path):
    tensors = noise(2, 1, 2, 2)
    (tmp_path / "batch0.batch").write_bytes(batch_bytes(tensors, [5, 7]))
    (tmp_path / "list.txt").write_bytes(b"\xef\xbb\xbfbatch0.batch\r\n\r\n")
    for path in (tmp_path, tmp_path / "batch0.batch", tmp_path / "list.txt"):
        samples = Batches(evaluation=str(path)).read("evaluation", tmp_path).samples
        assert [sample.label for sample in samples] == [5, 7]
        assert np.array_equal([sample.source() for sample in samples], tensors)
    (tmp_path / "batch0.batch").write_bytes(batch_bytes(tensors, [5, 0.5]))
    with refused("sample 1", "0.5"):
        Batches(evaluation=str(tmp_path)).read("evaluation", tmp_path)


@given(dims=st.tuples(*[st.integers(-1, 3)] * 4), words=st.integers(0, 20), cut=st.integers(0, 1))
def test_a_file_opens_exactly_when_its_size_fits_its_header(tmp_path, dims, words, cut):
    content = struct.pack("<4i", *dims) + bytes(4 * words)
    (tmp_path / "x").write_bytes(content[: len(content) - cut])
    if min(dims) > 0 and not cut and words - np.prod(dims) in (0, dims[0]):
        assert BatchFile.open(tmp_path / "x").tensors().shape == dims
    else:
        with pytest.raises(NarrowgaugeError):
            BatchFile.open(tmp_path / "x")

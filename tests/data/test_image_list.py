import csv
import io
from contextlib import suppress

import pytest
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st

from narrowgauge import NarrowgaugeError
from narrowgauge.data.files.image_list import read_image_list

A, B = "photos/café 1.jpg", "photos/b,2.PNG"


def read(folder, content, classes=()):
    (folder / "list.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    samples = read_image_list(folder / "list.txt", classes)
    return [(sample.source.relative_to(folder).as_posix(), sample.label) for sample in samples]


@pytest.mark.parametrize(
    "text",
    [
        f"{A},3\n{B},0\n",
        f"\ufeff{A},3  \r\n{B},0",
        f"{A},3\r{B},0\r",
        f"{A};3\n;\n{B};0;\n",
        f"{A}\t3\n\n\n{B}\t0\n",
        f"{A} 3\n  {B}   0\n",
        f"Path,Label\n{A}, 3\n{B} ,0\n",
        f'sep=;\n"file_name";"class_id"\n"{A}";"3"\n"";""\n"{B}";"0"\n',
        f"# made by hand\nimage label\n{A},3.0\n{B},00\n",
        f',label,path,note\n0,3,{A},x\n1,0,"{B}",\n',
        f"class_id;file name\n3;{A}\n0;{B}\n",
        f"{A},Dog\n{B},ant\n",
        f"{A},3\n{B},0\n".replace("/", "\\"),
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text, ["ant", "bee", "cat", "dog"]) == [(A, 3), (B, 0)]


def test_paths_alone_with_or_without_a_header(tmp_path):
    assert read(tmp_path, f"{A}\n{B}\n") == [(A, None), (B, None)]
    assert read(tmp_path, f"filename\n{A}\n{B}\n") == [(A, None), (B, None)]


def test_names_without_a_suffix_are_ppm_files(tmp_path):
    assert read(tmp_path, "000001\nlonger_name\n") == [
        ("000001.ppm", None),
        ("longer_name.ppm", None),
    ]
    assert read(tmp_path, "000001 4\n") == [("000001.ppm", 4)]


def test_a_missing_first_image_is_not_taken_for_a_header(tmp_path):
    assert read(tmp_path, "image_1\nimage_2\n")[0] == ("image_1.ppm", None)
    assert read(tmp_path, "images/a\nimages/b\n")[0] == ("images/a.ppm", None)


def test_an_accent_in_the_other_unicode_form(tmp_path):
    (tmp_path / "cafe\u0301.jpg").touch()
    ((name, _),) = read(tmp_path, "caf\u00e9.jpg\n")
    assert (tmp_path / name).exists()


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        ("a.jpg,1\nb.jpg\n", ["line 2", "no label"]),
        ("a.jpg,1\n\nb.jpg,cat\n", ["line 3", "'cat'", "dataset.classes"]),
        ("a.jpg,-1\n", ["line 1", "'-1'"]),
        ("a.jpg,1.5\n", ["'1.5'"]),
        ("a.jpg,99999999\n", ["16,777,216"]),
        ("a.jpg,1,2\n", ["'1,2'"]),
        ("path,label\n", ["no images"]),
        ("", ["no images"]),
        ("a.jpg,1\né.jpg,2\n".encode("cp1252"), ["line 2", "UTF-8"]),
        ("a.jpg,1\n".encode("utf-16"), ["UTF-8"]),
        ("a.jpg,1\n".encode("utf-16-le"), ["UTF-8"]),
        pytest.param("a " * 5000, ["4,096"], id="long"),
    ],
)
def test_bad_lists_name_the_place_and_the_cause(tmp_path, content, parts):
    with refused("list.txt", *parts):
        read(tmp_path, content)


@given(
    rows=st.lists(
        st.tuples(st.text("ab é,;'\"1.", max_size=8), st.integers(0, 999)), min_size=1, max_size=5
    ),
    delimiter=st.sampled_from(",;\t "),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path, rows, delimiter, quoting):
    rows = [(f"x{stem}.jpg", label) for stem, label in rows]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert read(tmp_path, buffer.getvalue()) == rows


@given(content=st.binary(max_size=40) | st.text('a.jpg,;" \n1-', max_size=30).map(str.encode))
def test_only_our_error_is_raised(tmp_path, content):
    (tmp_path / "list.txt").write_bytes(content)
    with suppress(NarrowgaugeError):
        assert read_image_list(tmp_path / "list.txt")

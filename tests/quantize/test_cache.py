import struct
from contextlib import suppress

import pytest
from helpers import refused
from hypothesis import given
from hypothesis import strategies as st

from narrowgauge import NarrowgaugeError
from narrowgauge.quantize.cache import read_cache


@pytest.mark.parametrize(
    ("name", "entries"),
    [
        ("trt5101-resnet50", 229),
        ("trt6001-mobilenet", 86),
        ("trt8400-minmax-vgg16", 67),
        ("trt8600-yolov5", 197),
        ("trt101000-transformer", 140),
    ],
)
def test_real_caches(real_data, name, entries):
    assert len(read_cache(real_data / f"calibration-caches/{name}.cache").scales) == entries


@given(
    scales=st.dictionaries(
        st.text("ab:( )*/", max_size=9).map("t{}0".format), st.floats(width=32, allow_nan=False)
    ),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_any_names_and_scales_are_read(tmp_path, scales, ending):
    lines = [f"{name}: {struct.pack('>f', scale).hex()}" for name, scale in scales.items()]
    text = ending.join(["\ufeffTRT-8600-EntropyCalibration2", *lines])
    (tmp_path / "c").write_bytes(text.encode())
    assert read_cache(tmp_path / "c").scales == scales


def test_a_bad_line_is_named(tmp_path):
    (tmp_path / "c").write_text("TRT-8600-EntropyCalibration2\na: 3f800000\nb: 0.5\n")
    with refused("line 3", "b: 0.5"):
        read_cache(tmp_path / "c")


@given(content=st.binary(max_size=30))
def test_only_our_error_is_raised(tmp_path, content):
    (tmp_path / "c").write_bytes(b"TRT-1-A\n" + content)
    with suppress(NarrowgaugeError):
        assert read_cache(tmp_path / "c").header == "TRT-1-A"

import struct
from contextlib import suppress

import pytest
from helpers import RESIDUAL, imported, noise, observed, quantize_arrays, refused, residual_weights
from hypothesis import given
from hypothesis import strategies as st

from narrowgauge import NarrowgaugeError
from narrowgauge.common.graphs import graph_bytes
from narrowgauge.quantize.cache import read_cache
from narrowgauge.quantize.cached_scales import Cache
from narrowgauge.quantize.plain import plain_cache
from narrowgauge.quantize.ranges import Max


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
def test_real_caches_are_written_back_as_they_were(real_data, tmp_path, name, entries):
    original = real_data / f"calibration-caches/{name}.cache"
    cache = read_cache(original)
    assert len(cache.scales) == entries
    cache.save(tmp_path / "c")
    assert (tmp_path / "c").read_text().splitlines() == original.read_text().splitlines()


def test_our_cache_has_every_activation_and_gives_the_same_graph_with_no_images(tmp_path):
    model, samples = imported(RESIDUAL, **residual_weights()), noise(4, 3, 8, 8)
    samples[0, 0, 0, 0] = 127
    statistics = observed(model, samples)
    plain_cache(model.graph, statistics, Max()).save(tmp_path / "c")
    header, first, *others = (tmp_path / "c").read_text().splitlines()
    assert (header, first) == ("TRT-8600-EntropyCalibration2", "x: 3f800000")
    assert [line.split(":")[0] for line in others] == ["a", "block_input", *"cdefgy"]
    from_cache = quantize_arrays(model, observed(model, []), [], Cache(str(tmp_path / "c"))).model
    assert graph_bytes(from_cache) == graph_bytes(
        quantize_arrays(model, statistics, [], Max()).model
    )


def test_missing_tensors_and_bad_scales_are_all_listed(tmp_path):
    (tmp_path / "c").write_text("TRT-8600-EntropyCalibration2\na: 7f800000\nb: 0\nunused: 0\n")
    with refused("lacks these tensors: x, y; and", "for: a (inf), b (0). Use"):
        Cache(str(tmp_path / "c")).scales(["x", "y", "b"], None)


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

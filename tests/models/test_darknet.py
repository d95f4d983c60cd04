import struct
from contextlib import suppress

import cv2
import numpy as np
import pytest
from helpers import noise, outputs_for, refused
from hypothesis import given
from hypothesis import strategies as st

from narrowgauge import NarrowgaugeError, write_wts
from narrowgauge.common.graphs import graph_bytes
from narrowgauge.models.darknet.network import read_network
from narrowgauge.models.darknet.source import Darknet

CONV = "[convolutional]\nfilters=2\nsize=1\nactivation=linear\n"


def write(folder, layers, floats=(), shape=(1, 1, 1), version=(0, 2, 5), name="m.weights"):
    net = "[net]\nchannels={}\nheight={}\nwidth={}\n".format(*shape)
    (folder / "m.cfg").write_bytes((net + layers).encode())
    header = struct.pack("<3i", *version) + bytes(8 if version[0] * 10 + version[1] >= 2 else 4)
    (folder / name).write_bytes(header + np.asarray(floats, "<f4").tobytes())
    return Darknet(str(folder / "m.cfg"), str(folder / name))


def result(source, x):
    (output,) = outputs_for(source.load(None), np.asarray(x, np.float32)).values()
    return output


def through(folder, layers, x, floats=()):
    x = np.asarray(x, np.float32)
    return result(write(folder, layers, floats, x.shape), x[None])[0]


def random_weights(cfg, path):
    random, floats = np.random.default_rng(0), []
    for layer in read_network(cfg):
        for part, shape in layer.parts.items():
            if part == "weights":
                floats.append(random.standard_normal(shape, np.float32) / np.prod(shape[1:]) ** 0.5)
            else:
                floats.append(
                    random.uniform(
                        *((0.7, 1.2) if part in ("scale", "variance") else (-0.3, 0.3)), shape
                    )
                )
    content = b"".join(each.astype("<f4").tobytes() for each in floats)
    path.write_bytes(struct.pack("<3iq", 0, 2, 5, 0) + content)
    return path


def assert_matches_opencv(text, weights, folder, x=None):
    # Without `thresh`, OpenCV zeroes low scores. Its batch norm's epsilon is 1e-6.
    (folder / "cv.cfg").write_text(text.replace("[yolo]", "[yolo]\nthresh=0"))
    weights = weights or random_weights(folder / "cv.cfg", folder / "cv.weights")
    shape = read_network(folder / "cv.cfg")[0].input
    x = np.random.default_rng(1).random((1, *shape), np.float32) if x is None else x
    found = result(Darknet(str(folder / "cv.cfg"), str(weights), epsilon=1e-6), x)[0]
    network = cv2.dnn.readNetFromDarknet(str(folder / "cv.cfg"), str(weights))
    network.setInput(x)
    expected = np.concatenate(network.forward(network.getUnconnectedOutLayersNames()))
    if found.ndim == 2:
        found[:, :4] /= [shape[2], shape[1]] * 2
        found[:, 5:] *= found[:, 4:5]
    assert found.std() > 1e-5
    np.testing.assert_allclose(found, expected.reshape(found.shape), rtol=2e-3, atol=2e-5)
    (folder / "cv.weights").unlink(missing_ok=True)


@pytest.mark.parametrize(
    "name",
    ["darknet19", "yolov3-tiny", "yolov4-tiny"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ("yolov3", "yolov4")],
)
def test_stock_networks_match_opencv(real_data, tmp_path, name):
    assert_matches_opencv((real_data / f"darknet/cfg/{name}.cfg").read_text(), None, tmp_path)


@pytest.mark.parametrize(("name", "side"), [("yolo-fastest-1.1", 320), ("mnist_lenet", 28)])
def test_trained_networks_match_opencv(real_data, tmp_path, name, side):
    image = cv2.imread(str(min((real_data / "coco/images/val2017").iterdir())))
    x = cv2.dnn.blobFromImage(image, 1 / 255, (side, side), swapRB=True)
    text = (real_data / f"darknet/{name}.cfg").read_text()
    assert_matches_opencv(text, real_data / f"darknet/{name}.weights", tmp_path, x)


def test_yolov2s_reorg_and_region_match_opencv(tmp_path):
    conv = (
        "[convolutional]\nbatch_normalize={}\nfilters={}\nsize={}\nstride=1\npad=1\nactivation={}\n"
    )
    text = (
        "[net]\nwidth=16\nheight=16\nchannels=3\n"
        + conv.format(1, 8, 3, "leaky")
        + "[maxpool]\nsize=2\nstride=2\n[route]\nlayers=-2\n"
        + "[reorg]\nstride=2\n[route]\nlayers=-1,-3\n"
        + conv.format(0, 16, 1, "linear")
        + "[region]\nanchors=.05,.02,.01,.09\nclasses=3\ncoords=4\nnum=2\nsoftmax=1\n"
        + "thresh=0\n"  # and small anchors, since OpenCV always runs NMS here
    )
    assert_matches_opencv(text, None, tmp_path)


def test_the_header_comes_from_its_version_and_not_a_name(tmp_path):
    old = write(tmp_path, CONV, [1, 2, 3, 4], version=(0, 1, 0), name="yolov4.weights")
    new = write(tmp_path, CONV, [1, 2, 3, 4], name="yolov2.weights")
    assert result(old, [[[[10]]]]).tolist() == result(new, [[[[10]]]]).tolist() == [[31, 42]]


@pytest.mark.parametrize(
    ("count", "parts"),
    [
        (9, ["holds 9 ", "needs 10", "run out in layer 1", "line 9"]),
        (11, ["holds 11 ", "needs 10"]),
    ],
)
def test_too_few_or_too_many_weights(tmp_path, count, parts):
    with refused(*parts):
        write(tmp_path, CONV * 2, np.ones(count)).load(None)


def test_a_cfg_as_people_save_it(tmp_path):
    tidy = graph_bytes(write(tmp_path, CONV, [1, 2, 3, 4]).load(None))
    untidy = "; note\r\n[conv]\r\n filters = 2 # two\r\nfilters=7\r\nxnor=0\r\n\tactivation=linear"
    source = write(tmp_path, untidy, [1, 2, 3, 4])
    (tmp_path / "m.cfg").write_bytes(b"\xef\xbb\xbf" + (tmp_path / "m.cfg").read_bytes())
    assert graph_bytes(source.load(None)) == tidy


@pytest.mark.parametrize(
    ("layers", "parts"),
    [
        ("[lstm]", ["line 5", "[lstm]"]),
        ("[conv]\nxnor=1", ["line 6", "xnor=1"]),
        ("[conv]\nshare_index=0", ["line 6", "share_index"]),
        ("LETTER_BOX=1\n[conv]", ["line 5", "LETTER_BOX", "lower case"]),
        ("[conv]\nfilters=many", ["line 6", "many"]),
        ("[conv]\nfilters=9999999999", ["2 GiB"]),
        ("[conv]\nactivation=loggy", ["line 6", "loggy", "leaky"]),
        ("[upsample]\nstride=-2", ["line 6", "stride"]),
        ("[route]\nlayers=3", ["line 6", "before this one"]),
        ("[dropout]\n[upsample]\n[route]\nlayers=0,1", ["1x1x1, 1x2x2"]),
        ("[yolo]\nanchors=1,1\nclasses=80", ["needs 85 filters", "not 1"]),
        ("[conv]\nfilters", ["line 6", "key=value"]),
    ],
)
def test_what_would_change_the_result_is_refused_by_name_and_line(tmp_path, layers, parts):
    with refused("m.cfg", *parts):
        write(tmp_path, layers, [0, 0]).load(None)


HEAD = "[yolo]\nanchors=99,99,16,8\nnum=2\nmask=1\nclasses=1\n"


def test_scale_x_y_and_new_coords(tmp_path):
    def row(options, values):
        x = np.broadcast_to(np.reshape(values, (6, 1, 1)), (6, 32, 32))
        return through(tmp_path, f"[avgpool]\n{HEAD}{options}", x)[0]

    found = row("scale_x_y=1.2", [np.log(3), 0, np.log(2), 0, 0, np.log(3)])
    np.testing.assert_allclose(found, [0.8 * 32, 16, 32, 8, 0.5, 0.75], rtol=1e-5)
    found = row("new_coords=1", [0.25, 0.5, 0.5, 1, 0.5, 0.75])
    np.testing.assert_allclose(found, [8, 16, 16, 32, 0.5, 0.75], rtol=1e-5)


@pytest.mark.parametrize(
    ("layers", "x", "floats", "expected"),
    [
        ("[maxpool]\nsize=2", [[[-4, -3], [-2, -9]]], [], [[[-2, -3], [-2, -9]]]),
        ("[upsample]\nscale=3", [[[1]]], [], [[[3, 3], [3, 3]]]),
        ("[dropout]\n[route]\nlayers=0,0\ngroups=2\ngroup_id=1", [[[1]], [[2]]], [], [2, 2]),
        ("[dropout]\n[route]\nlayers=0\ngroups=2\n[shortcut]\nfrom=0", [[[1]], [[2]]], [], [2]),
        ("[dropout]\n[route]\nlayers=0,0\n[shortcut]\nfrom=0", [[[1]]], [], [2, 1]),
        (
            "[softmax]\ngroups=2\ntemperature=2",
            np.log([[[1]], [[9]], [[1]], [[1]]]),
            [],
            [0.25, 0.75, 0.5, 0.5],
        ),
        ("[batchnorm]", [[[7]]], [1, 3, 5, 4], [4]),
        ("[connected]\nbatch_normalize=1\nactivation=linear", [[[1, 2]]], [1, 3, 2, 3, 5, 4], [4]),
        (
            "[conv]\nsize=3\npad=1\ndilation=2\nactivation=relu",
            [[[1, 2, 4]]],
            [0, *[1] * 9],
            [[[5, 2, 5]]],
        ),
    ],
)
def test_layers_worked_out_by_hand(tmp_path, layers, x, floats, expected):
    np.testing.assert_allclose(through(tmp_path, layers, x, floats), expected, rtol=1e-5)


ACTIVATIONS = {
    "relu6": lambda x: np.clip(x, 0, 6),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "relie": lambda x: np.maximum(x, 0.01 * x),
    "swish": lambda x: x / (1 + np.exp(-x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(tmp_path, name):
    x = np.linspace(-8, 8, 33).reshape(1, 1, -1)
    found = through(tmp_path, f"[conv]\nactivation={name}", x, [0, 1])
    np.testing.assert_allclose(found, ACTIVATIONS[name](x), atol=1e-5)


def test_a_wts_file_in_pytorchs_order(tmp_path):
    layers = "[conv]\nbatch_normalize=1\nactivation=linear\n" + CONV
    cfg, path = write(tmp_path, layers).cfg, tmp_path / "m.wts"
    names = ["a.weight", "a.bias", "n.weight", "n.bias", "n.running_mean", "n.running_var"]
    entries = dict(zip(names, [2, 1, 3, 1, 5, 3], strict=True))
    entries |= {"n.num_batches_tracked": 9, "b.weight": [1, 10], "b.bias": [0, 0.5]}
    write_wts(path, entries)
    # (2 * 4 + 1 - 5) / sqrt(3 + 1) * 3 + 1 = 7
    assert result(Darknet(cfg, str(path), epsilon=1), [[[[4]]]]).tolist() == [[7, 70.5]]
    write_wts(path, entries | {"b.weight": noise(21)})
    with refused("b.weight has 21 values", "needs 2 for its weights"):
        Darknet(cfg, str(path)).load(None)


def test_the_cfg_supplies_the_recipe(tmp_path):
    assert write(tmp_path, CONV).recipe()[0] == "yolo"
    assert write(tmp_path, "letter_box=1\n" + CONV).recipe()[0] == "yolo_letterbox"


SECTIONS = ["[conv]", "[max]", "[route]", "[shortcut]", "[reorg]", "[yolo]", "[region]", "[soft]"]
KEYS = ["size", "stride", "groups", "layers", "from", "anchors", "mask", "padding", "num"]
OPTIONS = st.builds("{}={}".format, st.sampled_from(KEYS), st.text("0123-,.e", max_size=4))


@given(lines=st.lists(st.sampled_from(SECTIONS) | OPTIONS, max_size=6))
def test_only_our_error_is_raised(tmp_path, lines):
    write(tmp_path, "\n".join(lines), shape=(4, 4, 4))
    with suppress(NarrowgaugeError):
        assert all(min(layer.output) > 0 for layer in read_network(tmp_path / "m.cfg"))

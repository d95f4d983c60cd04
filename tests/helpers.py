"""Small inputs, and references that share no code with the product."""

import hashlib
import re
import struct
import subprocess
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import pytest
from PIL import Image

from narrowgauge import NarrowgaugeError
from narrowgauge.backends.session import Session
from narrowgauge.backends.tensorrt import TensorRT
from narrowgauge.common.feeds import image_feeds
from narrowgauge.common.graphs import save_graph
from narrowgauge.common.model_input import InputRequest
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.task import Truth
from narrowgauge.models.normalise import normalise
from narrowgauge.placement.choices import PLACEMENTS
from narrowgauge.quantize.int8 import quantize
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.observe import observe
from narrowgauge.quantize.options import Int8Options
from narrowgauge.runner.log_layers import layers_from_log
from narrowgauge.tasks.auto import AutoTask

ROOT = Path(__file__).parents[1]
needs_rtx = pytest.mark.skipif(not find_spec("tensorrt_rtx"), reason="needs the rtx extra")


@contextmanager
def refused(*parts):
    """Expect our own error, with each of `parts` in its message."""
    with pytest.raises(NarrowgaugeError) as caught:
        yield
    for part in parts:
        assert str(part) in str(caught.value)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def save_image(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)
    return path


def sha256(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def batch_bytes(tensors, labels=None):
    tail = b"" if labels is None else np.asarray(labels, "<f4").tobytes()
    return struct.pack("<4i", *tensors.shape) + tensors.astype("<f4").tobytes() + tail


def read_as_tensorrt_does(folder):
    """Read batch0, batch1, ... from the format's description, as strictly as the C++ reader."""
    values, labels, first, number = [], [], None, 0
    while (path := folder / f"batch{number}.batch").exists():
        with path.open("rb") as file:
            n, c, h, w = dims = struct.unpack("<iiii", file.read(16))
            first = first or dims
            assert min(dims) > 0
            assert dims == first
            values += struct.unpack(f"<{n * c * h * w}f", file.read(4 * n * c * h * w))
            labels += struct.unpack(f"<{n}f", file.read(4 * n))
            assert file.read() == b""
        number += 1
    return np.array(values, np.float32).reshape(-1, *first[1:]), labels


def onnx_proto(text, opset=17, **weights):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "vendor": 1]>'
    proto = onnx.parser.parse_model(header + text)
    if "vendor." not in text:
        del proto.opset_import[1]
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return proto


def imported(text, opset=17, **weights):
    return normalise(ir.from_proto(onnx_proto(text, opset, **weights)), InputRequest())[0]


def sample_names(samples):
    return [f"sample{row}" for row in range(len(samples))]


def observed(model, samples):
    return observe(model, image_feeds(model, samples), sample_names(samples))


def outputs_for(model, samples):
    session = Session(model)
    return session.run({session.inputs[0].name: samples})


def quantize_arrays(
    model,
    statistics,
    samples,
    method,
    options=None,
    labels=None,
    tuned_for="tensorrt",
    number_format=INT8,
):
    names = sample_names(samples)
    return quantize(
        model,
        statistics,
        image_feeds(model, samples),
        method,
        options=options or Int8Options(),
        placement=PLACEMENTS[tuned_for],
        decoding=Decoding(AutoTask()),
        truth=Truth(Manifest(names=names, sources=names, labels=labels)),
        number_format=number_format,
    )


RESIDUAL = """residual (float[N,3,8,8] x) => (float[N,6] y) {
    [stem] a = Conv<pads=[1,1,1,1]>(x, w1, b1)
    block_input = Relu(a)
    [body] c = Conv<pads=[1,1,1,1]>(block_input, w2, b2)
    [skip] d = Add(c, block_input)
    e = Relu(d)
    f = GlobalAveragePool(e)
    g = Flatten(f)
    [head] y = Gemm<transB=1>(g, w3, b3)
}"""


def residual_weights(seed=0):
    shapes = {
        "w1": (8, 3, 3, 3),
        "w2": (8, 8, 3, 3),
        "w3": (6, 8),
        "b1": (8,),
        "b2": (8,),
        "b3": (6,),
    }
    return {
        name: noise(*shape, seed=seed + index) * np.float32(0.3)
        for index, (name, shape) in enumerate(shapes.items())
    }


def _conv(outputs, inputs, size=1):
    return (outputs, inputs, size, size)


# Each kind of block that placement must handle: its graph, and the shapes of its weights.
GRAPHS = {
    "residual": (
        """g (float[N,16,8,8] x) => (float[N,32,4,4] y) {
        a = Conv<pads=[1,1,1,1]>(x, w0, b0)  r = Relu(a)
        c = Conv<pads=[1,1,1,1]>(r, w1)  d = Add(c, r)  e = Relu(d)
        f = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(e, w2)
        g = Conv<strides=[2,2]>(e, w3)  y = Add(f, g) }""",
        {
            "w0": _conv(32, 16, 3),
            "b0": (32,),
            "w1": _conv(32, 32, 3),
            "w2": _conv(32, 32, 3),
            "w3": _conv(32, 32),
        },
    ),
    "grouped": (
        """g (float[N,16,8,8] x) => (float[N,16,8,8] y) {
        a = Conv<group=2>(x, w0)  r = Relu(a)
        c = Conv<group=32, pads=[1,1,1,1]>(r, w1)  d = HardSwish(c)
        e = Conv(d, w2)  y = Add(e, x) }""",
        {"w0": _conv(32, 8), "w1": _conv(32, 1, 3), "w2": _conv(16, 32)},
    ),
    "transposed": (
        """g (float[N,16,8,8] x) => (float[N,16,16,16] y) {
        [up] a = ConvTranspose<strides=[2,2]>(x, w0, b0)  r = Relu(a)  y = Conv(r, w1) }""",
        {"w0": _conv(16, 32, 2), "b0": (32,), "w1": _conv(16, 32)},
    ),
    "concatenation and pooling": (
        """g (float[N,16,8,8] x) => (float[N,16,2,2] y) {
        a = Conv(x, w0)  r = Relu(a)  c = Concat<axis=1>(r, x)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)  d = Conv(p, w1)  e = Relu(d)
        q = AveragePool<kernel_shape=[2,2], strides=[2,2]>(e)  y = Conv(q, w2) }""",
        {"w0": _conv(16, 16), "w1": _conv(32, 32), "w2": _conv(16, 32)},
    ),
    "squeeze-excite": (
        """g (float[N,16,8,8] x) => (float[N,16] y) {
        a = Conv(x, w0)  s = Sigmoid(a)  r = Mul(a, s)  p = GlobalAveragePool(r)
        c = Conv(p, w1, b1)  d = Relu(c)  e = Conv(d, w2)  gate = Sigmoid(e)  m = Mul(r, gate)
        f = Conv(m, w3)  g = GlobalAveragePool(f)  h = Flatten(g)  y = Gemm(h, w4) }""",
        {
            "w0": _conv(32, 16),
            "w1": _conv(16, 32),
            "b1": (16,),
            "w2": _conv(32, 16),
            "w3": _conv(32, 32),
            "w4": (32, 16),
        },
    ),
    "transformer": (
        """g (float[N,16,8,8] x) => (float[N,16,32] y) {
        p = Conv<strides=[2,2]>(x, w0)  shape = Constant<value_ints=[0,32,16]>()
        f = Reshape(p, shape)  t = Transpose<perm=[0,2,1]>(f)  n = LayerNormalization(t, g0, b0)
        q = MatMul(n, w1)  k = MatMul(n, w2)  v = MatMul(n, w3)  kt = Transpose<perm=[0,2,1]>(k)
        s = MatMul(q, kt)  a = Softmax(s)  [attend] o = MatMul(a, v)  r = Add(t, o)
        u = MatMul(r, w4)  h = Add(u, b4)  e = Softplus(h)  [down] y = MatMul(e, w5) }""",
        {
            "w0": _conv(32, 16, 2),
            "g0": (32,),
            "b0": (32,),
            "w1": (32, 32),
            "w2": (32, 32),
            "w3": (32, 32),
            "w4": (32, 64),
            "b4": (64,),
            "w5": (64, 32),
        },
    ),
}


def sample_graph(name, count=32):
    text, shapes = GRAPHS[name]
    weights = {
        key: noise(*shape, seed=seed) / np.float32(np.prod(shape[1:]) ** 0.5)
        for seed, (key, shape) in enumerate(shapes.items())
    }
    return imported(text, **weights), noise(count, 16, 8, 8, seed=99) + 1


def attention_block(tokens=48, head=32, mask=None):
    """A transformer's block of two heads as PyTorch exports it, and samples for it."""
    width = 2 * head
    text = f"""g (float[N,{tokens},{width}] x) => (float[N,{tokens},{width}] y) {{
        n = LayerNormalization(x, g, b)
        q = MatMul(n, wq)  qs = Reshape(q, split)  qh = Transpose<perm=[0,2,1,3]>(qs)
        k = MatMul(n, wk)  ks = Reshape(k, split)  kh = Transpose<perm=[0,2,3,1]>(ks)
        v = MatMul(n, wv)  vs = Reshape(v, split)  vh = Transpose<perm=[0,2,1,3]>(vs)
        [scores] s = MatMul(qh, kh)  t = Mul(s, root)
        m = {"Identity(t)" if mask is None else "Add(t, mask)"}
        [softmax] p = Softmax<axis=-1>(m)  [mixing] o = MatMul(p, vh)
        ot = Transpose<perm=[0,2,1,3]>(o)  oj = Reshape(ot, join)
        [projection] u = MatMul(oj, wo)  r = Add(x, u)  l = LayerNormalization(r, g, b)
        [last] y = MatMul(l, wy) }}"""
    weights = {f"w{n}": noise(width, width, seed=ord(n)) / np.float32(width**0.5) for n in "qkvoy"}
    model = imported(
        text,
        **weights,
        g=1 + noise(width) / 9,
        b=noise(width, seed=1) / 9,
        root=np.float32(head**-0.5),
        split=[0, tokens, 2, head],
        join=[0, tokens, width],
        mask=np.float32(0 if mask is None else mask),
    )
    return model, noise(16, tokens, width, seed=7)


def rtx_kernels(model, folder, target=89):
    """The kernels in the log of TensorRT-RTX's build for a batch of 2, and what it built."""
    save_graph(model, folder / "built.onnx")
    backend = TensorRT(2, 2, 2, compute_capabilities=(target,))
    built = backend.build(folder / "built.onnx", folder, folder)
    layers = layers_from_log((folder / "build.log").read_text())
    return [each for each in layers if each.kind not in ("signal", "wait")], built


def layer_input_types(log):
    """From TensorRT's build log, the input type of each convolution and matrix product."""
    return re.findall(
        r"^Name: .*?LayerType: (?:correlation|deconv|gemm),.*?Datatype: (\w+)",
        log.read_text(),
        re.MULTILINE,
    )


def run(*command, cwd=None, status=0):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert "Traceback" not in done.stdout, done.stdout
    assert done.returncode == status, done.stdout
    return done.stdout


def shell(script, **options):
    return run("bash", "-e", "-o", "pipefail", "-c", script, **options)


def stages_run(output):
    """The stages that DVC ran or restored, other than the one that always runs."""
    names = re.findall(r"Running stage '(\S+)'|Stage '(\S+)' is cached", output)
    return {ran or restored for ran, restored in names} - {"configure"}

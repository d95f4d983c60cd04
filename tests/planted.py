"""A graph of 300 nodes, and searches for the faults that are planted in its engines."""

from functools import cache

import numpy as np
from doubles import Fault
from helpers import imported, noise, observed, sample_names

from narrowgauge.backends.build_settings import BuildSettings
from narrowgauge.backends.link import LocalLink
from narrowgauge.backends.sample_chunks import SampleChunks
from narrowgauge.common.feeds import image_feeds
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import StoredFeeds
from narrowgauge.devices.graph_check import GraphCheck
from narrowgauge.diagnosis.search import diagnose
from narrowgauge.diagnosis.trials import Trials
from narrowgauge.evaluation.collect import Decoding
from narrowgauge.evaluation.task import Truth
from narrowgauge.placement.choices import PLACEMENTS
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.quantizer import Quantizer
from narrowgauge.quantize.ranges import Max
from narrowgauge.quantize.wider import fp16_graph
from narrowgauge.runner.machine import find_machine
from narrowgauge.runner.readings.raw import RawReading
from narrowgauge.tasks.outputs import Outputs

BLOCKS = 30
NAN = float("nan")
# Ten nodes, with two branches side by side and one that skips them.
_BLOCK = """
    [conv{0}] c{0} = Conv(x{0}, w{0})
    [tanh{0}] t{0} = Tanh(c{0})
    [cos{0}] k{0} = Cos(x{0})
    [sin{0}] s{0} = Sin(t{0})
    [sigmoid{0}] g{0} = Sigmoid(k{0})
    [gate{0}] m{0} = Mul(s{0}, g{0})
    [leaky{0}] l{0} = LeakyRelu<alpha=0.8>(m{0})
    [softsign{0}] f{0} = Softsign(l{0})
    [skip{0}] a{0} = Add(f{0}, x{0})
    [flip{0}] x{1} = Transpose<perm=[0,1,3,2]>(a{0})
"""
_SINGLE = ("conv", "tanh", "sin", "gate", "leaky", "softsign", "skip", "flip")
_FUSING = (("conv", "tanh"), ("tanh", "sin"), ("gate", "leaky"), ("softsign", "skip"))
# The precision whose engine is searched, the types that go wrong, and the factor.
KINDS = {
    "wrong in FP16": ("fp16", ("fp16",), -3.0),
    "NaN in FP16": ("fp16", ("fp16",), NAN),
    "wrong in INT8": ("int8", ("int8",), -3.0),
    "NaN in INT8": ("int8", ("int8",), NAN),
    "only while fused": ("fp16", ("fp16", "fp32"), -3.0),
    "in every type": ("fp16", ("fp16", "fp32"), -3.0),
    "in FP32": ("fp32", ("fp32",), -3.0),
}


def planted(kind, seed):
    """The precision to search, and a fault of this kind at a random place."""
    precision, types, factor = KINDS[kind]
    random = np.random.default_rng([seed, list(KINDS).index(kind)])
    block = random.integers(BLOCKS)
    if kind == "only while fused":
        first, second = random.choice(_FUSING)
        return precision, Fault(f"{first}{block}", types, factor, f"{second}{block}")
    name = "conv" if precision == "int8" else random.choice(_SINGLE)
    return precision, Fault(f"{name}{block}", types, factor)


class Subject:
    """A float model, and all that a search needs of it."""

    def __init__(self, model, samples):
        self.model, self.samples = model, samples
        self._statistics = observed(model, samples)
        self._graphs = {"fp32": model}
        self._feeds = image_feeds(model, samples)
        chunks = SampleChunks(StoredFeeds(self._feeds.inputs), range(len(samples)))
        self.check = GraphCheck(model, RawReading(), chunks)

    def _made(self, precision, wider):
        if precision != "int8":
            return fp16_graph(self.model, self._statistics, wider)
        names = sample_names(self.samples)
        quantizer = Quantizer(
            model=self.model,
            statistics=self._statistics,
            samples=self._feeds,
            method=Max(),
            options=Int8Options(ignore_cost=True),
            placement=PLACEMENTS["tensorrt"],
            decoding=Decoding(Outputs()),
            truth=Truth(Manifest(names=names, sources=names)),
            wider={precision: wider},
        )
        return quantizer.quantized(quantizer.default_plan(INT8), INT8).model

    def graph(self, precision):
        if precision not in self._graphs:
            self._graphs[precision] = self._made(precision, {})
        return self._graphs[precision]

    def trials(self, folder):
        link = LocalLink(find_machine("auto"), folder)
        return Trials(link, BuildSettings(), self.check, folder, folder / "journal")

    def search(self, precision, trials):
        graph = self.graph(precision)
        return diagnose(graph, precision, trials, {}, lambda wider: self._made(precision, wider))


@cache
def of_blocks(count=BLOCKS):
    body = "".join(_BLOCK.format(block, block + 1) for block in range(count))
    weights = {f"w{n}": noise(8, 8, 1, 1, seed=n) * np.float32(0.2) for n in range(count)}
    heading = f"blocks (float[N,8,4,4] x0) => (float[N,8,4,4] x{count})"
    model = imported(f"{heading} {{{body}}}", **weights)
    assert len(model.graph) == 10 * count
    return Subject(model, noise(8, 8, 4, 4, seed=count))

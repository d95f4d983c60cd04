import numpy as np
import onnx_ir as ir

from narrowgauge.data.batch_stream import StoredSamples
from narrowgauge.data.manifest import Manifest
from narrowgauge.common.files import write_bytes
from narrowgauge.common.graphs import load_graph, save_graph
from narrowgauge.configuration import paths
from narrowgauge.configuration.schema import Settings, instantiate, validate
from narrowgauge.quantize.budget import Truth
from narrowgauge.quantize.int8 import quantize
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.plain import plain_cache
from narrowgauge.quantize.ranges import Calibration
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics

_AS_IT_CAME = (
    "The model is quantised already, so int8 is that model as it is, and the calibration settings "
    "do not touch it. fp32 and fp16 are its weights and ranges without the rounding of "
    "activations, not the float model that it was made from."
)


def run(resolved: Settings) -> None:
    model, statistics = load_graph(paths.graph("fp32")), Statistics.load(paths.STATISTICS)
    method = instantiate("calibration", resolved["calibration"])
    if paths.GIVEN_INT8.exists():
        write_bytes(paths.graph("int8"), paths.GIVEN_INT8.read_bytes())
        Scheme(warnings=(_AS_IT_CAME,)).save(paths.SCHEME)
    else:
        _quantize(resolved, model, statistics, method)
    plain_cache(model.graph, statistics, method).save(paths.CALIBRATION_CACHE)


def _quantize(
    resolved: Settings, model: ir.Model, statistics: Statistics, method: Calibration
) -> None:
    folder, truth = paths.BATCHES / "calibration", Truth()
    if scores := resolved["scores"]:
        labels = Manifest.load(folder).labels
        targets = None if labels is None else np.array(labels) + scores["label_offset"]
        truth = Truth(scores["output"], targets)
    options = validate(Int8Options, "calibration", resolved["options"])
    samples, tuned_for = StoredSamples(folder), resolved["tuned_for"]
    quantized = quantize(model, statistics, samples, method, options, truth, tuned_for=tuned_for)
    save_graph(quantized.model, paths.graph("int8"))
    quantized.scheme.save(paths.SCHEME)

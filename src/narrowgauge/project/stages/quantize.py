import numpy as np

from narrowgauge.data.batch_stream import StoredSamples
from narrowgauge.data.manifest import Manifest
from narrowgauge.files import write_bytes
from narrowgauge.graphs import load_graph, save_graph
from narrowgauge.project import paths
from narrowgauge.project.schema import Settings, instantiate, validate
from narrowgauge.quantize.budget import Truth
from narrowgauge.quantize.int8 import quantise
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics

_AS_IT_CAME = (
    "The model is quantised already, so int8 is that model as it is, and the calibration settings "
    "do nothing. fp32 and fp16 are its weights and ranges without the rounding of activations, "
    "not the float model that it was made from."
)


def run(resolved: Settings) -> None:
    if paths.GIVEN_INT8.exists():
        write_bytes(paths.graph("int8"), paths.GIVEN_INT8.read_bytes())
        Scheme(warnings=(_AS_IT_CAME,)).save(paths.SCHEME)
        return
    folder, truth = paths.BATCHES / "calibration", Truth()
    if scores := resolved["scores"]:
        labels = Manifest.load(folder).labels
        targets = None if labels is None else np.array(labels) + scores["label_offset"]
        truth = Truth(scores["output"], targets)
    quantised = quantise(
        load_graph(paths.graph("fp32")),
        Statistics.load(paths.STATISTICS),
        StoredSamples(folder),
        instantiate("calibration", resolved["calibration"]),
        validate(Int8Options, "calibration", resolved["options"]),
        truth,
    )
    save_graph(quantised.model, paths.graph("int8"))
    quantised.scheme.save(paths.SCHEME)

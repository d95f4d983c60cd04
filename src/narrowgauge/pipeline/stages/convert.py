"""The stage that makes the FP16 graph."""

from narrowgauge.common.graphs import load_graph, save_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.pipeline.settings_file import NoSettings
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.statistics import Statistics


def run(settings: NoSettings) -> None:
    model = to_fp16(load_graph(paths.graph(REFERENCE)), Statistics.load(paths.STATISTICS))
    save_graph(model, paths.graph("fp16"))

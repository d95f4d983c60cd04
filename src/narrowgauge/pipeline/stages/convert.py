from narrowgauge.common.graphs import load_graph, save_graph
from narrowgauge.configuration import paths
from narrowgauge.configuration.schema import Settings
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.statistics import Statistics


def run(resolved: Settings) -> None:
    model = to_fp16(load_graph(paths.graph("fp32")), Statistics.load(paths.STATISTICS))
    save_graph(model, paths.graph("fp16"))

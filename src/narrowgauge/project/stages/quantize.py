from narrowgauge.graphs import load_graph, save_graph
from narrowgauge.project import paths
from narrowgauge.project.schema import Settings, instantiate
from narrowgauge.quantize.qdq import to_int8
from narrowgauge.quantize.statistics import Statistics


def run(resolved: Settings) -> None:
    method = instantiate("calibration", resolved["calibration"])
    model = to_int8(load_graph(paths.graph("fp32")), Statistics.load(paths.STATISTICS), method)
    save_graph(model, paths.graph("int8"))

"""The stage that makes the graphs in narrow floats: FP16, and FP8 if it is asked for."""

from narrowgauge.common.files import write_bytes, write_text
from narrowgauge.common.graph_facts import store_warnings
from narrowgauge.common.graphs import load_graph, save_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.pipeline.given_graph import came_in
from narrowgauge.pipeline.quantizing import QuantizeSettings
from narrowgauge.pipeline.settings.settings_file import NoSettings
from narrowgauge.quantize.fp16 import to_fp16
from narrowgauge.quantize.number_formats import FP8
from narrowgauge.quantize.statistics import Statistics

# DVC has no output that depends on a setting, so this stands in the graph's place.
_NOT_ASKED_FOR = "There is no FP8 graph. For one, add fp8 to precisions in params.yaml.\n"


def run(settings: QuantizeSettings | NoSettings) -> None:
    model = load_graph(paths.graph(REFERENCE))
    statistics = Statistics.load(paths.STATISTICS)
    save_graph(to_fp16(model, statistics), paths.graph("fp16"))
    if not isinstance(settings, QuantizeSettings):
        write_text(paths.graph("fp8"), _NOT_ASKED_FOR)
    elif came_in() == "fp8":
        write_bytes(paths.graph("fp8"), paths.GIVEN_INT8.read_bytes())
    else:
        quantized = settings.quantized(model, statistics, FP8)
        store_warnings(quantized.model, quantized.scheme.warnings)
        save_graph(quantized.model, paths.graph("fp8"), seal=True)

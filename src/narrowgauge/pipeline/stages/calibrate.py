from narrowgauge.data.batch_stream import StoredSamples
from narrowgauge.data.manifest import Manifest
from narrowgauge.common.graphs import load_graph
from narrowgauge.configuration import paths
from narrowgauge.configuration.schema import Settings
from narrowgauge.quantize.observe import observe


def run(resolved: Settings) -> None:
    folder = paths.BATCHES / "calibration"
    model = load_graph(paths.graph("fp32"))
    observe(model, StoredSamples(folder), Manifest.load(folder).names).save(paths.STATISTICS)

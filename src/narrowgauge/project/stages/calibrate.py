from narrowgauge.data.batch_stream import BatchStream
from narrowgauge.data.manifest import Manifest
from narrowgauge.graphs import load_graph
from narrowgauge.project import paths
from narrowgauge.project.schema import Settings
from narrowgauge.quantize.observe import observe


def run(resolved: Settings) -> None:
    folder = paths.BATCHES / "calibration"
    samples = (batch.tensors[0] for batch in BatchStream(folder, batch_size=1))
    model = load_graph(paths.graph("fp32"))
    observe(model, samples, Manifest.load(folder).names).save(paths.STATISTICS)

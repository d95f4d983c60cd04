"""The stage that gathers the statistics of the activations on the calibration samples."""

from narrowgauge.common.feeds import input_specs
from narrowgauge.common.graphs import load_graph
from narrowgauge.configuration import paths
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import stored_feeds
from narrowgauge.pipeline.settings.settings_file import NoSettings
from narrowgauge.quantize.observe import observe


def run(settings: NoSettings) -> None:
    manifest = Manifest.load(paths.BATCHES / "calibration")
    model = load_graph(paths.IMPORTED_GRAPH)
    samples = stored_feeds(manifest, input_specs(model.graph))
    observe(model, samples, manifest.names).save(paths.STATISTICS)

"""The stage that gathers the statistics of the activations on the calibration samples."""

from narrowgauge.common.feeds import image_feeds
from narrowgauge.common.graphs import load_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.data.batch_stream import StoredSamples
from narrowgauge.data.manifest import Manifest
from narrowgauge.pipeline.settings_file import NoSettings
from narrowgauge.quantize.observe import observe


def run(settings: NoSettings) -> None:
    folder = paths.BATCHES / "calibration"
    model = load_graph(paths.graph(REFERENCE))
    samples = image_feeds(model, StoredSamples(folder))
    observe(model, samples, Manifest.load(folder).names).save(paths.STATISTICS)

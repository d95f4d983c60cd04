"""The stage that times all precisions in turns, on the device that evaluated them."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from narrowgauge.common.graphs import load_graph
from narrowgauge.configuration import paths
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.devices.predicting import chunks_of
from narrowgauge.devices.records import DeviceRecord
from narrowgauge.devices.site import Site
from narrowgauge.pipeline.device_files import device_file
from narrowgauge.pipeline.settings.site_settings import SiteSettings, require_same_runtime
from narrowgauge.runner.measurement import Measurement

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class MeasureSettings(SiteSettings):
    precisions: list[str] = field(default_factory=list)


def _timed(site: Site, measurements: list[Measurement]) -> list[Measurement]:
    with ExitStack() as cleanup:
        files = {}
        for each in measurements:
            model = load_graph(paths.graph(each.precision))
            file = device_file(site, each.precision, model, as_graph=each.engine is None)
            files[each.precision] = cleanup.enter_context(file)
        samples = chunks_of(Manifest.load(paths.BATCHES / "evaluation"), model)
        link = cleanup.enter_context(site.link())
        for each in measurements:
            require_same_runtime(each.machine.runtime, link.machine)
        log.info("timing %s with %s", ", ".join(files), link.machine.runtime)
        timings = link.time(files, samples)
    return [replace(each, timing=timings[each.precision]) for each in measurements]


def run(settings: MeasureSettings) -> None:
    records = (DeviceRecord.load(paths.evaluated(name)) for name in settings.precisions)
    measurements = [each for record in records for each in record.measurements]
    if measurements and (site := settings.site()):
        measurements = _timed(site, measurements)
    DeviceRecord(measurements).save(paths.MEASUREMENT)

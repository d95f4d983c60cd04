"""The stage that makes the INT8 graph, its scheme and a calibration cache."""

from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.feeds import input_specs
from narrowgauge.common.files import write_bytes
from narrowgauge.common.graphs import load_graph, save_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.data.manifest import Manifest
from narrowgauge.data.stored_samples import stored_feeds
from narrowgauge.evaluation.task import Truth
from narrowgauge.pipeline.decoding_settings import DecodingSettings
from narrowgauge.pipeline.settings_file import Target
from narrowgauge.placement.placement import Placement
from narrowgauge.quantize.int8 import quantize
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.plain import plain_cache
from narrowgauge.quantize.ranges import Calibration
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics

_AS_IT_CAME = (
    "The model is quantised already, so int8 is that model as it is, and the calibration settings "
    "do not touch it. fp32 and fp16 are its weights and ranges without the rounding of "
    "activations, not the float model that it was made from."
)


@dataclass(frozen=True, kw_only=True)
class QuantizeSettings(DecodingSettings):
    method: Target[Calibration]
    options: Int8Options
    placement: Target[Placement]
    label_offset: int = 0


def run(settings: QuantizeSettings) -> None:
    model = load_graph(paths.graph(REFERENCE))
    statistics = Statistics.load(paths.STATISTICS)
    method = settings.method.make()
    if paths.GIVEN_INT8.exists():
        write_bytes(paths.graph("int8"), paths.GIVEN_INT8.read_bytes())
        Scheme(warnings=(_AS_IT_CAME,)).save(paths.SCHEME)
    else:
        _quantize(settings, model, statistics, method)
    plain_cache(model.graph, statistics, method).save(paths.CALIBRATION_CACHE)


def _quantize(
    settings: QuantizeSettings, model: ir.Model, statistics: Statistics, method: Calibration
) -> None:
    manifest = Manifest.load(paths.BATCHES / "calibration")
    quantized = quantize(
        model,
        statistics,
        stored_feeds(manifest, input_specs(model.graph)),
        method,
        options=settings.options,
        placement=settings.placement.make(),
        decoding=settings.decoding(),
        truth=Truth(manifest, settings.label_offset),
    )
    save_graph(quantized.model, paths.graph("int8"))
    quantized.scheme.save(paths.SCHEME)

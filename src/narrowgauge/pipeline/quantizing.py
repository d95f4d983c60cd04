"""The settings of a quantised graph, and making one from a project's artifacts."""

from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.feeds import input_specs
from narrowgauge.configuration import paths
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import stored_feeds
from narrowgauge.evaluation.task import Truth
from narrowgauge.pipeline.settings.decoding_settings import DecodingSettings
from narrowgauge.pipeline.settings.settings_file import Target
from narrowgauge.placement.placement import Placement
from narrowgauge.quantize.int8 import Quantized, quantize
from narrowgauge.quantize.number_formats import NumberFormat
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.ranges import Calibration
from narrowgauge.quantize.statistics import Statistics


@dataclass(frozen=True, kw_only=True)
class QuantizeSettings(DecodingSettings):
    method: Target[Calibration]
    options: Int8Options
    placement: Target[Placement]
    label_offset: int = 0

    def quantized(
        self, model: ir.Model, statistics: Statistics, number_format: NumberFormat
    ) -> Quantized:
        manifest = Manifest.load(paths.BATCHES / "calibration")
        return quantize(
            model,
            statistics,
            stored_feeds(manifest, input_specs(model.graph)),
            self.method.make(),
            options=self.options,
            placement=self.placement.make(),
            decoding=self.decoding(),
            truth=Truth(manifest, self.label_offset),
            number_format=number_format,
        )

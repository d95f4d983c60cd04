"""The stage that makes each precision's graph, and the schemes and caches that go with them.

It owns the whole of `artifacts/onnx`, since a folder is the only output of DVC's whose files may
depend on the settings.
"""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from narrowgauge.backends.implicit import implicit_form
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import input_specs
from narrowgauge.common.files import replacing_folder
from narrowgauge.common.graphs import load_graph, save_graph
from narrowgauge.common.precisions import QUANTIZED, REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.data.stored.stored_samples import stored_feeds
from narrowgauge.evaluation.task import Truth
from narrowgauge.pipeline.receipts import read_receipt, write_receipt
from narrowgauge.pipeline.settings.decoding_settings import DecodingSettings
from narrowgauge.pipeline.settings.settings_file import Target
from narrowgauge.placement.placement import Placement
from narrowgauge.quantize.cache import HEADER, CalibrationCache
from narrowgauge.quantize.int8 import quantize_with
from narrowgauge.quantize.number_formats import INT8, NUMBER_FORMATS
from narrowgauge.quantize.options import Int8Options
from narrowgauge.quantize.plain import plain_cache
from narrowgauge.quantize.quantizer import Quantized, Quantizer
from narrowgauge.quantize.ranges import Calibration
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics
from narrowgauge.quantize.tuned import Tuned
from narrowgauge.quantize.wider import fp16_graph


@dataclass(frozen=True, kw_only=True)
class QuantizeSettings(DecodingSettings):
    precisions: list[str]  # whose graphs are made
    method: Target[Calibration]
    options: Int8Options
    placement: Target[Placement]
    label_offset: int = 0
    tuned: Tuned | None = None

    def is_for_dla(self, precision: str) -> bool:
        return precision == INT8.name and self.placement.make().is_implicit

    def quantizer(
        self, model: ir.Model, statistics: Statistics, calibration: Manifest
    ) -> Quantizer:
        return Quantizer(
            model=model,
            statistics=statistics,
            samples=stored_feeds(calibration, input_specs(model.graph)),
            method=self.method.make(),
            options=self.options,
            placement=self.placement.make(),
            decoding=self.decoding(),
            truth=Truth(calibration, self.label_offset),
            wider=self.tuned.wider if self.tuned else {},
        )

    def quantized(
        self, model: ir.Model, statistics: Statistics, precision: str, calibration: Manifest
    ) -> Quantized:
        chosen = self.tuned.plan_for(precision) if self.tuned else None
        quantizer = self.quantizer(model, statistics, calibration)
        return quantize_with(quantizer, NUMBER_FORMATS[precision], chosen)

    def graph(
        self, model: ir.Model, statistics: Statistics, precision: str, calibration: Manifest
    ) -> Quantized:
        """That of FP16, INT8 or FP8. Where `tune` chose FP16, they are all that."""
        tuned = self.tuned or Tuned(model="")
        if precision in QUANTIZED and not tuned.plan_for("fp16"):
            return self.quantized(model, statistics, precision, calibration)
        wider = tuned.wider.get(precision, {}) | tuned.wider.get("fp16", {})
        warning = f"{paths.TUNED} chooses FP16, so the {precision.upper()} graph is FP16 too."
        scheme = Scheme(warnings=(warning,) if precision in QUANTIZED else ())
        return Quantized(fp16_graph(model, statistics, wider), scheme)


def _given_warning(given: str) -> str:
    return (
        f"The model is quantised already, in {given.upper()}. So {given} is that model as it is, "
        "and the calibration settings do not touch it. The other precisions are made from its "
        "weights and ranges without the rounding of activations, not from its float model."
    )


def _require_usable_as_given(settings: QuantizeSettings, precision: str) -> None:
    options = settings.options
    if settings.is_for_dla(precision):
        raise NarrowgaugeError(
            "The model is quantised already, and tuned_for=dla needs a scale on every tensor. "
            "Give the float model, or choose another tuned_for."
        )
    is_tuned = settings.tuned and (settings.tuned.plan or settings.tuned.wider.get(precision))
    if options.has_budget or options.exclude or options.exclude_types or is_tuned:
        raise NarrowgaugeError(
            "The model is quantised already, so no layer can be left in float, by a budget, by "
            f"calibration.exclude or by {paths.TUNED}. Give the float model, or unset those."
        )


def _write_quantized(
    settings: QuantizeSettings, model: ir.Model, statistics: Statistics, precision: str, to: Path
) -> Scheme:
    given = read_receipt(paths.IMPORTED)["given_precision"]
    warnings = [_given_warning(given)] if given else []
    if precision == given:
        _require_usable_as_given(settings, precision)
        shutil.copyfile(paths.GIVEN_INT8, to)
        return Scheme(warnings=tuple(warnings))
    calibration = Manifest.load(paths.BATCHES / "calibration")
    quantized = settings.graph(model, statistics, precision, calibration)
    save_graph(quantized.model, to, seal=True)
    return replace(quantized.scheme, warnings=(*warnings, *quantized.scheme.warnings))


def _write_dla_files(settings: QuantizeSettings) -> None:
    with replacing_folder(paths.DLA) as folder:
        write_receipt(folder)  # since DVC keeps no empty folder
        for precision in filter(settings.is_for_dla, settings.precisions):
            implicit = implicit_form(load_graph(paths.graph(precision)))
            save_graph(implicit.model, folder / paths.DLA_GRAPH.name)
            CalibrationCache(HEADER, implicit.scales).save(folder / paths.DLA_CACHE.name)


def run(settings: QuantizeSettings) -> None:
    model = load_graph(paths.IMPORTED_GRAPH)
    statistics = Statistics.load(paths.STATISTICS)
    if settings.tuned:
        settings.tuned.require_for(model, paths.TUNED)
    calibration = Manifest.load(paths.BATCHES / "calibration")
    with replacing_folder(paths.GRAPHS) as graphs, replacing_folder(paths.SCHEMES) as schemes:
        for precision in settings.precisions:
            target = graphs / paths.graph(precision).name
            if precision == REFERENCE:
                shutil.copyfile(paths.IMPORTED_GRAPH, target)
            elif precision in QUANTIZED:
                scheme = _write_quantized(settings, model, statistics, precision, target)
                scheme.save(schemes / paths.scheme(precision).name)
            else:
                save_graph(settings.graph(model, statistics, precision, calibration).model, target)
    plain_cache(model.graph, statistics, settings.method.make()).save(paths.CALIBRATION_CACHE)
    _write_dla_files(settings)

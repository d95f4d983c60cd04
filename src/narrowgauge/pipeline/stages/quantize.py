"""The stage that makes the INT8 graph, its scheme and a calibration cache, and what DLA takes."""

from dataclasses import replace

from narrowgauge.backends.implicit import implicit_form
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import replacing_folder, write_bytes
from narrowgauge.common.graphs import load_graph, save_graph
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.pipeline.given_graph import came_in
from narrowgauge.pipeline.quantizing import QuantizeSettings
from narrowgauge.pipeline.receipts import write_receipt
from narrowgauge.quantize.cache import HEADER, CalibrationCache
from narrowgauge.quantize.number_formats import INT8
from narrowgauge.quantize.plain import plain_cache
from narrowgauge.quantize.scheme import Scheme
from narrowgauge.quantize.statistics import Statistics

_REFERENCE = (
    "fp32 and fp16 are its weights and ranges without the rounding of activations, not the float "
    "model that it was made from."
)
_AS_IT_CAME = (
    "The model is quantised already, so int8 is that model as it is, and the calibration settings "
    f"do not touch it. {_REFERENCE}"
)
_CAME_IN_FP8 = (
    "The model is quantised already, in FP8. With fp8 in precisions, that is the model as it is. "
    f"int8 is calibrated from its weights. {_REFERENCE}"
)


def run(settings: QuantizeSettings) -> None:
    model = load_graph(paths.graph(REFERENCE))
    statistics = Statistics.load(paths.STATISTICS)
    is_for_dla = settings.placement.make().is_implicit
    given = came_in()
    if given != "int8":
        quantized = settings.quantized(model, statistics, INT8)
        save_graph(quantized.model, paths.graph("int8"), seal=True)
        scheme = quantized.scheme
        if given:
            scheme = replace(scheme, warnings=(_CAME_IN_FP8, *scheme.warnings))
        scheme.save(paths.SCHEME)
    elif is_for_dla:
        raise NarrowgaugeError(
            "The model is quantised already, and tuned_for=dla needs a scale on every tensor. "
            "Give the float model, or choose another tuned_for."
        )
    elif settings.options.has_budget or settings.options.exclude or settings.options.exclude_types:
        raise NarrowgaugeError(
            "The model is quantised already, so no layer can be left in float, by a budget or by "
            "calibration.exclude. Give the float model, or unset those."
        )
    else:
        write_bytes(paths.graph("int8"), paths.GIVEN_INT8.read_bytes())
        Scheme(warnings=(_AS_IT_CAME,)).save(paths.SCHEME)
    plain_cache(model.graph, statistics, settings.method.make()).save(paths.CALIBRATION_CACHE)
    with replacing_folder(paths.DLA) as folder:
        write_receipt(folder)  # since DVC keeps no empty folder
        if is_for_dla:
            implicit = implicit_form(quantized.model)
            save_graph(implicit.model, folder / paths.DLA_GRAPH.name)
            CalibrationCache(HEADER, implicit.scales).save(folder / paths.DLA_CACHE.name)

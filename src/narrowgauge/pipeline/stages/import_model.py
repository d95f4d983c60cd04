"""The stage that turns the model into the FP32 graph that all later stages read."""

from dataclasses import dataclass

from narrowgauge.common.files import replacing_folder
from narrowgauge.common.graphs import save_graph
from narrowgauge.common.model_input import InputRequest
from narrowgauge.common.precisions import REFERENCE
from narrowgauge.configuration import paths
from narrowgauge.models.cost import multiply_accumulates
from narrowgauge.models.dequantize import dequantize, is_quantized
from narrowgauge.models.normalise import normalise
from narrowgauge.models.source import ModelSource
from narrowgauge.pipeline.receipts import write_receipt
from narrowgauge.pipeline.settings_file import Target


@dataclass(frozen=True)
class ImportSettings:
    model: Target[ModelSource]
    request: InputRequest


def run(settings: ImportSettings) -> None:
    original = settings.model.make().load(paths.MODEL)
    came_quantized = is_quantized(original)
    model, model_input = normalise(original, settings.request)
    with replacing_folder(paths.IMPORTED) as folder:
        model_input.save(folder / paths.MODEL_INPUT.name)
        if came_quantized:
            save_graph(model, folder / paths.GIVEN_INT8.name)
            model = dequantize(model)
        write_receipt(folder, multiply_accumulates=multiply_accumulates(model))
        save_graph(model, paths.graph(REFERENCE))

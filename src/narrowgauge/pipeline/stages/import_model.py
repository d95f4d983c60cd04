"""The stage that turns the model into the FP32 graph that all later stages read."""

import logging
from dataclasses import dataclass, replace

import onnx_ir as ir

from narrowgauge.common.files import replacing_folder
from narrowgauge.common.graph_facts import literal
from narrowgauge.common.graphs import save_graph
from narrowgauge.common.model_input import InputRequest, ModelInputs
from narrowgauge.configuration import paths
from narrowgauge.evaluation.first_look import first_look
from narrowgauge.models.cost import multiply_accumulates
from narrowgauge.models.dequantize import dequantize, given_precision, is_quantized
from narrowgauge.models.normalise import normalise
from narrowgauge.models.source import ModelSource
from narrowgauge.models.stand_ins import adopt_functions
from narrowgauge.pipeline.receipts import write_receipt
from narrowgauge.pipeline.settings.decoding_settings import DecodingSettings
from narrowgauge.pipeline.settings.settings_file import Target
from narrowgauge.runner.sessions import use_operator_libraries

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ImportSettings(DecodingSettings):
    model: Target[ModelSource]
    request: InputRequest
    label_offset: int
    operator_libraries: dict[str, str]  # each one's hash, by its path from the project
    expects_plugins: bool


def imported(settings: ImportSettings, original: ir.Model) -> tuple[ir.Model, ModelInputs]:
    use_operator_libraries(paths.user_root() / each for each in settings.operator_libraries)
    files = settings.model.make().stand_in_files()
    adopt_functions(original, files, expects_plugins=settings.expects_plugins)
    model, inputs = normalise(original, settings.request)
    log.info("task: %s", first_look(model, inputs, settings.decoding(), settings.label_offset))
    detection = getattr(settings.decoding().task, "detection", None)
    match getattr(detection, "keypoint_shape", None) or literal(model.metadata_props, "kpt_shape"):
        case [int(count), _] if count > 0:
            inputs = replace(inputs, keypoints=count)
    return model, inputs


def run(settings: ImportSettings) -> None:
    original = settings.model.make().load(paths.MODEL)
    came_quantized = is_quantized(original)
    model, inputs = imported(settings, original)
    with replacing_folder(paths.IMPORTED) as folder:
        inputs.save(folder / paths.MODEL_INPUT.name)
        given = given_precision(model) if came_quantized else None
        if came_quantized:
            save_graph(model, folder / paths.GIVEN_INT8.name)
            model = dequantize(model)
        costs = multiply_accumulates(model)
        write_receipt(folder, multiply_accumulates=costs, given_precision=given)
        save_graph(model, folder / paths.IMPORTED_GRAPH.name)

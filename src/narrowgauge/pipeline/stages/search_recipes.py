"""The stage that tries other recipes on the calibration samples, if FP32 scores poorly there."""

from dataclasses import dataclass

import onnx_ir as ir

from narrowgauge.common.graphs import load_graph
from narrowgauge.common.model_input import ModelInputs
from narrowgauge.configuration import paths
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.advice import Advice
from narrowgauge.pipeline.receipts import write_receipt
from narrowgauge.pipeline.results.recipe_search import RecipeSearch
from narrowgauge.pipeline.settings.decoding_settings import DecodingSettings


@dataclass(frozen=True, kw_only=True)
class SearchSettings(DecodingSettings):
    label_offset: int
    samples: int

    def advice(self, model: ir.Model, inputs: ModelInputs, calibration: Manifest) -> Advice | None:
        search = RecipeSearch(model, inputs.image, self.decoding(), calibration, self.label_offset)
        return search.advice(self.samples)


def run(settings: SearchSettings) -> None:
    advice = settings.advice(
        load_graph(paths.IMPORTED_GRAPH),
        ModelInputs.load(paths.MODEL_INPUT),
        Manifest.load(paths.BATCHES / "calibration"),
    )
    found = advice and {"reason": advice.reason, "settings": advice.settings}
    write_receipt(paths.RECIPE_SEARCH, advice=found)

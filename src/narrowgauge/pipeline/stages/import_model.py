from narrowgauge.common.files import replacing_folder
from narrowgauge.common.graphs import save_graph
from narrowgauge.common.model_input import InputRequest
from narrowgauge.models.cost import multiply_accumulates
from narrowgauge.models.dequantize import dequantize, is_quantized
from narrowgauge.models.normalise import normalise
from narrowgauge.configuration import paths
from narrowgauge.pipeline.receipts import write_receipt
from narrowgauge.configuration.schema import Settings, instantiate


def run(resolved: Settings) -> None:
    original = instantiate("model", resolved["model"]).load(paths.MODEL)
    came_quantized = is_quantized(original)
    model, model_input = normalise(original, InputRequest(**resolved["request"]))
    with replacing_folder(paths.IMPORTED) as folder:
        model_input.save(folder / paths.MODEL_INPUT.name)
        if came_quantized:
            save_graph(model, folder / paths.GIVEN_INT8.name)
            model = dequantize(model)
        write_receipt(folder, multiply_accumulates=multiply_accumulates(model, model_input.shape))
        save_graph(model, paths.graph("fp32"))

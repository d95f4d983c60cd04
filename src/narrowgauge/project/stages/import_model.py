from narrowgauge.files import replacing_folder
from narrowgauge.graphs import save_graph
from narrowgauge.model_input import InputRequest
from narrowgauge.models.cost import multiply_accumulates
from narrowgauge.models.dequantise import dequantise, is_quantised
from narrowgauge.models.normalise import normalise
from narrowgauge.project import paths
from narrowgauge.project.receipts import write_receipt
from narrowgauge.project.schema import Settings, instantiate


def run(resolved: Settings) -> None:
    original = instantiate("model", resolved["model"]).load(paths.MODEL)
    came_quantised = is_quantised(original)
    model, model_input = normalise(original, InputRequest(**resolved["request"]))
    with replacing_folder(paths.IMPORTED) as folder:
        model_input.save(folder / paths.MODEL_INPUT.name)
        if came_quantised:
            save_graph(model, folder / paths.GIVEN_INT8.name)
            model = dequantise(model)
        write_receipt(folder, multiply_accumulates=multiply_accumulates(model, model_input.shape))
        save_graph(model, paths.graph("fp32"))

from narrowgauge.graphs import save_graph
from narrowgauge.model_input import InputRequest
from narrowgauge.models.normalise import normalise
from narrowgauge.project import paths
from narrowgauge.project.schema import Settings, instantiate


def run(resolved: Settings) -> None:
    original = instantiate("model", resolved["model"]).load(paths.MODEL)
    model, model_input = normalise(original, InputRequest(**resolved["request"]))
    save_graph(model, paths.graph("fp32"))
    model_input.save(paths.MODEL_INPUT)

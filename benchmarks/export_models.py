"""Export a published model for the benchmarks. Runs in the peers' environment.

python benchmarks/export_models.py timm/resnet50.a1_in1k OUT.onnx
"""

import sys

import torch
import transformers


def classifier(name: str) -> tuple:
    if name.startswith("timm/"):
        import timm

        model = timm.create_model(name.removeprefix("timm/"), pretrained=True)
    else:
        kind = transformers.AutoModelForImageClassification
        model = kind.from_pretrained(name, attn_implementation="eager")
    return model, {"x": torch.zeros(2, 3, 224, 224)}, ["y"]


def detector(name: str) -> tuple:
    kind = transformers.AutoModelForObjectDetection
    inputs = {
        "pixel_values": torch.zeros(2, 3, 512, 512),
        "pixel_mask": torch.ones(2, 512, 512, dtype=torch.int64),
    }
    return kind.from_pretrained(name, attn_implementation="eager"), inputs, ["logits", "pred_boxes"]


def backbone(name: str) -> tuple:
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
    outputs = ["last_hidden_state", "pooler_output"]
    return model, {"pixel_values": torch.zeros(2, 3, 224, 224)}, outputs


KINDS = {"facebook/detr-resnet-50": detector, "facebook/dinov2-small": backbone}


class Picked(torch.nn.Module):
    """A model with only the outputs of these names."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> tuple:
        found = self.model(*inputs)
        return tuple(found[name] for name in self.names)


def main() -> None:
    name, out = sys.argv[1:]
    model, inputs, outputs = KINDS.get(name, classifier)(name)
    torch.onnx.export(
        (Picked(model, outputs) if name in KINDS else model).eval(),
        tuple(inputs.values()),
        out,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes={each: {0: "N"} for each in (*inputs, *outputs)},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()

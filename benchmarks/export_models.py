"""Export a published model for the INT8 benchmark. Runs in the peers' environment.

python benchmarks/export_models.py timm/resnet50.a1_in1k OUT.onnx
"""

import sys

import torch


def main() -> None:
    name, out = sys.argv[1:]
    if name.startswith("timm/"):
        import timm

        model = timm.create_model(name.removeprefix("timm/"), pretrained=True)
    else:
        from transformers import AutoModelForImageClassification

        model = AutoModelForImageClassification.from_pretrained(name, attn_implementation="eager")
    torch.onnx.export(
        model.eval(),
        (torch.zeros(2, 3, 224, 224),),
        out,
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": {0: "N"}, "y": {0: "N"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()

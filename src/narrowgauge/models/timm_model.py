"""`model=timm`: a pretrained model by name, with the recipe from its own configuration."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.extras import needing_extra
from narrowgauge.models.onnx_file import read_onnx
from narrowgauge.models.source import ModelSource

_EXPORTED = "model.onnx"


def recipe_from(config: Any) -> dict[str, Any]:
    channels, height, width = config.input_size
    squashed = config.crop_mode == "squash" and config.crop_pct == 1
    has_known_crop = squashed or config.crop_mode == "center"
    if config.interpolation not in ("bicubic", "bilinear") or not has_known_crop:
        raise NarrowgaugeError(
            f"This model's recipe ({config.interpolation}, crop mode {config.crop_mode}) has no "
            "equal here. Choose the nearest with preprocess=NAME."
        )
    return {
        "resize": "stretch" if squashed else "centre_crop",
        "size": [height, width],
        "interpolation": f"pillow_{config.interpolation}",
        "crop_fraction": config.crop_pct,
        "mean": list(config.mean),
        "std": list(config.std),
        "channels": "grey" if channels == 1 else "rgb",
    }


@dataclass(frozen=True)
class Timm(ModelSource):
    name: str

    def _config(self) -> Any:
        with needing_extra("timm", "model=timm"):
            import timm
        try:
            return timm.models.get_pretrained_cfg(self.name, allow_unregistered=False)
        except RuntimeError as error:
            raise NarrowgaugeError(
                f"model.name: {error} timm.list_pretrained() gives the valid names."
            ) from error

    def local_files(self) -> Iterable[Path]:
        self._config()
        return ()

    def recipe(self) -> tuple[str, dict[str, Any]]:
        return "imagenet", recipe_from(self._config())

    def fetch(self, folder: Path) -> None:
        import timm
        import torch

        try:
            model = timm.create_model(self.name, pretrained=True, exportable=True).eval()
            torch.onnx.export(
                model,
                (torch.zeros(2, *self._config().input_size),),
                folder / _EXPORTED,
                input_names=["images"],
                output_names=["scores"],
                dynamic_axes={"images": {0: "batch"}, "scores": {0: "batch"}},
                opset_version=17,
                dynamo=False,
            )
        except Exception as error:  # the hub's, timm's and PyTorch's errors share no narrower base
            raise NarrowgaugeError(
                f"{self.name} cannot be downloaded and exported: {error}\nCheck the connection, or "
                "export it yourself and use model=onnx."
            ) from error

    def load(self, fetched: Path) -> ir.Model:
        return read_onnx(fetched / _EXPORTED)

"""The keys of DeepStream's files that follow from the recipe, and those of its sample program."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from narrowgauge.common.model_input import ModelInput
from narrowgauge.data.recipe import Recipe

_NEAREST, _BILINEAR, _CUBIC = 0, 1, 2
_FILTERS = {"nearest": _NEAREST, "pillow_bicubic": _CUBIC, "stb": _CUBIC}
_ON_THE_GPU = 1  # a Jetson otherwise scales on its VIC, where filter 2 is another
Groups = Mapping[str, Mapping[str, object]]


def key_file(groups: Groups) -> str:
    return "\n".join(
        f"[{group}]\n" + "".join(f"{key}={value}\n" for key, value in keys.items())
        for group, keys in groups.items()
    )


def recipe_obstacles(recipe: Recipe, image: ModelInput) -> Iterator[str]:
    if recipe.resize == "centre_crop":
        yield "it cannot crop the centre of an image; measure with preprocess.resize=stretch"
    if recipe.resize == "fit_height":
        yield "it cannot scale an image to a height and pad its width"
    if image.size_range:
        yield "it feeds one size, and the model's size may vary"
    if image.channels not in (1, 3):
        yield f"it feeds 1 or 3 channels, and the model takes {image.channels}"
    if type(recipe) is not Recipe:
        yield "the recipe is a class of your own"


def preprocessing(recipe: Recipe, image: ModelInput, *, divides_by_std: bool) -> dict[str, object]:
    """nvinfer computes `factor * (x - offsets)`."""
    offsets = np.broadcast_to(recipe.mean, image.channels) * recipe.scale
    std = np.ravel(recipe.std)[0] if divides_by_std else 1
    is_bgr = recipe.channels == "bgr"
    return {
        "infer-dims": f"{image.channels};{image.height};{image.width}",
        "network-input-order": int(image.layout == "hwc"),
        "model-color-format": 2 if image.channels == 1 else int(is_bgr),
        "net-scale-factor": f"{1 / (recipe.scale * std):.10g}",
        "offsets": ";".join(f"{each:.10g}" for each in offsets[:: -1 if is_bgr else 1]),
        "maintain-aspect-ratio": int(recipe.resize in ("letterbox", "top_left")),
        "symmetric-padding": int(recipe.resize == "letterbox"),
        "scaling-filter": _FILTERS.get(recipe.interpolation, _BILINEAR),
        "scaling-compute-hw": _ON_THE_GPU,
    }


def app_settings(batch: int, *, draws_masks: bool) -> Groups:
    """deepstream-app on a batch of copies of DeepStream's sample video, shown in a window."""
    video = "file:///opt/nvidia/deepstream/deepstream/samples/streams/sample_1080p_h264.mp4"
    frame = {"width": 1920, "height": 1080}
    side = math.ceil(math.sqrt(batch))
    return {
        "application": {"enable-perf-measurement": 1, "perf-measurement-interval-sec": 5},
        "source0": {"enable": 1, "type": 3, "uri": video, "num-sources": batch},
        "streammux": {"batch-size": batch, "batched-push-timeout": 40000, **frame},
        "primary-gie": {"enable": 1, "gie-unique-id": 1, "config-file": "nvinfer.txt"},
        "tiled-display": {"enable": 1, "rows": side, "columns": side, **frame},
        "osd": {"enable": 1, "border-width": 3, "text-size": 15, "display-mask": int(draws_masks)},
        "sink0": {"enable": 1, "type": 2, "sync": 0},
    }

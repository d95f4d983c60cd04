"""Run an engine on an image, with the recipe in recipe.json.

    python infer.py int8.engine photo.jpg [--save outputs.npz]

It needs Python 3.8, NumPy, Pillow 7, TensorRT's Python package, and cuda-bindings or pycuda.
"""

from __future__ import annotations

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from narrowgauge_runner.errors import NarrowgaugeError
from narrowgauge_runner.exported.plugins import runnable_file, with_folder_plugins
from narrowgauge_runner.machine import ModelFile, find_machine, loaded
from narrowgauge_runner.readings.detections import CONFIDENT_SCORE
from narrowgauge_runner.readings.reading import Arrays, reading_from_json
from PIL import Image, ImageOps
from resize import resize

HERE = Path(__file__).parent


def frame(size: tuple[int, int], recipe: Any, width: int, height: int) -> tuple[int, int, int, int]:
    """The left, top, width and height of the whole image, in an input of this width and height."""
    if recipe["resize"] == "letterbox":
        ratio = min(width / size[0], height / size[1])
        wide, high = (max(1, round(side * ratio)) for side in size)
        return (width - wide) // 2, (height - high) // 2, wide, high
    if recipe["resize"] == "top_left":
        ratio = min(width / size[0], height / size[1])
        return 0, 0, max(1, int(size[0] * ratio)), max(1, int(size[1] * ratio))
    if recipe["resize"] == "fit_height":
        return 0, 0, min(width, math.ceil(height * size[0] / size[1])), height
    if recipe["resize"] == "stretch":
        return 0, 0, width, height
    wide, high = (int(side / recipe["crop_fraction"] + 1e-6) for side in (width, height))
    if wide * size[1] >= high * size[0]:
        high = wide * size[1] // size[0]
    else:
        wide = high * size[0] // size[1]
    whole = round if recipe["crop_rounding"] == "nearest" else math.floor
    return -whole((wide - width) / 2), -whole((high - height) / 2), wide, high


def tensor(image: Image.Image, recipe: Any, spec: Any) -> np.ndarray:
    """An image as the model's input, without the batch."""
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits at 255
        image = Image.fromarray(((np.asarray(image, np.uint32) + 128) // 257).astype(np.uint8))
    image = image.convert("L" if spec["channels"] == 1 else "RGB")
    pixels = np.atleast_3d(np.asarray(image))
    if recipe["resize"] != "none":
        width, height = spec["width"], spec["height"]
        left, top, wide, high = frame(image.size, recipe, width, height)
        seen = (max(-left, 0), max(-top, 0), min(wide, width - left), min(high, height - top))
        part = np.atleast_3d(resize(image, (wide, high), recipe["interpolation"], seen))
        pixels = np.full((height, width, spec["channels"]), recipe["pad"], part.dtype)
        pixels[max(top, 0) :, max(left, 0) :][: part.shape[0], : part.shape[1]] = part
    scale, mean, std = (np.asarray(recipe[key], np.float32) for key in ("scale", "mean", "std"))
    values = (pixels.astype(np.float32) / scale - mean) / std
    values = np.rint(values) if spec["dtype"] == "uint8" else values
    values = values[..., ::-1] if recipe["channels"] == "bgr" else values
    return np.asarray(values.transpose(2, 0, 1) if spec["layout"] == "chw" else values)


def opened(path: Path, recipe: Any) -> Image.Image:
    image = Image.open(path)
    return ImageOps.exif_transpose(image) if recipe and recipe["exif_orientation"] else image


def inputs_for(images: list[Image.Image], described: Any) -> Arrays:
    """A batch of one for each of the model's inputs. `described` is what recipe.json holds."""
    recipe = described["recipe"]
    specs = [described["input"], *described.get("further_inputs", [])]
    image_specs = [spec for spec in specs if "fill" not in spec]
    if not recipe or described["is_own_recipe"] or any(s.get("fill") == "dataset" for s in specs):
        sys.exit("This model's inputs are not made by a plain recipe. Give `run` your own arrays.")
    is_pair = [spec["channels"] for spec in image_specs] == [6]
    if is_pair:
        image_specs = [{**image_specs[0], "channels": 3}] * 2
    if len(images) != len(image_specs):
        sys.exit(f"Give an image for each of: {', '.join(spec['name'] for spec in image_specs)}.")
    tensors = [tensor(images[i], recipe, spec)[None] for i, spec in enumerate(image_specs)]
    if is_pair:
        tensors = [np.concatenate(tensors, 1 + image_specs[0]["layout"].index("c"))]
    arrays = {image_specs[i]["name"]: each for i, each in enumerate(tensors)}
    shape = arrays[specs[0]["name"]].shape
    sides = shape[2:] if specs[0]["layout"] == "chw" else shape[1:3]
    words: Any = {"ones": 1, "width_height": images[0].size, "height_width": images[0].size[::-1]}
    for spec in (each for each in specs if "fill" in each):
        value = words[spec["fill"]] if isinstance(spec["fill"], str) else spec["fill"]
        sizes = [
            size or sides[axis] for axis, size in enumerate(spec["shape"], -len(spec["shape"]))
        ]
        arrays[spec["name"]] = np.resize(value, [1] * spec["is_batched"] + sizes)
    return arrays


def run(path: Path, inputs: Arrays, described: Any) -> Arrays:
    """The outputs of an engine; or, to try this script without a GPU, of a graph."""
    runtime = "onnxruntime" if path.suffix == ".onnx" else "auto"
    file = ModelFile(
        runnable_file(path), described["version_compatible"], described["dla_cores"].get(path.stem)
    )
    machine = with_folder_plugins(find_machine(runtime, instead="give an .onnx file"), HERE)
    with loaded(machine, {"model": file}) as models:
        return models["model"].run(inputs)


def objects_in(size: tuple[int, int], inputs: Arrays, outputs: Arrays, described: Any) -> Any:
    """The confident objects, best first: a class, a score, and corners in the picture's pixels."""
    reading = reading_from_json(described["objects"])
    found = reading.objects(outputs, inputs)
    spec = described["input"]
    left, top, *sides = 0, 0, *size
    if described["recipe"]["resize"] != "none":
        left, top, *sides = frame(size, described["recipe"], spec["width"], spec["height"])
    starts = found.boxes[:, :2] - [left, top]
    corners = np.hstack([starts, starts + found.boxes[:, 2:]]) * np.tile(np.divide(size, sides), 2)
    corners = corners.clip(0, size * 2)
    return [
        (int(found.labels[row]), float(found.scores[row]), corners[row])
        for row in np.argsort(-found.scores, kind="stable")
        if found.scores[row] >= CONFIDENT_SCORE
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Run an engine on an image.")
    parser.add_argument("engine", type=Path)
    parser.add_argument("images", type=Path, nargs="+", help="one for each of the model's images")
    parser.add_argument("--save", type=Path, help="a .npz file for the outputs")
    arguments = parser.parse_args()
    described = json.loads((HERE / "recipe.json").read_bytes())
    if arguments.engine.name.startswith("deepstream."):
        sys.exit(f"{arguments.engine} has DeepStream's input and output. Give another engine.")
    images = [opened(path, described["recipe"]) for path in arguments.images]
    inputs = inputs_for(images, described)
    outputs: dict[str, Any] = run(arguments.engine, inputs, described)
    labels = (HERE / "labels.txt").read_text(encoding="utf-8").splitlines()
    for name, array in outputs.items():
        print(f"{name}: {array.dtype} of {array.shape}")
        if name == described["class_scores"]:
            scores = array[0].ravel()
            for index in np.argsort(-scores)[:5]:
                print(f"  {scores[index]:8.3f}  {labels[index]}")
    if described["objects"]:
        objects = objects_in(images[0].size, inputs, outputs, described)
        print(f"Objects with a score from {CONFIDENT_SCORE}: {len(objects)}")
        print("   score    left     top   right  bottom  class")
        for label, score, corners in objects:
            box = "".join(f"{each:8.1f}" for each in corners)
            print(f"{score:8.3f}{box}  {labels[label] if label < len(labels) else label}")
    if arguments.save:
        np.savez(arguments.save, **outputs)


if __name__ == "__main__":
    try:
        main()
    except NarrowgaugeError as error:
        sys.exit(str(error))
    except (ImportError, OSError) as error:
        sys.exit(f"{error}. README.md says what this script needs.")

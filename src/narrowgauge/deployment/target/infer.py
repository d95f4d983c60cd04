"""Run an engine on an image, with the recipe in recipe.json.

    python infer.py int8.engine photo.jpg [--save outputs.npz]

It needs TensorRT's Python package, cuda-bindings, NumPy, Pillow and the resize.py beside it.
"""

import argparse
import ctypes
import json
import math
import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from resize import resize

HERE = Path(__file__).parent
Arrays = dict[str, np.ndarray]


def frame(size: tuple[int, int], recipe: Any, width: int, height: int) -> tuple[int, int, int, int]:
    """The left, top, width and height of the whole image, in an input of this width and height."""
    if recipe["resize"] == "letterbox":
        ratio = min(width / size[0], height / size[1])
        wide, high = (max(1, round(side * ratio)) for side in size)
        return (width - wide) // 2, (height - high) // 2, wide, high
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


def inputs_for(paths: list[Path], described: Any) -> Arrays:
    """A batch of one for each of the model's inputs. `described` is what recipe.json holds."""
    recipe = described["recipe"]
    specs = [described["input"], *described.get("further_inputs", [])]
    image_specs = [spec for spec in specs if "fill" not in spec]
    if not recipe or described["is_own_recipe"] or any(s.get("fill") == "dataset" for s in specs):
        sys.exit("This model's inputs are not made by a plain recipe. Feed Runner your own arrays.")
    if len(paths) != len(image_specs):
        sys.exit(f"Give an image for each of: {', '.join(spec['name'] for spec in image_specs)}.")
    images: list[Image.Image] = [Image.open(path) for path in paths]
    if recipe["exif_orientation"]:
        images = [ImageOps.exif_transpose(image) for image in images]
    arrays = {s["name"]: tensor(images[i], recipe, s)[None] for i, s in enumerate(image_specs)}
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


def checked(result: tuple[Any, ...]) -> Any:
    """The value of a call to CUDA, which comes after its status."""
    if int(result[0]):
        sys.exit(f"CUDA failed with {result[0]!r}.")
    return result[-1]


class Runner(ExitStack):
    """A loaded engine. Use it in a `with` block, which frees the GPU's memory."""

    def __init__(self, path: Path, described: Any) -> None:
        super().__init__()
        self.trt = trt = import_module("tensorrt")
        self.cuda = import_module("cuda.bindings.runtime")
        self.logger = trt.Logger(trt.Logger.WARNING)
        trt.init_libnvinfer_plugins(self.logger, "")
        self.runtime = trt.Runtime(self.logger)
        self.runtime.engine_host_code_allowed = described["version_compatible"]
        if path.stem in described["dla_cores"]:
            self.runtime.DLA_core = described["dla_cores"][path.stem]
        self.engine = self.runtime.deserialize_cuda_engine(path.read_bytes())
        if self.engine is None:
            sys.exit(
                f"{path} is not an engine for this TensorRT and GPU. Run `sh trtexec.sh` here."
            )
        self.context = self.engine.create_execution_context()
        self.stream = checked(self.cuda.cudaStreamCreateWithFlags(self.cuda.cudaStreamNonBlocking))
        self.callback(self.cuda.cudaStreamDestroy, self.stream)

    def __exit__(self, *error: Any) -> bool | None:
        self.cuda.cudaStreamSynchronize(self.stream)
        self.context = self.engine = self.runtime = None  # these go before their memory
        return super().__exit__(*error)

    def _bound(self, name: str) -> tuple[np.ndarray, int]:
        """New memory for a tensor: a pinned array, and an address on the GPU."""
        shape = tuple(self.context.get_tensor_shape(name))
        if -1 in shape:
            sys.exit(f"The data decides the size of {name}, so use `narrowgauge score`.")
        dtype = np.dtype(self.trt.nptype(self.engine.get_tensor_dtype(name)))
        size = math.prod(shape) * dtype.itemsize
        host = checked(self.cuda.cudaMallocHost(size))
        self.callback(self.cuda.cudaFreeHost, host)
        address = checked(self.cuda.cudaMalloc(size))
        self.callback(self.cuda.cudaFree, address)
        self.context.set_tensor_address(name, int(address))
        memory = (ctypes.c_char * size).from_address(int(host))
        return np.frombuffer(memory, dtype).reshape(shape), int(address)

    def launch(self) -> None:
        if not self.context.execute_async_v3(int(self.stream)):
            sys.exit("TensorRT could not run the engine; see its message above.")

    def run(self, inputs: Arrays, *, usual_shape: bool = False) -> Arrays:
        """The outputs. Samples are repeated to fill the least batch, or the usual shape."""
        for name, array in inputs.items():
            least = usual = tuple(self.engine.get_tensor_shape(name))
            if -1 in least:
                least, usual, _ = map(tuple, self.engine.get_tensor_profile_shape(name, 0))
            shape = usual if usual_shape else (*max(least[:1], array.shape[:1]), *array.shape[1:])
            if not self.context.set_input_shape(name, shape):
                sys.exit(f"The engine does not take the shape {shape} for {name}.")
        names = map(self.engine.get_tensor_name, range(self.engine.num_io_tensors))
        memory = {name: self._bound(name) for name in names}
        copy = self.cuda.cudaMemcpyAsync
        kinds = self.cuda.cudaMemcpyKind
        for name, array in inputs.items():
            host, address = memory.pop(name)
            host[...] = np.resize(array, host.shape)
            checked(
                copy(
                    address,
                    host.ctypes.data,
                    host.nbytes,
                    kinds.cudaMemcpyHostToDevice,
                    self.stream,
                )
            )
        self.launch()
        for host, address in memory.values():
            checked(
                copy(
                    host.ctypes.data,
                    address,
                    host.nbytes,
                    kinds.cudaMemcpyDeviceToHost,
                    self.stream,
                )
            )
        checked(self.cuda.cudaStreamSynchronize(self.stream))
        return {name: host.copy() for name, (host, _) in memory.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description="Run an engine on an image.")
    parser.add_argument("engine", type=Path)
    parser.add_argument("images", type=Path, nargs="+", help="one for each of the model's images")
    parser.add_argument("--save", type=Path, help="a .npz file for the outputs")
    arguments = parser.parse_args()
    described = json.loads((HERE / "recipe.json").read_bytes())
    if arguments.engine.stem == "deepstream":
        sys.exit("deepstream.engine has DeepStream's input and output. Give another engine.")
    inputs = inputs_for(arguments.images, described)
    with Runner(arguments.engine, described) as runner:
        outputs: dict[str, Any] = runner.run(inputs)
    labels = (HERE / "labels.txt").read_text(encoding="utf-8").splitlines()
    for name, array in outputs.items():
        print(f"{name}: {array.dtype} of {array.shape}")
        if name == described["class_scores"]:
            scores = array[0].ravel()
            for index in np.argsort(-scores)[:5]:
                print(f"  {scores[index]:8.3f}  {labels[index]}")
    if arguments.save:
        np.savez(arguments.save, **outputs)


if __name__ == "__main__":
    try:
        main()
    except (ImportError, OSError) as error:
        sys.exit(f"{error}. README.md says what this script needs.")

"""Whether calibration samples that are picked to differ beat the seeded draw.

    python benchmarks/selection.py DATA

DATA has cifar10/ and onnx/, as the tests' real data does. The pool is 100,000 shifted copies of
the training images, of which one in 200 is in each of four rare conditions. The error is the KL
divergence of INT8 from FP32 on test images, by ONNX Runtime. A ratio below 1 beats the draw.
"""

import argparse
import logging
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from narrowgauge import evaluate_model, quantize_model
from narrowgauge.data.dataset import Sample
from narrowgauge.data.datasets.cifar import CIFAR10_LABELS, CifarFile
from narrowgauge.data.selection import draw

POOL = 100_000
RARE_SHARE = 0.005
CHUNK = 1000
TESTED = {"usual": 1000, "rare": 250}
CONDITIONS = {
    "usual": lambda pixels, random: pixels,
    "night": lambda pixels, random: pixels * 0.25,
    "glare": lambda pixels, random: (pixels - 100) * 2.5 + 170,
    "fog": lambda pixels, random: pixels * 0.35 + 130,
    "noise": lambda pixels, random: pixels + random.normal(0, 20, pixels.shape),
}
SHARES = np.array([1 - 4 * RARE_SHARE, *[RARE_SHARE] * 4])
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
RECIPES = {
    "resnet8_cifar10": lambda images: images.astype(np.float32),
    "resnet20_cifar10": lambda images: ((images / np.float32(255) - MEAN) / STD).transpose(
        0, 3, 1, 2
    ),
}


def read_images(path: Path) -> np.ndarray:
    file = CifarFile(path, CIFAR10_LABELS)
    return np.stack([file.pixels(row) for row in range(len(file))])


def in_condition(pixels: np.ndarray, condition: str, seed: int) -> np.ndarray:
    changed = CONDITIONS[condition](pixels.astype(np.float32), np.random.default_rng(seed))
    return np.clip(changed, 0, 255).astype(np.uint8)


class Pool:
    """Its images are made when they are asked for, as files would be read."""

    def __init__(self, images: np.ndarray) -> None:
        self._padded = np.pad(images, [(0, 0), (4, 4), (4, 4), (0, 0)], "reflect")
        self.conditions = np.random.default_rng(0).choice(list(CONDITIONS), POOL, p=SHARES)

    def _image(self, row: int) -> np.ndarray:
        shift, original = divmod(row, len(self._padded))
        top, left = divmod(shift % 81, 9)
        pixels = self._padded[original, top : top + 32, left : left + 32]
        condition = self.conditions[row]
        return pixels if condition == "usual" else in_condition(pixels, condition, row)

    def images(self, rows: list[int] | range) -> np.ndarray:
        return np.stack([self._image(row) for row in rows])


def described(images: np.ndarray) -> np.ndarray:
    """Each image's colour, contrast and roughness, and the brightness of its quarters."""
    pixels = np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)
    grey = pixels.mean(axis=1)
    roughness = np.abs(np.diff(grey, 2)).mean(axis=(1, 2))
    quarters = grey.reshape(-1, 2, 16, 2, 16).mean(axis=(2, 4)).reshape(-1, 4)
    colours = pixels.mean(axis=(2, 3))
    return np.column_stack([colours, grey.std(axis=(1, 2)), roughness, quarters])


def descriptions(pool: Pool) -> np.ndarray:
    chunks = (pool.images(range(start, start + CHUNK)) for start in range(0, POOL, CHUNK))
    points = np.concatenate([described(each) for each in chunks])
    return (points - points.mean(axis=0)) / points.std(axis=0)


def drawn(count: int, seed: int) -> list[int]:
    samples = [Sample(str(row), Path()) for row in range(POOL)]
    return [int(each.name) for each in draw(samples, count, seed)]


def farthest(points: np.ndarray, first: list[int], count: int) -> list[int]:
    """After `first`, always the sample that is farthest from all that were picked."""
    rows: list[int] = []
    distances = np.full(len(points), np.inf, np.float32)
    columns = np.ascontiguousarray(points.T)
    for place in range(count):
        rows.append(first[place] if place < len(first) else int(distances.argmax()))
        distances = np.minimum(distances, ((columns - points[rows[-1], :, None]) ** 2).sum(axis=0))
    return rows


def errors(
    model: Path, samples: np.ndarray, tests: dict[str, np.ndarray], method: str
) -> dict[str, float]:
    prepared: Callable[[np.ndarray], np.ndarray] = RECIPES[model.stem]
    with tempfile.TemporaryDirectory() as folder:
        int8 = Path(folder, "int8.onnx")
        quantize_model(model, int8, prepared(samples), method=method, ignore_cost=True)
        found = {name: evaluate_model(model, int8, prepared(tests[name]))["kl"] for name in tests}
    return found | {"overall": float(SHARES @ list(found.values()))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", choices=RECIPES, default="resnet8_cifar10")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--samples", type=int, default=512)
    parser.add_argument("--seeds", type=int, default=4)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    pool = Pool(read_images(options.data / "cifar10/data_batch_1.bin"))
    images = read_images(options.data / "cifar10/test_batch.bin")
    tests = {
        name: in_condition(images[: TESTED.get(name, TESTED["rare"])], name, POOL)
        for name in CONDITIONS
    }
    measure = partial(errors, options.data / f"onnx/{options.model}.onnx", method=options.method)

    started = time.perf_counter()
    farthest(points := descriptions(pool), [0], options.samples)
    seconds = time.perf_counter() - started
    tracemalloc.start()
    farthest(descriptions(pool), [0], 2)
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(f"Picking from {POOL:,} images in memory took {seconds:.1f} s and {megabytes:.0f} MB.")

    results = []
    for seed in range(options.seeds):
        rows = drawn(options.samples, seed)
        selections = {
            "random": rows,
            "half diverse": farthest(points, rows[: len(rows) // 2], len(rows)),
            "diverse": farthest(points, rows[:1], len(rows)),
        }
        for name, picked in selections.items():
            rare = int((pool.conditions[picked] != "usual").sum())
            found = measure(pool.images(picked), tests)
            results.append({"selection": name, "seed": seed, "rare samples": rare, **found})
    table = pd.DataFrame(results).set_index(["selection", "seed"])
    print(table.to_string(float_format="%.3g"))
    means = table.groupby("selection", sort=False).mean().drop(columns="rare samples")
    print("\nThe mean error over the seeds, as a ratio to the draw's:")
    print((means / means.loc["random"]).to_string(float_format="%.2f"))


if __name__ == "__main__":
    main()

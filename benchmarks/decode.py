"""Decoding speed beside the usual Pillow loop, and how time and memory grow with the set.

    python benchmarks/decode.py calibration.txt resnet18.onnx

The list names full-size JPEGs. The DataLoader row needs PyTorch. Our rows include hashing the
images and writing the .batch files; the others keep their tensors in memory and write nothing.
"""

import argparse
import multiprocessing
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from narrowgauge import BatchStream
from narrowgauge.common.model_input import ModelInput, ModelInputs
from narrowgauge.data.dataset import Sample, SampleSet
from narrowgauge.data.decode import decode
from narrowgauge.data.files.image_list import read_image_list
from narrowgauge.data.recipe import Recipe

ROUNDS = 9
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET = Recipe("centre_crop", 224, "pillow_bicubic", 0.875, mean=MEAN, std=STD)
REDUCED = replace(IMAGENET, reduced_jpeg=True)


def usual(path: Path) -> np.ndarray:
    image = Image.open(path).convert("RGB")
    width, height = (256 * side // min(image.size) for side in image.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    image = image.resize((width, height), Image.BICUBIC).crop((left, top, left + 224, top + 224))
    values = np.asarray(image, np.float32) / 255
    return ((values - np.float32(MEAN)) / np.float32(STD)).transpose(2, 0, 1)


class UsualDataset:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        return usual(self.paths[index])


def loop(paths: Sequence[Path]) -> None:
    for path in paths:
        usual(path)


def data_loader(paths: Sequence[Path]) -> None:
    from torch.utils.data import DataLoader

    for _ in DataLoader(UsualDataset(paths), batch_size=16, num_workers=2):
        pass


def ours(samples: Sequence[Sample], recipe: Recipe, scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch)) / "batches"
    decode(SampleSet(samples), recipe, ModelInputs.of(ModelInput(3, 224, 224)), folder)
    return folder


def seconds(work: Callable[[], Path | None]) -> float:
    start = time.perf_counter()
    written = work()
    elapsed = time.perf_counter() - start
    if written:  # or the kernel would flush it during the next contender's turn
        shutil.rmtree(written)
    return elapsed


def compare(samples: Sequence[Sample], scratch: Path) -> None:
    paths = [sample.source for sample in samples]
    stream = BatchStream(ours(samples, IMAGENET, scratch), 1)
    pairs = zip(stream, paths, strict=True)
    difference = max(np.abs(batch.tensors[0] - usual(path)).max() for batch, path in pairs)
    print(f"largest difference from the loop's tensors: {difference:g}")
    contenders = {"Pillow loop, one thread": partial(loop, paths)}
    if find_spec("torch"):
        contenders["the loop in a DataLoader, two workers"] = partial(data_loader, paths)
    contenders["narrowgauge"] = partial(ours, samples, IMAGENET, scratch)
    contenders["narrowgauge, reduced_jpeg"] = partial(ours, samples, REDUCED, scratch)
    rounds = [[seconds(work) for work in contenders.values()] for _ in range(ROUNDS + 1)]
    medians = [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
    for name, median in zip(contenders, medians, strict=True):
        print(f"{name:<40}{len(paths) / median:6.0f} images/s {medians[0] / median:5.2f} times")


def reduced_on_large_images(samples: Sequence[Sample], scratch: Path) -> None:
    large = []
    for row, sample in enumerate(samples[:32]):
        with Image.open(sample.source) as image:
            image.resize((4 * image.width, 4 * image.height)).save(scratch / f"{row}.jpg")
        large.append(Sample(str(row), scratch / f"{row}.jpg"))
    exact, reduced = (
        statistics.median(seconds(partial(ours, large, recipe, scratch)) for _ in range(ROUNDS))
        for recipe in (IMAGENET, REDUCED)
    )
    print(f"on images enlarged 4 times, reduced_jpeg is {exact / reduced:.1f} times as fast")


def reduced_accuracy(samples: Sequence[Sample], model: Path, scratch: Path) -> None:
    from narrowgauge.common.graphs import load_graph
    from narrowgauge.data.stored.manifest import Manifest
    from narrowgauge.evaluation.collect import Decoding
    from narrowgauge.evaluation.runs import run_graph
    from narrowgauge.evaluation.scoring import Scorer
    from narrowgauge.evaluation.task import Truth
    from narrowgauge.tasks.classification import Classification

    task = Classification()
    found = []
    for recipe in (IMAGENET, REDUCED):
        folder = ours(samples, recipe, scratch)
        found.append(run_graph(load_graph(model), folder, Decoding(task), "scoring"))
    exact, reduced = found
    scorer = Scorer(task, exact, Truth(Manifest.load(folder)))
    print("reduced_jpeg against exact decoding:", scorer.score(reduced).summary)


def grow(samples: Sequence[Sample], count: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        many = [replace(sample) for sample in islice(cycle(samples), count)]
        elapsed = seconds(partial(ours, many, IMAGENET, Path(scratch)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{count:>6,} images: {elapsed:5.1f} s, peak memory {peak:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description="Benchmark decoding.")
    parser.add_argument("images", type=Path, help="an image list")
    parser.add_argument("model", type=Path, help="a classifier that takes the imagenet recipe")
    arguments = parser.parse_args()
    samples = read_image_list(arguments.images)
    # First, since a child inherits its parent's peak memory.
    for count in (1_000, 10_000):
        process = multiprocessing.get_context("spawn").Process(target=grow, args=(samples, count))
        process.start()
        process.join()
    with tempfile.TemporaryDirectory() as scratch:
        compare(samples, Path(scratch))
        reduced_on_large_images(samples, Path(scratch))
        reduced_accuracy(samples, arguments.model, Path(scratch))


if __name__ == "__main__":
    main()

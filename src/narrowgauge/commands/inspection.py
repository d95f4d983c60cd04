"""`narrowgauge inspect`: what a file holds."""

import math
import struct
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing
from narrowgauge.common.model_input import guess_layout, shape_text
from narrowgauge.data.datasets import cifar, idx
from narrowgauge.data.files.images import is_video_name
from narrowgauge.data.files.video import Video
from narrowgauge.data.frames import spread_frames
from narrowgauge.data.preview import save_pictures, stored_recipe, stretched
from narrowgauge.data.stored.batch_file import NO_LABEL
from narrowgauge.data.stored.batch_stream import open_batch_files
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.quantize.cache import read_cache


@dataclass(frozen=True)
class _Description:
    facts: dict[str, object]
    samples: int = 0
    picture: Callable[[int], np.ndarray] | None = None
    labels: np.ndarray | None = None
    layers: str = ""


def _labels_text(labels: np.ndarray | None) -> str:
    if labels is None:
        return "none"
    return f"{len(np.unique(labels))} different, from {labels.min():g} to {labels.max():g}"


def _batch(path: Path) -> _Description:
    (file,) = open_batch_files([path])
    tensors = file.read(slice(None))
    labels = file.labels()
    if labels is not None and (labels == NO_LABEL).all():
        labels = None
    manifest = Manifest.beside(path.parent)
    if manifest and path.name not in manifest.files:
        manifest = None
    layout = manifest.layout if manifest else guess_layout(file.sample_shape)
    recipe = stored_recipe(manifest) if manifest else None
    formula = "unknown, so pictures span each sample's own range"
    if recipe:
        formula = f"(x / {recipe.scale:g} - {recipe.mean}) / {recipe.std}"
        formula += ", stored as BGR" if recipe.channels == "bgr" else ""
    guessed = "" if manifest else ", guessed"
    facts: dict[str, object] = {
        "format": "images as bytes" if manifest and manifest.byte_values else ".batch",
        "samples": file.count,
        "shape": f"{shape_text(file.sample_shape)} ({layout.upper()}{guessed})",
        "values": f"{tensors.min():.4g} to {tensors.max():.4g}, mean {tensors.mean():.4g}",
        "labels": _labels_text(labels),
        "recipe": formula,
    }
    undo = recipe.undo if recipe else stretched
    return _Description(facts, file.count, lambda row: undo(tensors[row], layout), labels)


def _idx(path: Path) -> _Description:
    array = idx.read_idx(path)
    if array.ndim == 1:
        facts = {"format": "IDX labels", "samples": len(array), "labels": _labels_text(array)}
        return _Description(facts)
    facts = {"format": "IDX images", "samples": len(array), "shape": shape_text(array.shape[1:])}
    return _Description(facts, len(array), array.__getitem__)


def _cifar(path: Path) -> _Description:
    is_hundred = path.stat().st_size % (cifar.PIXEL_BYTES + 2) == 0
    file = cifar.CifarFile(path, cifar.CIFAR100_LABELS if is_hundred else cifar.CIFAR10_LABELS)
    labels = file.labels[:, -1]
    facts = {
        "format": f"CIFAR-{100 if is_hundred else 10}",
        "samples": len(file),
        "shape": "3x32x32",
        "labels": _labels_text(labels),
    }
    return _Description(facts, len(file), file.pixels, labels)


def _video(path: Path, count: int) -> _Description:
    video = Video(path)
    (frames,) = spread_frames([video], count)
    height, width, _ = frames[0]().shape
    facts: dict[str, object] = {
        "format": "video",
        "length": f"{video.seconds:,.1f} s",
        "frames": f"{video.frames:,}",
        "key frames": f"{len(video.key_frames):,}",
        "shape": f"{height}x{width}x3 (HWC, upright)",
    }
    return _Description(facts, len(frames), lambda row: frames[row]())


def _onnx(path: Path) -> _Description:
    from narrowgauge.common.graphs import dimensions, load_graph, stored_tensors
    from narrowgauge.models.layer_listing import listing, onnx_rows

    model = load_graph(path)
    graph = model.graph
    facts: dict[str, object] = {"format": f"ONNX, opset {model.opset_imports.get('')}"}
    for role, values in (("input", graph.inputs), ("output", graph.outputs)):
        for value in (value for value in values if value.const_value is None):
            facts[f"{role} {value.name}"] = f"{shape_text(dimensions(value))} {value.dtype}"
    operators = Counter(node.op_type for node in graph.all_nodes())
    facts["operators"] = ", ".join(f"{count} {name}" for name, count in operators.most_common())
    facts["stored values"] = f"{sum(tensor.size for tensor in stored_tensors(model)):,}"
    return _Description(facts, layers=listing(onnx_rows(model)))


def _darknet(path: Path, cfg: Path | None = None) -> _Description:
    """A cfg, or weights with their cfg: the one given, or one of the same name beside them."""
    from narrowgauge.models.darknet.network import read_network
    from narrowgauge.models.darknet.weights import Header, read_weights
    from narrowgauge.models.layer_listing import darknet_rows, listing, wts_rows
    from narrowgauge.models.wts import read_wts

    kind = path.suffix.lower()
    facts: dict[str, object] = {"format": "tensorrtx .wts" if kind == ".wts" else f"Darknet {kind}"}
    if kind == ".weights":
        header = Header.read(path)
        facts |= {"version": ".".join(map(str, header.version)), "weights": f"{header.floats:,}"}
    cfg = path if kind == ".cfg" else existing(cfg, "--cfg") if cfg else path.with_suffix(".cfg")
    if not cfg.is_file():
        facts["shapes"] = "unknown, since the file has no graph; give its cfg with --cfg"
        return _Description(
            facts, layers=listing(wts_rows(read_wts(path))) if kind == ".wts" else ""
        )
    layers = read_network(cfg)
    if kind != ".cfg":
        read_weights(path, layers)
        facts["fits"] = cfg
    return _Description(facts, layers=listing(darknet_rows(layers)))


def _cache(path: Path) -> _Description:
    cache = read_cache(path)
    good = [scale for scale in cache.scales.values() if 0 < scale < math.inf]
    facts = {
        "format": f"calibration cache, {cache.header}",
        "tensors": len(cache.scales),
        "scales": f"{min(good):.4g} to {max(good):.4g}" if good else "none",
    }
    if bad := [name for name, scale in cache.scales.items() if not 0 < scale < math.inf]:
        facts["not positive and finite"] = ", ".join(bad)
    return _Description(facts)


def _reader(path: Path, cfg: Path | None, count: int) -> Callable[[Path], _Description]:
    by_suffix = {".batch": _batch, ".onnx": _onnx, ".cache": _cache, ".bin": _cifar}
    if path.suffix.lower() in (".cfg", ".weights", ".wts"):
        return partial(_darknet, cfg=cfg)
    if is_video_name(path.name):
        return partial(_video, count=count)
    manifest = Manifest.beside(path.parent) if path.suffix == ".npy" else None
    if manifest and path.name in manifest.files:
        return _batch
    with path.open("rb") as file:
        head = file.read(16)
    idx_heads = (b"\x1f\x8b", *(struct.pack(">I", m) for m in (idx.IMAGES_MAGIC, idx.LABELS_MAGIC)))
    if b"TRT-" in head.upper():
        return _cache
    if reader := by_suffix.get(path.suffix.lower()):
        return reader
    if head.startswith(idx_heads):
        return _idx
    raise NarrowgaugeError(
        f"{path} is no kind of file that inspect knows. It reads videos, IDX files, calibration "
        "caches, and files that end in .batch, .bin (CIFAR), .onnx, .cfg, .weights or .wts."
    )


def inspect_file(
    path: Path, save: Path | None, count: int, kind: str, cfg: Path | None, force: bool = False
) -> str:
    """Describe a file, and write its first `count` samples into the folder `save`."""
    description = _reader(existing(path, "FILE"), cfg, count)(path)
    facts = dict(description.facts)
    if save is not None:
        picture = description.picture
        labels = description.labels
        if picture is None:
            raise NarrowgaugeError(f"{path} holds no pictures. Leave out --save.")
        pictures = (
            (
                f"{path.stem}_{row}" + ("" if labels is None else f"_label{labels[row]:g}"),
                picture(row),
            )
            for row in range(min(count, description.samples))
        )
        facts["saved"] = f"{save_pictures(pictures, save, kind, force=force)} pictures in {save}"
    width = max(map(len, facts))
    text = "\n".join(f"{name:<{width}}  {value}" for name, value in facts.items())
    return f"{text}\n\n{description.layers}".rstrip()

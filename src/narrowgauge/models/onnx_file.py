"""`model=onnx` and the example: models that are ONNX files already."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx_ir as ir

from narrowgauge.common.download import check_download, download, verify
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing
from narrowgauge.common.graphs import MAX_BYTES, load_graph, stored_tensors
from narrowgauge.common.setting_types import EXAMPLE_FOLDER, Location, is_url
from narrowgauge.models.external_data import external_tensors, load_external_data
from narrowgauge.models.hub import download_from_hub, hub_parts
from narrowgauge.models.source import ModelSource
from narrowgauge.models.tensorrt_pairs import with_standard_pairs
from narrowgauge.models.ultralytics_export import exported_defaults, exported_recipe
from narrowgauge.models.wts import replace_weights

_DOWNLOADED = "model.onnx"


def _external_files(model: ir.Model, path: Path) -> list[Path]:
    locations = {str(tensor.location) for tensor in external_tensors(model)}
    for location in locations:
        if not (path.parent / location).is_file():
            raise NarrowgaugeError(
                f"{path} keeps its weights in {location}, which is not beside it. Put the two "
                "files in one local folder."
            )
    return [path.parent / location for location in sorted(locations)]


def read_onnx(path: Path) -> ir.Model:
    model = load_graph(path)
    external = _external_files(model, path)
    size = sum(tensor.nbytes for tensor in stored_tensors(model))
    if size > MAX_BYTES:
        raise NarrowgaugeError(
            f"{path} has {size / 1e9:.1f} GB of weights, past the limit of 2 GiB. Use a smaller "
            "model."
        )
    try:
        model = load_external_data(model)
    except (ValueError, OSError) as error:
        raise NarrowgaugeError(
            f"{path}: the weights in {', '.join(map(str, external))} cannot be read ({error}). "
            "Export the model again."
        ) from error
    return with_standard_pairs(model)


@dataclass(frozen=True)
class OnnxFile(ModelSource):
    path: Location
    checksum: str | None = None
    mirrors: tuple[str, ...] = ()
    weights: Location | None = None
    stand_ins: tuple[Location, ...] = ()

    def __post_init__(self) -> None:
        if self.path.startswith("hf://"):
            hub_parts(self.path)
            if self.mirrors:
                raise NarrowgaugeError(
                    "model.mirrors is for a URL, and model.path is on the hub. Unset it."
                )
        elif is_url(self.path):
            check_download([self.path, *self.mirrors], self.checksum, "model.checksum")

    def local_files(self) -> Iterator[Path]:
        if not is_url(self.path):
            path = existing(self.path, "model.path")
            yield path
            yield from _external_files(load_graph(path), path)
        if self.weights:
            yield existing(self.weights, "model.weights")
        yield from self.stand_in_files()

    def stand_in_files(self) -> list[Path]:
        return [existing(each, "model.stand_ins") for each in self.stand_ins]

    def _local_copy(self) -> Path:
        """The file itself, or its download in the user's cache."""
        if self.path.startswith("hf://"):
            return download_from_hub(self.path)
        if is_url(self.path):
            return download([self.path, *self.mirrors], self.checksum, "model.checksum")
        return Path(self.path)

    @cached_property
    def _metadata(self) -> dict[str, str]:
        path = self._local_copy()
        return dict(load_graph(path).metadata_props) if path.is_file() else {}

    def is_remote(self) -> bool:
        return is_url(self.path)

    def recipe(self) -> tuple[str, dict[str, Any]] | None:
        return exported_recipe(self._metadata)

    def defaults(self, *, may_download: bool = True) -> dict[str, dict[str, Any]]:
        return exported_defaults(self._metadata) if may_download or not self.is_remote() else {}

    def fetch(self, folder: Path) -> None:
        path = self._local_copy()
        if self.checksum:
            verify(path, self.checksum, "model.checksum")
        if is_url(self.path):
            shutil.copyfile(path, folder / _DOWNLOADED)

    def load(self, fetched: Path) -> ir.Model:
        model = read_onnx(fetched / _DOWNLOADED if is_url(self.path) else Path(self.path))
        if self.weights:
            replace_weights(model, Path(self.weights))
        return model


@dataclass(frozen=True)
class Example(ModelSource):
    """The small Fashion-MNIST classifier that ships in the package."""

    def local_files(self) -> Iterator[Path]:
        yield EXAMPLE_FOLDER / "fashion_cnn.onnx"

    def load(self, fetched: Path) -> ir.Model:
        return read_onnx(next(self.local_files()))

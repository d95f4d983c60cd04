"""`checks/plan.json`: the models of an exported folder, and the files that check them."""

from __future__ import annotations

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Sequence

from ..chunks import feed_in
from ..errors import NarrowgaugeError
from ..feeds import Feed
from ..files import bytes_hash, is_unedited
from ..frames import frames_in
from ..readings.reading import Arrays

FORMAT_VERSION = 1
PLAN = Path("checks/plan.json")
BUILD_SCRIPT = "trtexec.sh"
COPY_AGAIN = "Copy the exported folder again."


class DamagedFolderError(NarrowgaugeError):
    """It says nothing of any engine, so none is failed for it."""


@dataclass(frozen=True)
class PlannedModel:
    """Files are named by their hashes, which `CheckPlan.files` turns into paths."""

    name: str  # of its .onnx and its .engine
    measures: str | None  # the project's precision that it is saved as
    exported: str  # the .onnx as it was exported
    for_onnxruntime: str
    variants: dict[str, Any]  # each one's `graph` and `job`
    has_fp16_scales: bool
    loading: dict[str, Any]  # the fields of `ModelFile`, but for its path
    reading: dict[str, Any]
    chunks: list[str]
    answers: str  # its graph's, on those samples
    fp32_answers: str
    limits: dict[str, float]  # on the distance from its graph's answers, by measure


@dataclass(frozen=True)
class CheckPlan:
    folder: Path
    format_version: int
    checksum: str
    files: dict[str, str]
    models: list[PlannedModel]
    project: dict[str, Any]  # what a measurement must be bound to
    build_script: str  # the hash of trtexec.sh
    answered_by: str
    evaluation: list[str]  # its chunks, if it was exported
    evaluation_count: int

    @classmethod
    def load(cls, folder: Path) -> CheckPlan:
        path = folder / PLAN
        try:
            stored = json.loads(path.read_bytes())
            if not is_unedited(stored):
                raise ValueError("it was edited")
        except (OSError, ValueError) as error:
            raise DamagedFolderError(f"{path} is of no use ({error}). {COPY_AGAIN}") from error
        stored["models"] = [PlannedModel(**each) for each in stored["models"]]
        return cls(folder, **stored)

    def path(self, name: str) -> Path:
        return self.folder / self.files[name]

    def read(self, name: str) -> bytes:
        path = self.path(name)
        content = path.read_bytes() if path.is_file() else b""
        if bytes_hash(content) != name:
            raise DamagedFolderError(f"{path} is missing, cut or edited. {COPY_AGAIN}")
        return content

    def feeds(self, chunks: Sequence[str]) -> Iterator[Feed]:
        return (feed_in(self.read(name)) for name in chunks)

    def answers(self, name: str) -> list[Arrays]:
        return [arrays for _, arrays in frames_in(io.BytesIO(self.read(name)))]

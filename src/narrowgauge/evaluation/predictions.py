"""What a model gave for every sample, with the runtime that produced it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from narrowgauge.common.array_files import load_arrays, save_arrays
from narrowgauge.common.stored_format import Content, StoredFormat
from narrowgauge.evaluation.kept_outputs import Folding


def _name_the_task(content: Content) -> None:
    """Version 1 had three tasks, and told them apart by the arrays that were there."""
    tasks = {"scores": "classification", "detections": "detection"}
    content["decoded"] = [name for name in tasks if name in content["arrays"]]
    content["task"] = tasks[content["decoded"][0]] if content["decoded"] else "outputs"
    content |= {"foldings": {}, "infinities": []}


def _describe_the_outputs(content: Content) -> None:
    """Version 2 knew nothing of unread outputs, or of the outputs' shapes."""
    content |= {"unread": [], "previews": [], "shapes": {}}


FORMAT = StoredFormat([_name_the_task, _describe_the_outputs])
PREVIEWS = "output_previews"


def packed(name: str, items: Sequence[bytes]) -> dict[str, np.ndarray]:
    """Byte strings of any lengths, as arrays that can be joined with those of other batches."""
    return {
        f"{name}_bytes": np.frombuffer(b"".join(items), np.uint8),
        f"{name}_lengths": np.array(list(map(len, items)), np.int64),
    }


@dataclass(frozen=True)
class Predictions:
    runtime: str
    task: str  # the name of the task that decoded them
    decoded: Mapping[str, np.ndarray] = field(default_factory=dict)
    outputs: Mapping[str, np.ndarray] = field(default_factory=dict)  # raw, a row for each sample
    # These are by output, of those that were too large to keep whole or that have any infinity.
    foldings: Mapping[str, Folding] = field(default_factory=dict)
    infinities: Mapping[str, np.ndarray] = field(default_factory=dict)
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # by output, of one sample
    previews: Mapping[str, np.ndarray] = field(default_factory=dict)  # `packed`, for the page
    unread: tuple[str, ...] = ()  # the outputs that the task's own figures may not cover

    def widths(self) -> list[int | None]:
        """How many values each kept output has for a sample, where that is fixed."""
        return [
            None if name in self.foldings else rows.shape[1] for name, rows in self.outputs.items()
        ]

    def unpacked(self, name: str) -> list[bytes]:
        """The byte strings that were `packed` under this name."""
        arrays = {**self.decoded, **self.previews}
        content = arrays[f"{name}_bytes"].tobytes()
        ends = [0, *np.cumsum(arrays[f"{name}_lengths"]).tolist()]
        return [content[start:end] for start, end in pairwise(ends)]

    def content_hash(self) -> str:
        hashed = hashlib.sha256()
        for array in (*self.decoded.values(), *self.outputs.values()):
            hashed.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return hashed.hexdigest()

    def save(self, path: Path) -> None:
        header = {
            "runtime": self.runtime,
            "task": self.task,
            "decoded": list(self.decoded),
            "outputs": list(self.outputs),
            "foldings": self.foldings,
            "infinities": list(self.infinities),
            "shapes": self.shapes,
            "unread": self.unread,
            "previews": list(self.previews),
        }
        # By number, since an output's own name may be any text.
        outputs = {f"output{index}": each for index, each in enumerate(self.outputs.values())}
        outputs |= {f"infinities{i}": each for i, each in enumerate(self.infinities.values())}
        save_arrays(path, FORMAT, header, {**self.decoded, **outputs, **self.previews})

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        header, arrays = load_arrays(path, FORMAT)
        return cls(
            runtime=header["runtime"],
            task=header["task"],
            decoded={name: arrays[name] for name in header["decoded"]},
            outputs={name: arrays[f"output{i}"] for i, name in enumerate(header["outputs"])},
            foldings=header["foldings"],
            infinities={n: arrays[f"infinities{i}"] for i, n in enumerate(header["infinities"])},
            shapes=header["shapes"],
            previews={name: arrays[name] for name in header["previews"]},
            unread=tuple(header["unread"]),
        )

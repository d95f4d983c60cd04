"""tensorrtx's `.wts` text: a count of entries, then a line of `name count hex...` for each."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx_ir as ir

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, read_text, replacing, typed_path

# What a PyTorch state dictionary holds beside weights.
_NOT_WEIGHTS = ("num_batches_tracked", "anchor_grid", "anchors", "strides")
_ENTRY = re.compile(r"\s*(\S+)\s+([0-9]{1,10})(?!\S)")


def _floats(words: list[str]) -> np.ndarray:
    if set(map(len, words)) - {8}:  # C's %x leaves off leading zeros
        words = [word.zfill(8) for word in words]
    packed = bytes.fromhex("".join(words))
    if len(packed) != 4 * len(words):
        raise ValueError("a word of over 8 digits")
    return np.frombuffer(packed, ">f4").astype(np.float32)


def read_wts(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The flat float32 entries, in the file's order."""
    numbered = enumerate(read_text(existing(typed_path(os.fspath(path)), "path")).split("\n"), 1)
    lines = [(number, line) for number, line in numbered if line and not line.isspace()]
    promised = lines[0][1].strip() if lines else ""
    if promised.lstrip("0") != str(len(lines) - 1).lstrip("0") or not promised:
        raise NarrowgaugeError(
            f"{path} has {max(len(lines) - 1, 0)} entries, and its first line, which must be their "
            f"count, is {promised[:20]!r}. It may be cut short; write it again."
        )
    entries = {}
    for number, line in lines[1:]:
        place = f"{path}, line {number}"
        match = _ENTRY.match(line)
        if not match or match[1] in entries:
            raise NarrowgaugeError(f"{place} must start with a new name and a count. Correct it.")
        name = match[1]
        count = int(match[2])
        words = line[match.end() :].split()
        if len(words) != count:
            raise NarrowgaugeError(
                f"{place}: the entry {name} promises {count:,} values and has {len(words):,}. "
                "Write the file again."
            )
        try:
            entries[name] = _floats(words)
        except ValueError as error:
            raise NarrowgaugeError(
                f"{place}: the entry {name} has a value that is not a float32 in hex, such as "
                "3f800000. Write the file again."
            ) from error
    return entries


def write_wts(path: str | os.PathLike[str], entries: Mapping[str, np.ndarray]) -> None:
    if bad := [name for name in entries if not re.fullmatch(r"\S+", name)]:
        raise NarrowgaugeError(f"A .wts name cannot be empty or hold a space. Rename {bad}.")
    with (
        replacing(typed_path(os.fspath(path))) as partial,
        partial.open("w", encoding="utf-8", newline="\n") as file,
    ):
        file.write(f"{len(entries)}\n")
        for name, values in entries.items():
            words = np.asarray(values, ">f4").tobytes().hex(" ", 4)
            file.write(f"{name} {np.size(values)} {words}\n")


def weight_entries(entries: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: values for name, values in entries.items() if not name.endswith(_NOT_WEIGHTS)}


def replace_weights(model: ir.Model, path: Path) -> None:
    stored = model.graph.initializers
    entries = read_wts(path)
    if unknown := [name for name in weight_entries(entries) if name not in stored]:
        raise NarrowgaugeError(
            f"{path}: the model has no weights named {', '.join(unknown)}. Export it with its "
            "parameters' names kept and batch norm not folded (do_constant_folding=False)."
        )
    for name in (name for name in entries if name in stored):
        old = stored[name].const_value
        assert old is not None
        if entries[name].size != old.size:
            raise NarrowgaugeError(
                f"{path}: the entry {name} has {entries[name].size:,} values, and the model's has "
                f"{old.size:,}. Use the weights of this very architecture."
            )
        values = entries[name].reshape(old.numpy().shape).astype(old.dtype.numpy())
        stored[name].const_value = ir.tensor(values, name=name)

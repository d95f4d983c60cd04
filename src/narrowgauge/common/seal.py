"""How a quantised graph that we wrote is told from a user's file, or from one since changed.

Its last bytes are an entry of ONNX metadata, with the hash of all the bytes before them.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import onnx

from narrowgauge.common.errors import NarrowgaugeError

SEAL_KEY = "narrowgauge_sha256"


def _seal(content: bytes) -> bytes:
    entry = onnx.StringStringEntryProto(key=SEAL_KEY, value=hashlib.sha256(content).hexdigest())
    return onnx.ModelProto(metadata_props=[entry]).SerializeToString()


def sealed(content: bytes) -> bytes:
    """A serialised model with its seal. Protobuf reads two messages in a row as one."""
    return content + _seal(content)


def is_sealed(path: Path) -> bool:
    content = path.read_bytes()
    return content.endswith(_seal(content[: -len(_seal(b""))]))


def free_target(target: Path, model_files: Iterable[Path], *, force: bool, to_force: str) -> Path:
    """The file to write a graph to, behind any link, once nothing of the user's would be lost."""
    real = Path(os.path.realpath(target))
    folder = next(filter(Path.exists, real.parents), real)
    if real.exists() and any(map(real.samefile, model_files)):
        fault = "is the float model's own file. Choose another name."
    elif real.exists() and not real.is_file():
        fault = "is a folder or a device. Name a file."
    elif not (folder.is_dir() and os.access(folder, os.W_OK)):
        fault = f"cannot be written, since {folder} is no folder to write in. Choose another."
    # An empty file, as `tempfile` makes, has nothing to lose.
    elif real.exists() and real.stat().st_size and not (force or is_sealed(real)):
        fault = (
            "is a file that narrowgauge did not write, or that has been changed since. Choose "
            f"another name, or replace it with {to_force}."
        )
    else:
        return real
    link = f", a link to {real}," if target.is_symlink() else ""
    raise NarrowgaugeError(f"{target}{link} {fault}")

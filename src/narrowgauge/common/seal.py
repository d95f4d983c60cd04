"""How a quantised graph that we wrote is told from a user's file, or from one since changed.

Its last bytes are an entry of ONNX metadata, with the hash of all the bytes before them.
"""

import hashlib
from pathlib import Path

import onnx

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

"""A JSON header and named arrays as bytes: the one form of messages, samples and saved outputs.

A frame is the header's length, the header, and each array's bytes. Nothing in it can run.
"""

from __future__ import annotations

import io
import json
from typing import IO, Any, Dict, Iterator, Mapping, Tuple

import numpy as np

Frame = Tuple[Dict[str, Any], Dict[str, np.ndarray]]
_LENGTH_BYTES = 4


def packed(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray] | None = None) -> bytes:
    arrays = arrays or {}
    listed = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    text = json.dumps({**header, "arrays": listed}).encode()
    length = len(text).to_bytes(_LENGTH_BYTES, "little")
    return b"".join([length, text, *(array.tobytes() for array in arrays.values())])


def _exactly(stream: IO[bytes], size: int) -> bytes:
    content = stream.read(size)
    if len(content) < size:
        raise EOFError("a frame is cut short")
    return content


def frames_in(stream: IO[bytes]) -> Iterator[Frame]:
    """The arrays are read-only."""
    while length := stream.read(_LENGTH_BYTES):
        header = json.loads(_exactly(stream, int.from_bytes(length, "little")))
        arrays = {}
        for name, kind, shape in header.pop("arrays"):
            content = _exactly(stream, int(np.prod(shape)) * np.dtype(kind).itemsize)
            arrays[name] = np.frombuffer(content, kind).reshape(shape)
        yield header, arrays


def unpacked(content: bytes) -> Frame:
    return next(frames_in(io.BytesIO(content)))


def file_frame(header: Mapping[str, Any], content: bytes) -> bytes:
    return packed(header, {"content": np.frombuffer(content, np.uint8)})


def file_in(frame: Frame) -> bytes:
    return frame[1]["content"].tobytes()

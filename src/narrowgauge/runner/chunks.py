"""Samples as they travel: a few in each chunk, and as bytes where a table gives their values."""

from __future__ import annotations

from typing import Mapping

import numpy as np

from .feeds import Feed
from .frames import packed, unpacked


def packed_chunk(arrays: Feed, tables: Mapping[str, np.ndarray]) -> bytes:
    """A table has each byte's value in each channel, as (1, C, 1, 1, 256) or (1, 1, 1, C, 256)."""
    listed = {name: table.tolist() for name, table in tables.items()}
    return packed({"tables": listed}, arrays)


def _looked_up(pixels: np.ndarray, table: np.ndarray) -> np.ndarray:
    values = np.empty(pixels.shape, np.float32)
    axis = 1 if table.shape[1] == pixels.shape[1] and table.shape[3] == 1 else 3
    # A channel at a time, which is several times as fast as one lookup with broadcasting.
    for channel, own in enumerate(table.reshape(-1, 256)):
        np.moveaxis(values, axis, 0)[channel] = own.take(np.moveaxis(pixels, axis, 0)[channel])
    return values


def feed_in(chunk: bytes) -> Feed:
    header, arrays = unpacked(chunk)
    for name, table in header["tables"].items():
        arrays[name] = _looked_up(arrays[name], np.array(table, np.float32))
    return arrays

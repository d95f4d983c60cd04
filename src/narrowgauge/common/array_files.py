"""Our own `.npz` files: named arrays and a versioned JSON header."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import check_format, replacing


def save_arrays(
    path: Path, version: int, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    text = json.dumps({"format_version": version, **header}).encode()
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text, np.uint8), **arrays)


def load_arrays(path: Path, version: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with np.load(path) as stored:
            arrays = dict(stored)
        header = json.loads(arrays.pop("header").tobytes())
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise NarrowgaugeError(f"{path} is damaged ({error}). Run `dvc repro` again.") from error
    check_format(path, header, version)
    return header, arrays

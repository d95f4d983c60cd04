"""Our own `.npz` files: named arrays and a versioned JSON header."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import replacing
from narrowgauge.common.stored_format import Content, StoredFormat


def save_arrays(
    path: Path, kind: StoredFormat, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    text = json.dumps(kind.stamped(header)).encode()
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text, np.uint8), **arrays)


def load_arrays(path: Path, kind: StoredFormat) -> tuple[Content, dict[str, np.ndarray]]:
    """The header and the arrays. A migration finds the arrays under the key `arrays`."""
    try:
        with np.load(path) as stored:
            arrays = dict(stored)
        header = json.loads(arrays.pop("header").tobytes())
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise NarrowgaugeError(f"{path} is damaged ({error}). Run `dvc repro` again.") from error
    content = kind.migrated(path, {**header, "arrays": arrays})
    return content, content.pop("arrays")

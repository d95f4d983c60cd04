"""Reading the file that `check.py --save` wrote on a device."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.devices.records import DeviceRecord
from narrowgauge.runner.exported.saving import RECORD
from narrowgauge.runner.files import stream_hash
from narrowgauge.runner.frames import frames_in
from narrowgauge.runner.measurement import Accuracy
from narrowgauge.runner.readings.reading import Arrays

_COPY_AGAIN = "Copy the file that `check.py --save` wrote again."
# What `zipfile` raises, by where a byte is wrong.
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, EOFError, OSError, RuntimeError, ValueError)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except _DAMAGE as error:
        raise NarrowgaugeError(
            f"{path} is cut or damaged, or holds no measurements ({error}). {_COPY_AGAIN}"
        ) from error


@dataclass(frozen=True)
class CarriedFile:
    record: DeviceRecord

    @classmethod
    def checked(cls, path: Path) -> "CarriedFile":
        """All of it is read once, so that nothing of a damaged file is used."""
        with _opened(path) as archive:
            record = DeviceRecord.parse(archive.read(RECORD), path, _COPY_AGAIN)
            for accuracy in (each.accuracy for each in record.measurements if each.accuracy):
                if stream_hash(archive.open(accuracy.file)) != accuracy.sha256:
                    raise NarrowgaugeError(
                        f"{path} was edited after it was measured. {_COPY_AGAIN}"
                    )
        return cls(record)

    def batches(self, accuracy: Accuracy) -> Iterator[tuple[int, Arrays]]:
        with _opened(self.record.path) as archive, gzip.open(archive.open(accuracy.file)) as stream:
            for header, kept in frames_in(cast(IO[bytes], stream)):
                yield header["count"], kept

"""`dataset=batches`: `.batch` files that another tool, or another project, wrote."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, read_text
from narrowgauge.common.setting_types import Location, Split
from narrowgauge.data.dataset import Dataset, Sample, SampleSet, whole_labels
from narrowgauge.data.files.locating import in_any_case
from narrowgauge.data.stored.batch_file import NO_LABEL
from narrowgauge.data.stored.batch_stream import SampleFile, batch_paths, open_batch_files
from narrowgauge.data.stored.manifest import MANIFEST_NAME


def _tensor(file: SampleFile, row: int) -> np.ndarray:
    return np.array(file.read(slice(row, row + 1))[0])


@dataclass(frozen=True)
class Batches(Dataset):
    """A dataset of `.batch` files. Each split is a folder of them, one file, or a list."""

    calibration: Location | None = None
    evaluation: Location | None = None
    prefix: str = "batch"
    suffix: str = ".batch"

    def _paths(self, split: Split) -> list[Path]:
        path = existing(getattr(self, split), f"dataset.{split}")
        if path.is_dir():
            return batch_paths([path], self.prefix, self.suffix)
        if path.suffix.lower() != ".txt":
            return [path]
        lines = read_text(path).replace("\\", "/").split("\n")
        names = list(filter(None, (line.strip(' \t,;"') for line in lines)))
        if not names:
            raise NarrowgaugeError(f"{path} lists no files. Write one .batch file a line.")
        return [existing(in_any_case(path.parent / name), str(path)) for name in names]

    def local_files(self, split: Split) -> Iterator[Path]:
        paths = self._paths(split)
        yield from paths
        # Files of bytes have their values and labels there.
        yield from sorted(
            {each.with_name(MANIFEST_NAME) for each in paths if each.suffix == ".npy"}
        )
        yield Path(getattr(self, split))

    def read(self, split: Split, fetched: Path) -> SampleSet:
        samples: list[Sample] = []
        for file in open_batch_files(self._paths(split)):
            stored = file.labels()
            labels = None
            if stored is not None and (stored != NO_LABEL).any():
                labels = whole_labels(stored, file.path)
            if samples and (labels is None) != (samples[0].label is None):
                raise NarrowgaugeError(
                    f"{file.path} has {'labels' if labels else 'no labels'}, unlike the files "
                    "before it. It may be cut short; write it again."
                )
            samples += [
                Sample(
                    f"{file.path.name}#{row}",
                    partial(_tensor, file, row),
                    labels[row] if labels else None,
                )
                for row in range(file.count)
            ]
        return SampleSet(samples)

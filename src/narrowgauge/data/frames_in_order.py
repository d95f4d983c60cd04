"""Work on a set's video frames in the order of their files, with results in any order."""

import logging
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from narrowgauge.data.dataset import Sample
from narrowgauge.data.files.video import Video
from narrowgauge.data.frames import VideoFrameSource
from narrowgauge.runner.parallel import ordered_map

log = logging.getLogger(__name__)
Result = TypeVar("Result")


def _with_pixels(samples: Sequence[Sample]) -> Iterator[tuple[int, Sample]]:
    rows: dict[Video, dict[int, int]] = defaultdict(dict)
    for row, sample in enumerate(samples):
        assert isinstance(sample.source, VideoFrameSource)
        rows[sample.source.video][sample.source.number] = row
    for video, row_of in rows.items():
        numbers = sorted(row_of)
        for number, pixels in zip(numbers, video.read(numbers), strict=True):
            row = row_of[number]
            yield row, replace(samples[row], source=partial(np.asarray, pixels))


def map_frames(
    work: Callable[[Sample], Result], samples: Sequence[Sample], folder: Path, workers: int | None
) -> Iterator[Result]:
    """The result of `work` for each frame. Results wait for their turn in a file in `folder`.

    In a draw's order, each frame would be decoded from its key frame, which is many times the work.
    """

    def pickled(item: tuple[int, Sample]) -> tuple[int, bytes]:
        return item[0], pickle.dumps(work(item[1]))

    with tempfile.TemporaryFile(dir=folder) as waiting:
        starts = {}
        log.info("reading %d frames of video", len(samples))
        for row, result in ordered_map(pickled, _with_pixels(samples), workers, 1):
            starts[row] = waiting.tell()
            waiting.write(result)
        for row in range(len(samples)):
            waiting.seek(starts[row])
            yield pickle.load(waiting)

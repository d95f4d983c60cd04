"""Which frames of a set's videos become its samples.

Neighbouring frames are nearly one picture, so one that is held back would prove nothing if the
other were calibrated on. Frames are therefore taken from stretches with gaps between them, and a
split keeps each stretch whole.
"""

import logging
import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.dataset import Sample, SampleSet
from narrowgauge.data.files.image_list import ImageList
from narrowgauge.data.files.images import is_video_name
from narrowgauge.data.files.video import Video, VideoError

log = logging.getLogger(__name__)
EVALUATED_FRAMES = 1000
# Stretches in all, and the seconds from one to the next at which there start to be more.
_LEAST_STRETCHES, _MOST_STRETCHES, _SHORTEST = 8, 64, 8
_GAP_SECONDS, _GAP_SHARE = 2, 0.1
# To decode less, a frame may be taken this much earlier, but no nearer than this to the last.
_MOST_EARLY_SECONDS, _APART_SECONDS = 10, 1


@dataclass(frozen=True)
class VideoFrameSource:
    video: Video
    number: int
    stretch: str  # a name that no other stretch has

    def __call__(self) -> np.ndarray:
        (pixels,) = self.video.read([self.number])
        return pixels


def stretch_of(sample: Sample) -> str | None:
    return sample.source.stretch if isinstance(sample.source, VideoFrameSource) else None


def is_video_sample(sample: Sample) -> bool:
    return isinstance(sample.source, Path) and is_video_name(sample.source.name)


def _cut(whole: range, parts: int) -> list[range]:
    edges = (len(whole) * part // parts for part in range(parts + 1))
    return [whole[start:stop] for start, stop in pairwise(edges)]


def _stretches(video: Video, period: float) -> list[range]:
    """Half a gap lies at each end, since the next file may go on where this one stops."""
    count = max(1, min(round(video.seconds / period), video.frames // 2))
    seconds = video.seconds / count
    gap_share = min(0.5, max(_GAP_SECONDS / seconds, _GAP_SHARE))
    gap = math.ceil(gap_share * video.frames / count)
    parts = _cut(range(video.frames), count)
    return [each[gap // 2 :][: len(each) - gap] or each[:1] for each in parts]


def _spread(video: Video, stretch: range, count: int) -> Iterator[int]:
    """A frame from each of `count` equal parts. A key frame is the least work to decode."""
    rate = video.frames / video.seconds
    last = -math.inf
    for part in _cut(stretch, count) if count else ():
        index = bisect_left(video.key_frames, part.start)
        if index < len(video.key_frames) and video.key_frames[index] in part:
            last = video.key_frames[index]
        else:
            early = max(last + _APART_SECONDS * rate, part.start - _MOST_EARLY_SECONDS * rate)
            last = min(part[len(part) // 2], max(stretch.start, math.ceil(early)))
        yield last


def spread_frames(videos: Sequence[Video], count: int) -> list[list[VideoFrameSource]]:
    """Each video's part of `count` frames, or of all that the stretches have, evenly in time."""
    total = sum(video.seconds for video in videos)
    period = max(total / _MOST_STRETCHES, min(_SHORTEST, total / _LEAST_STRETCHES))
    stretches = [_stretches(video, period) for video in videos]
    sizes = np.array([len(each) for own in stretches for each in own])
    counts = np.array(list(map(len, stretches)))
    weights = np.repeat([video.seconds for video in videos] / counts, counts)
    shares = np.zeros_like(sizes)
    # What a stretch with few frames cannot give, the others do.
    while missing := min(count, sizes.sum()) - shares.sum():
        ends = np.cumsum(weights * (shares < sizes))
        more = np.diff(np.rint(ends / ends[-1] * missing), prepend=0).astype(int)
        shares = np.minimum(shares + more, sizes)
    next_share = iter(shares.tolist())
    found = []
    for video, own in zip(videos, stretches, strict=True):
        name = f"{video.path.name} of {video.path.stat().st_size} bytes"
        found.append(
            [
                VideoFrameSource(video, number, f"{name}, from frame {stretch.start}")
                for stretch in own
                for number in _spread(video, stretch, next(next_share))
            ]
        )
    return found


def _has_videos(samples: Sequence[Sample]) -> bool:
    if isinstance(samples, ImageList):  # which would look for each of millions of files
        return samples.has_videos
    return any(map(is_video_sample, samples))


def _has_labels(sample: Sample) -> bool:
    return sample.label is not None or any((sample.boxes, sample.target, sample.text))


def _readable(samples: Sequence[Sample], *, skip_unreadable: bool) -> dict[Video, Sample]:
    videos = {}
    for sample in samples:
        try:
            videos[Video(*sample.image_files())] = sample
        except VideoError as error:
            if not skip_unreadable:
                remedy = "Copy it again, remove it, or set dataset.skip_unreadable=true."
                raise NarrowgaugeError(f"{error} {remedy}") from error
            log.warning("The video %s is skipped, since %s.", sample.name, error.reason)
    return videos


def with_frames(found: SampleSet, count: int, *, skip_unreadable: bool = False) -> SampleSet:
    """The set with `count` frames in the place of its videos, unless its images have labels."""
    samples = found.samples
    if not _has_videos(samples):
        return found
    images = [each for each in samples if not is_video_sample(each)]
    files = [each for each in samples if is_video_sample(each)]
    if any(map(_has_labels, images)):
        log.warning(
            "Videos are left out (%d, such as %s), since the images have labels and frames have "
            "none. To use them, give a folder or a list without labels.",
            len(files),
            files[0].name,
        )
        return replace(found, samples=images)
    videos = _readable(files, skip_unreadable=skip_unreadable)
    spread = spread_frames(list(videos), count) if videos else []
    frames = [
        Sample(f"{file.name}, frame {frame.number}", frame, place=file.place)
        for file, own in zip(videos.values(), spread, strict=True)
        for frame in own
    ]
    unlabelled = (replace(each, boxes=None, outlines=None) for each in images)
    return replace(found, samples=[*unlabelled, *frames])

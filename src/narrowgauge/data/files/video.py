"""Video files, whose frames are read by number. Only what those frames need is decoded."""

from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.data.files.images import check_size

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

# FFmpeg goes by content, and a playlist in disguise would make it open other files and URLs.
_LOCAL_ONLY = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,asf,flv,mpeg,mpegts,mpegvideo,ogg,h264,hevc,m4v,mjpeg,"
    "jpeg_pipe,yuv4mpegpipe",
}
# These state their length, and seek exactly.
_INDEXED = ("mov", "matroska")
_SHORTFALL_ALLOWED = 0.5  # seconds


class VideoError(NarrowgaugeError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"The video {path} cannot be read: {reason}.")
        self.reason = reason


@contextmanager
def _opened(path: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    import av  # which takes too long for the runs that have no video

    try:
        location = f"file:{path.absolute()}"
        with av.open(location, container_options=_LOCAL_ONLY, metadata_errors="replace") as file:
            stream = file.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise VideoError(path, "it has no pictures in a format that we read")
            check_size(stream.width, stream.height, f"The frames of {path} are")
            yield file, stream
    except OSError as error:
        raise VideoError(path, str(error.strerror)) from error
    except av.FFmpegError as error:
        raise VideoError(path, "it is cut short, damaged, or no video") from error


def _upright(frame: "VideoFrame") -> np.ndarray:
    """RGB pixels, turned and mirrored as a player shows them."""
    pixels = frame.to_ndarray(format="rgb24")
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        (across, x_to_y, _), (y_to_x, down, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3)
        if abs(x_to_y) > abs(across):
            pixels, across, down = pixels.swapaxes(0, 1), y_to_x, x_to_y
        pixels = pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return np.ascontiguousarray(pixels)


def _is_earlier(time: int | None, other: int | None) -> bool:
    return time is not None and other is not None and time < other


class _Key(NamedTuple):
    packet: int  # how many come before it
    time: int | None  # unless the file cannot seek to it
    byte: int | None


class _Packets:
    """A stream's packets, with jumps forward."""

    def __init__(self, file: "InputContainer", stream: "VideoStream") -> None:
        self._file = file
        self._stream = stream
        self._rest = self._from_here()
        self.passed = 0

    def _from_here(self) -> Iterator["Packet[VideoStream]"]:
        return (each for each in self._file.demux(self._stream) if each.size)

    def from_key(self, key: _Key) -> Iterator["Packet[VideoStream]"]:
        packets: Iterator[Packet[VideoStream]]
        if key.time is None or key.packet == self.passed:
            packets = islice(self._rest, key.packet - self.passed, None)
        else:
            self._file.seek(key.time, stream=self._stream)
            self._rest = self._from_here()
            packets = dropwhile(lambda each: each.pos != key.byte, self._rest)
        for self.passed, packet in enumerate(packets, key.packet + 1):
            yield packet


def _decoded(
    stream: "VideoStream", packets: Iterator["Packet[VideoStream]"]
) -> Iterator["VideoFrame"]:
    """The frames from the key frame on, which the first packet has."""
    decoder = stream.codec_context
    decoder.flush_buffers()
    first = list(islice(packets, 1))
    frames = chain.from_iterable(map(decoder.decode, chain(first, packets, [None])))
    return dropwhile(lambda frame: _is_earlier(frame.pts, first[0].pts), frames)


class Video:
    """A file's frames and key frames, which are counted without decoding any."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.frames = 0
        self.key_frames = array("q")  # their numbers
        self._keys: list[_Key] = []
        with _opened(path) as (file, stream):
            self._count(file, stream)
        if not self.frames:
            raise VideoError(path, "it has no frames")

    def _count(self, file: "InputContainer", stream: "VideoStream") -> None:
        is_indexed = file.format.name.startswith(_INDEXED)
        end = 0.0  # in seconds, of any stream, since the sound may be the longest
        last = key_time = None
        times = array("q")  # of the frames, where the file has them
        packets = 0
        for packet in (each for each in file.demux() if each.size):
            if packet.pts is not None and (unit := packet.time_base):
                ticks = packet.pts + (packet.duration or 0)
                end = max(end, ticks * unit.numerator / unit.denominator)
            last = packet
            if packet.stream_index != stream.index:
                continue
            if packet.is_keyframe:
                key_time = packet.pts
                self.key_frames.append(self.frames)
                self._keys.append(_Key(packets, key_time if is_indexed else None, packet.pos))
            packets += 1
            # A frame that follows a key frame and is shown before it needs the key frame before.
            is_leading = _is_earlier(packet.pts, key_time)
            if len(self.key_frames) > is_leading and not packet.is_discard:
                self.frames += 1
                self.key_frames[-1] += is_leading
                if is_indexed and packet.pts is not None:
                    times.append(packet.pts)
        rate = float(stream.average_rate or stream.guessed_rate or 25)
        if len(times) > 1 and (span := max(times) - min(times)) and stream.time_base:
            rate = float((len(times) - 1) / (span * stream.time_base))  # since a rate may vary
        stated = (file.duration or 0) / 1e6 if is_indexed else 0
        if file.format.name == "avi":
            stated = stream.frames * float(stream.time_base or 0)
        if end < stated - max(_SHORTFALL_ALLOWED, 2 / rate):
            raise VideoError(self.path, f"it is cut short, at {end:.1f} of {stated:.1f} seconds")
        if last and last.is_corrupt and (is_indexed or stated):
            raise VideoError(self.path, "it is cut short")
        self.seconds = self.frames / rate

    def read(self, numbers: Iterable[int]) -> Iterator[np.ndarray]:
        """These frames, whose numbers must rise, as upright RGB pixels."""
        with _opened(self.path) as (file, stream):
            packets = _Packets(file, stream)
            frames: Iterator[VideoFrame] = iter(())
            latest: deque[VideoFrame] = deque(maxlen=1)
            reached = -1
            for number in numbers:
                index = bisect_right(self.key_frames, number) - 1
                key = self._keys[index]
                # The decoder runs a few packets ahead, and may have passed the key frame.
                if key.packet >= packets.passed:
                    frames = _decoded(stream, packets.from_key(key))
                    reached = self.key_frames[index] - 1
                    latest.clear()
                # Interlaced video may have two packets a frame, and then its last frame repeats.
                latest.extend(islice(frames, number - reached))
                if not latest:
                    raise VideoError(self.path, "it is damaged")
                reached = number
                yield _upright(latest[0])

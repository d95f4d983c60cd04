"""A set of samples, cut into the chunks that a runner takes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from narrowgauge.common.feeds import Feed
from narrowgauge.data.stored.stored_samples import StoredFeeds
from narrowgauge.runner.chunks import packed_chunk

_CHUNK_BYTES = 2**23
_MOST_SAMPLES = 1024


@dataclass(frozen=True)
class SampleChunks:
    samples: StoredFeeds
    rows: Sequence[int]
    have_own_sizes: bool = False
    adapt: Callable[[Feed], Feed] | None = None  # for a graph that takes other inputs

    @cached_property
    def parts(self) -> list[Sequence[int]]:
        """The rows of each chunk."""
        arrays, _ = self.samples.compact_batch(self.rows[:1])
        fitting = _CHUNK_BYTES // sum(array.nbytes for array in arrays.values())
        size = 1 if self.have_own_sizes else min(max(fitting, 1), _MOST_SAMPLES)
        return [self.rows[start : start + size] for start in range(0, len(self.rows), size)]

    def _feed(self, rows: Sequence[int]) -> Feed:
        feed = self.samples.batch(rows)
        return self.adapt(feed) if self.adapt else feed

    def feeds(self) -> Iterator[Feed]:
        return map(self._feed, self.parts)

    def packed(self, rows: Sequence[int]) -> bytes:
        if self.adapt:
            return packed_chunk(self._feed(rows), {})
        return packed_chunk(*self.samples.compact_batch(rows))

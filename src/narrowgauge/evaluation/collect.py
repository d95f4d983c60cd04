"""Running a model over a set of samples, and keeping what its task needs of the outputs."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from narrowgauge.backends.session import Session
from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.feeds import Feed, sample_count
from narrowgauge.common.graph_facts import GraphFacts
from narrowgauge.common.progress import progress
from narrowgauge.data.dataset import Labelling
from narrowgauge.data.stored.manifest import Manifest
from narrowgauge.evaluation.kept_outputs import Folding, folding_for, infinities, kept
from narrowgauge.evaluation.predictions import PREVIEWS, Predictions, packed
from narrowgauge.evaluation.previews import preview
from narrowgauge.evaluation.task import Arrays, BatchOutputs, Task
from narrowgauge.runner.readings.raw import in_order
from narrowgauge.runner.readings.reading import DECODED

_MISCOUNTED = "The .batch files and their manifest differ in their samples. Decode them again."


class OutputError(NarrowgaugeError):
    """A sample's outputs cannot be used. The remedy is the one that holds if FP32 gave them."""

    def __init__(self, fault: str, remedy: str, row: int) -> None:
        super().__init__(f"{fault} {remedy}")
        self.fault = fault
        self.row = row


@dataclass(frozen=True)
class Decoding:
    """How a model's outputs are read: by which task, and from which output."""

    task: Task
    output: str | None = None
    labelling: Labelling | None = None  # `None` takes that of the samples at hand
    facts: GraphFacts = field(default_factory=GraphFacts)
    has_whole_outputs: bool = True  # false if a device sent only what the task decodes

    def batch(self, arrays: Arrays, feed: Feed, manifest: Manifest, rows: range) -> BatchOutputs:
        # Tasks compute in at least FP32, whatever type the model gives.
        wide = {
            name: array.astype(np.float32) if array.dtype == np.float16 else array
            for name, array in arrays.items()
        }
        decoded = {name: wide.pop(name) for name in arrays if name.startswith(DECODED)}
        labelling = self.labelling or manifest.labelling()
        return BatchOutputs(wide, self.output, manifest, rows, feed, self.facts, labelling, decoded)

    def settled(self, session: Session, feed: Feed, manifest: Manifest) -> "Decoding":
        """With the task that suits the session's graph. `feed` has the manifest's first samples."""
        known = replace(self, facts=session.facts)
        outputs = known.batch(session.run(feed), feed, manifest, range(sample_count(feed)))
        return replace(known, task=self.task.suited_to(outputs), labelling=outputs.labelling)


class _RawOutputs:
    """Gathers what is kept of the outputs themselves, batch by batch."""

    def __init__(self) -> None:
        self.foldings: dict[str, Folding | None] = {}
        self.rows: dict[str, list[np.ndarray]] = defaultdict(list)
        self.infinities: dict[str, np.ndarray] = {}
        self.unread: list[str] = []
        self.shapes: dict[str, list[int]] = {}
        self.previews: list[bytes] = []

    def add(self, outputs: BatchOutputs, task: Task, *, are_whole: bool) -> None:
        samples = len(outputs.manifest.names)
        self.unread = task.unread_outputs(outputs)
        for name, output in outputs.by_name.items():
            if (counts := infinities(output)).any():
                self.infinities.setdefault(name, np.zeros((samples, counts.shape[1]), np.int32))
                self.infinities[name][outputs.rows] = counts
            # Rows that come and go with the data cannot be lined up with FP32's.
            is_extra = name in self.unread and name not in outputs.facts.data_sized
            if are_whole and (task.keeps_outputs or is_extra):
                values = output if task.integers_are_ids else output.astype(np.float32, copy=False)
                if not task.keeps_outputs and name in outputs.facts.selected:
                    values = in_order(values)
                self.shapes[name] = list(values.shape[1:])
                folding = folding_for(values, samples, varies=name in outputs.facts.varying)
                self.rows[name].append(kept(values, self.foldings.setdefault(name, folding)))
        # Only the page that a task gets by default shows them.
        if are_whole and type(task).changes is Task.changes:
            indices = range(len(outputs.rows))
            self.previews += [preview(outputs.by_name, i, outputs.input_size) for i in indices]


def _require_usable(outputs: BatchOutputs, title: str) -> None:
    names = outputs.manifest.names
    count = len(outputs.rows)
    if outputs.rows.stop > len(names):
        raise NarrowgaugeError(_MISCOUNTED)
    for name, output in outputs.by_name.items():
        if output.shape[:1] != (count,):
            raise NarrowgaugeError(
                f"The output {name!r} has the shape {output.shape} for {count} samples. Export the "
                "model with the batch as the first dimension of its outputs."
            )
        # A large output may be infinite by design, as a mask is. Scoring sets that against FP32.
        is_one_row = sum(size != 1 for size in output.shape[1:]) == 1
        faulty = ~np.isfinite(output) if is_one_row else np.isnan(output)
        broken = faulty.any(axis=tuple(range(1, output.ndim)))
        if broken.any():
            row = outputs.rows[broken.argmax()]
            fault = f"{title}: the output {name!r} holds NaN or infinity for {names[row]}."
            raise OutputError(
                fault, "Check the recipe's scale, mean and std, and that sample.", row
            )


def _suited(task: Task, outputs: BatchOutputs, title: str) -> Task:
    try:
        return task.suited_to(outputs)
    except NarrowgaugeError as error:
        fault = f"{title}: the outputs for {outputs.manifest.names[0]} cannot be read."
        raise OutputError(fault, str(error), row=0) from error


def collect(
    run_all: Callable[[Iterable[Feed]], Iterable[Arrays]],
    feeds: Iterable[Feed],
    manifest: Manifest,
    runtime: str,
    decoding: Decoding,
    title: str = "evaluating",
    *,
    quiet: bool = False,
) -> Predictions:
    """The predictions for the manifest's samples, which `feeds` gives in order."""
    waiting: deque[Feed] = deque()

    def noted() -> Iterator[Feed]:
        for feed in feeds:
            waiting.append(feed)
            yield feed

    decoding = replace(decoding, labelling=decoding.labelling or manifest.labelling())
    task = decoding.task
    decoded = defaultdict(list)
    raw = _RawOutputs()
    done = 0
    with progress(title, len(manifest.names), quiet=quiet) as advance:
        for arrays in run_all(noted()):
            feed = waiting.popleft()
            rows = range(done, done + sample_count(feed))
            outputs = decoding.batch(arrays, feed, manifest, rows)
            _require_usable(outputs, title)
            if not done:
                task = _suited(task, outputs, title)
            for name, array in task.decode(outputs).items():
                decoded[name].append(array)
            raw.add(outputs, task, are_whole=decoding.has_whole_outputs)
            done = rows.stop
            advance(len(rows))
    if done != len(manifest.names):
        raise NarrowgaugeError(_MISCOUNTED)
    return Predictions(
        runtime,
        task.name,
        decoded={name: np.concatenate(parts) for name, parts in decoded.items()},
        outputs={name: np.concatenate(raw.rows[name]) for name in sorted(raw.rows)},
        foldings={name: folding for name, folding in raw.foldings.items() if folding},
        infinities=raw.infinities,
        shapes=raw.shapes,
        previews=packed(PREVIEWS, raw.previews) if any(raw.previews) else {},
        unread=tuple(raw.unread),
    )

"""`task=text_recognition`: a line of text, decoded greedily from CTC's scores."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing
from narrowgauge.evaluation.intervals import percent
from narrowgauge.evaluation.metric import Metric
from narrowgauge.evaluation.output_errors import OUTPUT_ERROR
from narrowgauge.evaluation.predictions import Predictions, packed
from narrowgauge.evaluation.task import (
    Arrays,
    BatchOutputs,
    ChangedSample,
    ChangeKind,
    Changes,
    Marks,
    Scored,
    Task,
    Truth,
)
from narrowgauge.runner.readings.text import TextReading, edit_distance, text_error
from narrowgauge.tasks.alphabets import Alphabet
from narrowgauge.tasks.classification import SAME_ANSWER
from narrowgauge.tasks.settings import TextSettings

WORDS = Metric("words", "word accuracy", pairing="flips")
CHARACTERS = Metric("characters", "character accuracy")
_LEAST_LIKELY_WORDS = 1  # in percent


def has_steps(output: np.ndarray) -> bool:
    return output.dtype.kind == "f" and sum(size > 1 for size in output.shape[1:]) == 2


def edits(first: str, second: str) -> int:
    if first == second:
        return 0
    return round(edit_distance(*([(ord(each), 1) for each in text] for text in (first, second))))


def _likeness(first: str, second: str) -> float:
    return 1 - edits(first, second) / max(len(first), len(second), 1)


def _texts(found: Predictions) -> list[str]:
    return [each.decode() for each in found.unpacked("texts")]


def _lines(found: Predictions) -> list[np.ndarray]:
    return [np.frombuffer(each).reshape(-1, 2) for each in found.unpacked("lines")]


def _same_texts(reference: Predictions, found: Predictions) -> np.ndarray:
    return np.array([a == b for a, b in zip(_texts(reference), _texts(found), strict=False)])


@dataclass(frozen=True)
class TextRecognition(Task):
    text: TextSettings = field(default_factory=TextSettings)

    metrics = (WORDS, CHARACTERS, SAME_ANSWER, OUTPUT_ERROR)
    name = "text_recognition"
    keeps_outputs = False
    scored_by = "texts"

    def local_files(self) -> Iterable[Path]:
        return [existing(self.text.alphabet, "text.alphabet")] if self.text.alphabet else []

    def _reading_and_symbols(self, outputs: BatchOutputs) -> tuple[TextReading, list[str]]:
        name = outputs.name_of_main(has_steps)
        if not has_steps(outputs.by_name[name]):
            raise NarrowgaugeError(
                f"The model gives {outputs.shapes_text()}, and task={self.name} needs a row of "
                "scores for each step. Set model.output to such an output, or choose another task."
            )
        alphabet = Alphabet.of(self.text, outputs)
        rows, columns = outputs.by_name[name][0].squeeze().shape
        symbols = alphabet.symbols(columns) or alphabet.symbols(rows)
        if symbols is None:
            raise NarrowgaugeError(
                f"The alphabet in {alphabet.origin} has {len(alphabet.listed):,} symbols, and the "
                f"model gives {columns:,} scores at each of {rows:,} steps: one for each symbol, "
                "one for the blank, and perhaps one for a space. Set text.alphabet to the "
                "alphabet that the model was trained with."
            )
        reading = TextReading(
            sorted(outputs.facts.selected),
            self.unread_outputs(outputs),
            output=name,
            symbols_come_first=len(symbols) != columns,
            blank=symbols.index(""),
        )
        return reading, symbols

    def suited_to(self, outputs: BatchOutputs) -> Task:
        self._reading_and_symbols(outputs)
        return self

    def explain(self, outputs: BatchOutputs) -> str:
        alphabet = Alphabet.of(self.text, outputs)
        symbols = self._reading_and_symbols(outputs)[1]
        space = " and a space" if " " in symbols and " " not in alphabet.listed else ""
        return f"{self.name}, with the {len(alphabet.listed):,} symbols in {alphabet.origin}{space}"

    def require_labels_to_fit(self, outputs: BatchOutputs, label_offset: int) -> None:
        if (kind := outputs.labelling.kind) not in ("text", "nothing"):
            raise NarrowgaugeError(
                f"The samples' labels are {kind}, and task={self.name} needs texts. Give a list "
                "with a text after each path, and set dataset.labels=text."
            )

    def unread_outputs(self, outputs: BatchOutputs) -> list[str]:
        return outputs.names_besides(outputs.name_of_main(has_steps))

    def reading(self, outputs: BatchOutputs) -> TextReading:
        return self._reading_and_symbols(outputs)[0]

    def decode(self, outputs: BatchOutputs) -> Arrays:
        reading, symbols = self._reading_and_symbols(outputs)
        lines = list(map(reading.line, outputs.by_name[reading.output]))
        texts = ("".join(symbols[int(symbol)] for symbol in line[:, 0]) for line in lines)
        return {
            **packed("lines", [line.astype(float).tobytes() for line in lines]),
            **packed("texts", [text.encode() for text in texts]),
        }

    def _compared(self, text: str) -> str:
        """The part of a text that counts. One with no letter or digit counts whole."""
        text = unicodedata.normalize("NFC", text)
        if self.text.match == "exact":
            return text
        if self.text.match == "without_spaces":
            return text.replace(" ", "")
        # Many scripts write their vowels as marks.
        kept = (each for each in text.lower() if unicodedata.category(each)[0] in "LNM")
        return "".join(kept) or text.strip()

    def mark(self, found: Predictions, reference: Predictions, truth: Truth) -> Marks:
        paired = {SAME_ANSWER.name: _same_texts(reference, found)}
        if truth.texts is None:
            return Marks(paired=paired)
        answers, labels = (map(self._compared, each) for each in (_texts(found), truth.texts))
        likeness = np.array(list(map(_likeness, answers, labels)))
        right = likeness == 1
        figures = {WORDS.name: percent(right.mean()), CHARACTERS.name: percent(likeness.mean())}
        return Marks(figures, {WORDS.name: right, **paired})

    def distance(self, reference: Predictions, found: Predictions) -> dict[str, Any]:
        error = text_error(zip(_lines(reference), _lines(found), strict=False))
        return {
            SAME_ANSWER.name: percent(_same_texts(reference, found).mean()),
            OUTPUT_ERROR.name: float(f"{error:.4g}"),
        }

    def near_chance(self, reference: Scored, truth: Truth) -> str | None:
        if reference.summary.get(WORDS.name, 100) >= _LEAST_LIKELY_WORDS:
            return None
        assert truth.texts is not None
        return (
            f"FP32 reads under {_LEAST_LIKELY_WORDS}% of the texts right, and "
            f"{truth.texts[0]!r} as {_texts(reference.predictions)[0]!r}. Likely causes: the "
            "recipe, text.alphabet, text.blank or text.match."
        )

    def changes(self, before: Scored, after: Scored, truth: Truth, subject: str) -> Changes:
        was, now = _texts(before.predictions), _texts(after.predictions)
        counts = dict(enumerate(map(edits, was, now)))
        columns = {"truth": truth.texts, "FP32": was, subject: now}
        samples = []
        for row in sorted(filter(counts.get, counts), key=lambda row: -counts[row]):
            kind: ChangeKind = "changed"
            if truth.texts:
                was_right, is_right = (run.marks.paired[WORDS.name][row] for run in (before, after))
                kind = "changed" if was_right == is_right else "lost" if was_right else "gained"
            caption = f"{counts[row]} character{'s' * (counts[row] > 1)}"
            answers = {who: each[row] or "nothing" for who, each in columns.items() if each}
            samples.append(ChangedSample(row, [(kind, f"by {caption}")], answers))
        note = f"{subject} reads {len(samples):,} of the texts otherwise than FP32."
        return Changes(f"{note} Those that differ most come first.", samples)

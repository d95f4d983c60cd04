"""What each of a text recogniser's symbols stands for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from narrowgauge.common.errors import NarrowgaugeError
from narrowgauge.common.files import existing, read_text
from narrowgauge.evaluation.task import BatchOutputs
from narrowgauge.tasks.settings import TextSettings

# Where PaddleOCR's models have theirs, as RapidOCR exports them.
METADATA_KEY = "character"


def _listed(text: str) -> list[str]:
    """One symbol a line, or all on one line. Unicode's other line ends may be symbols."""
    lines = [line.strip(" \t") or " " for line in text.replace("\r\n", "\n").split("\n") if line]
    return list(text.strip("\r\n")) if len(lines) == 1 else lines


def _names_the_blank(symbol: str) -> bool:
    return len(symbol) > 1 or symbol in "-_"


@dataclass(frozen=True)
class Alphabet:
    listed: Sequence[str]
    origin: str
    blank: Literal["first", "last"]

    @classmethod
    def of(cls, settings: TextSettings, outputs: BatchOutputs) -> "Alphabet":
        if settings.alphabet:
            path = existing(settings.alphabet, "text.alphabet")
            return cls(_listed(read_text(path)), str(path), settings.blank)
        if METADATA_KEY not in outputs.metadata:
            raise NarrowgaugeError(
                "The model's metadata has no alphabet. Set text.alphabet to a file with one symbol "
                "a line, in the model's order. For a model without CTC, set task=outputs."
            )
        return cls(_listed(outputs.metadata[METADATA_KEY]), "the model's metadata", settings.blank)

    def symbols(self, count: int) -> list[str] | None:
        """The text of each of a model's `count` symbols, if the alphabet fits so many."""
        symbols = list(self.listed)
        end = 0 if self.blank == "first" else -1
        if len(symbols) == count and _names_the_blank(symbols[end]):
            del symbols[end]
        # PaddleOCR's lists leave out the space, which its models have last.
        if len(symbols) == count - 2 and " " not in symbols:
            symbols.append(" ")
        if len(symbols) != count - 1:
            return None
        return ["", *symbols] if self.blank == "first" else [*symbols, ""]

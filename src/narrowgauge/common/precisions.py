"""The precisions that a project can build and evaluate."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Precision:
    bits: int


PRECISIONS = {
    "fp32": Precision(32),
    "fp16": Precision(16),
    "int8": Precision(8),
    "fp8": Precision(8),
}
QUANTIZED = tuple(name for name, each in PRECISIONS.items() if each.bits == 8)
# The precision that all the others are measured against.
REFERENCE = "fp32"
# The one that a quantised precision must beat, and that is shipped if none does.
FALLBACK = "fp16"


def lowest_precision(names: Iterable[str]) -> str:
    """The one with the fewest bits. Of INT8 and FP8, it is the first that is named."""
    return min(names, key=lambda name: PRECISIONS[name].bits)

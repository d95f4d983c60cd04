"""What a task tells the runner about a model's outputs."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from importlib import import_module
from typing import Any, ClassVar, Dict, Mapping, Sequence

import numpy as np

Arrays = Dict[str, np.ndarray]
# How the names of arrays begin that were decoded from a model's outputs, and stand beside them.
DECODED = "narrowgauge/"


@dataclass(frozen=True)
class Reading:
    """Subclasses are dataclasses in this package, whose fields are plain JSON values.

    `outputs` and `inputs` are always by name, with the samples along the first axis.
    """

    # An engine may differ from its graph by twice what that graph differs from FP32, but this
    # much is always allowed, since two runtimes round differently.
    least_limit: ClassVar[float] = 0.02
    # No sound engine is this far from its graph or from FP32, whatever the graph's own error.
    greatest_limit: ClassVar[float] = 0.5
    # How many samples an exported folder is checked on.
    check_samples: ClassVar[int] = 64

    def limits(self, measure: str) -> tuple[float, float]:
        """The least and the greatest limit, for one of the measures of `errors`."""
        return self.least_limit, self.greatest_limit

    def keep(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        """What the device sends back or saves of one batch."""
        return outputs

    def restore(self, kept: Arrays) -> Arrays:
        """Arrays from which the task gets the same as from the outputs that `keep` was given."""
        return kept

    @property
    def keeps_whole_outputs(self) -> bool:
        """Whether `restore` gives the very outputs, so that their raw error can be measured."""
        return True

    def answer(self, outputs: Arrays, inputs: Arrays) -> Arrays:
        """The little that `errors` needs of one sample, which comes as a batch of one."""
        raise NotImplementedError

    def errors(self, expected: Sequence[Arrays], found: Sequence[Arrays]) -> dict[str, float]:
        """How far the answers for some samples are from others, by the name of each measure.

        0 is no difference. A model that gives nothing has about 1, and NaN counts as a failure.
        """
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        module = type(self).__module__.rpartition(".")[2]
        return {"module": module, "class": type(self).__name__, "settings": asdict(self)}


def reading_from_json(described: Mapping[str, Any]) -> Reading:
    module = import_module(f".{described['module']}", __package__)
    reading: Reading = getattr(module, described["class"])(**described["settings"])
    return reading

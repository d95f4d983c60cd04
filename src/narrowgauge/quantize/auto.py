"""`calibration=auto`: the best method that narrowgauge has."""

from dataclasses import dataclass

from narrowgauge.quantize.ranges import Mse


@dataclass(frozen=True)
class Auto(Mse):
    """The same as `mse`."""

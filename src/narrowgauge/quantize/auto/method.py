"""The settings of `calibration=auto`: a switch for each technique."""

from dataclasses import dataclass

from narrowgauge.quantize.ranges import Mse


@dataclass(frozen=True)
class Auto(Mse):
    """The default method. Where its techniques do not apply or do not help, it is `mse`."""

    range_selection: bool = True
    rescaling: bool = True  # cross-layer equalisation
    shifting: bool = True  # a zero point, folded into the biases
    shifting_padded: bool | None = None  # by default, only with `extra_nodes`
    rounding: bool = True  # GPTQ-style
    bias_correction: bool = True
    reconstruction: bool = True

"""Catching a limit in percent that was written as a fraction."""

from narrowgauge.common.errors import NarrowgaugeError


def refuse_fractions(section: str, **least_percentages: float | None) -> None:
    """As a least percentage, 0.99 would let nearly anything pass."""
    for key, value in least_percentages.items():
        if value is not None and 0 < value <= 1:
            raise NarrowgaugeError(
                f"{section}.{key} is {value:g}, which means {value:g}%. For {100 * value:g}%, "
                f"write {100 * value:g}; for no limit, write null."
            )

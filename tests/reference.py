"""The accuracy that real models have reached, which no change may lose without saying why."""

from pathlib import Path

import yaml

_STORED = yaml.safe_load(Path(__file__).with_name("reference_figures.yaml").read_text())
FIGURES = _STORED["models"]


def hold_error(name, error):
    assert error <= FIGURES[name]["error"] * (1 + _STORED["tolerance"]), (
        f"{name}'s error is {error:.3g}, and was {FIGURES[name]['error']}. Mend that, or change "
        "tests/reference_figures.yaml and give the reason in the commit."
    )

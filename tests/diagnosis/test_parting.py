"""Which engines are said to part from their graphs."""

import numpy as np
import pytest
from helpers import noise

from narrowgauge.runner.parting import Parting, parting_of
from narrowgauge.runner.readings.raw import RawReading

EXACT = noise(32, 100)
OVERFLOWED = np.where(EXACT > 2, np.inf, EXACT)


def rounded(step, seed):
    return EXACT + step * noise(32, 100, seed=seed)


def parting(graph, engine):
    reading = RawReading()
    sides = (EXACT, graph, engine)
    return parting_of(reading, *([reading.answer({"y": r[None]}, {}) for r in s] for s in sides))


@pytest.mark.parametrize("step", [0.001, 0.05, 0.4])
def test_an_engine_may_round_wholly_otherwise_than_its_graph(step):
    assert parting(rounded(step, 1), rounded(step, 2)) is None


def test_an_error_beyond_rounding_is_measured():
    found = parting(rounded(0.05, 1), rounded(0.05, 1) * 1.3)
    assert (found.error, found.limit) == (pytest.approx(0.3), pytest.approx(0.1, rel=0.1))


@pytest.mark.parametrize("engine", [OVERFLOWED, EXACT * np.nan, EXACT[:, :50]])
def test_outputs_that_cannot_be_compared_part(engine):
    assert parting(EXACT, engine) == Parting()


@pytest.mark.parametrize("engine", [OVERFLOWED, EXACT * np.nan, EXACT])
def test_no_engine_is_blamed_for_a_graph_that_overflows(engine):
    assert parting(OVERFLOWED, engine) is None

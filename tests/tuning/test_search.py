"""The search by itself, on devices whose best plan is known."""

import math
from itertools import product

import numpy as np
import pytest
from simulated_device import SimulatedDevice, excess_time

from narrowgauge.cost.measured import measured_cost
from narrowgauge.runner.model import TimedLayer
from narrowgauge.runner.timing import Timing
from narrowgauge.tuning.forecast import Tables
from narrowgauge.tuning.frontier import frontier, totals
from narrowgauge.tuning.regression import Observation, Posterior, Term
from narrowgauge.tuning.search import search, winner
from narrowgauge.tuning.space import Candidate, Edge, Space, Technique, Trial, group_shares


def test_it_comes_within_3_percent_of_the_best_plan_in_12_builds():
    excesses, builds = zip(*map(excess_time, range(20)), strict=True)
    assert sum(each <= 0.03 for each in excesses) >= 19
    assert max(builds) <= 12


def test_the_number_of_builds_is_the_users():
    device = SimulatedDevice(0)
    device.tuned(builds=4)
    assert device.builds == 4


def test_a_profile_is_shared_among_groups_as_worked_out_by_hand():
    kernels = [("", 1), ("a", 2), ("b c", 4), ("reformat", 1), ("d", 1), ("c", 0.5), ("", 0.5)]
    layers = [TimedLayer("kernel", ms, nodes=tuple(nodes.split())) for nodes, ms in kernels]
    cost = measured_cost(Timing(8, "cuda_graph", [[1.0]], 0, layers))
    shares = group_shares(cost, {"a": 0, "b": 1, "c": 2, "d": 3})
    assert shares == {frozenset([0]): 0.3, frozenset([1, 2]): 0.5, frozenset([3]): 0.2}
    assert group_shares(cost, {"other": 0}) == {}


def test_the_regression_on_one_term_worked_out_by_hand():
    terms = [Term("only", guess=10, deviation=2)]
    draws = Posterior([Observation(terms, 15, 1)], 4000, np.random.default_rng(0)).total(terms)
    assert draws[0] == pytest.approx((10 / 4 + 15) / (1 / 4 + 1))
    assert draws.var() == pytest.approx(1 / (1 / 4 + 1), rel=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_the_frontier_of_a_chain_has_the_cheapest_of_all_plans(seed):
    random = np.random.default_rng(seed)
    errors = random.integers(1, 20, (6, 3, 1)) * np.array([[0], [1], [1]])
    tables = Tables(random.random((6, 3, 1)), errors, random.random((5, 3, 3, 1)))
    edges = [Edge(group, group + 1, 0) for group in range(5)]

    def cost(plan):
        conversions = (tables.conversions[n, plan[n], plan[n + 1], 0] for n in range(5))
        return tables.costs[range(6), plan, 0].sum() + sum(conversions)

    allowed = (p for p in product(range(3), repeat=6) if errors[range(6), p, 0].sum() <= 24)
    costs, found_errors = totals(tables, edges, frontier(tables, edges, 0, 24))
    assert found_errors.max() <= 24
    assert costs.min() == pytest.approx(min(map(cost, allowed)))


def trial(*precisions, passes=True):
    return Trial(Candidate(precisions), 1, {}, error=0, allowance_used=0, passes=passes)


@pytest.mark.parametrize(
    ("int8_ms", "mix_ms", "int8_passes", "expected"),
    [
        (9.9, 9.8, True, 0),
        (8, 7.9, True, 1),
        (8, 7, True, 2),
        (None, 9.9, False, 0),
        (12, 9, True, 2),
    ],
)
def test_a_gain_within_the_noise_is_no_gain(int8_ms, mix_ms, int8_passes, expected):
    trials = [
        trial("fp16", "fp16"),
        trial("int8", "int8", passes=int8_passes),
        trial("int8", "fp16"),
    ]
    random = np.random.default_rng(1)
    timings = {
        each.candidate: Timing(1, "", (ms * random.normal(1, 0.06, (20, 1))).tolist(), 0)
        for each, ms in zip(trials, (10, int8_ms, mix_ms), strict=True)
        if ms
    }
    assert winner(timings, trials[:2]) == trials[expected].candidate


@pytest.mark.parametrize(("price", "is_used"), [(1.05, True), (1.9, False)])
def test_a_technique_is_used_only_where_it_pays(price, is_used):
    """It halves the error, so that all eight layers may be quantised, and not four."""

    def attempt(candidate):
        count = candidate.precisions.count("int8")
        error = count / (2 if candidate.techniques else 1)
        cost = (8 - count + count * 0.5 * (price if candidate.techniques else 1)) / 8
        return Trial(
            candidate,
            cost,
            {},
            error=error,
            allowance_used=math.sqrt(error / 4.2),
            passes=error < 4.2,
        )

    space = Space([{"int8": 1.0}] * 8, [], {"nodes": Technique(0.7, 1.3)})
    plain = [attempt(Candidate((name,) * 8)) for name in ("fp16", "int8")]
    best = min((t for t in search(space, plain, attempt, 12) if t.passes), key=lambda t: t.cost)
    assert best.candidate.precisions.count("int8") == (8 if is_used else 4)
    assert bool(best.candidate.techniques) == is_used

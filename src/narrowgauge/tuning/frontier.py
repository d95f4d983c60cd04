"""The plans that trade cost against error best, by one draw of the forecast."""

from collections.abc import Sequence

import numpy as np

from narrowgauge.tuning.forecast import Tables
from narrowgauge.tuning.space import Edge

# Partial plans compete only if they end alike, in this many groups. For a chain, 1 is exact.
_GROUPS_REMEMBERED = 3
_ERROR_STEPS = 96


def _undominated(endings: np.ndarray, costs: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The rows that are cheaper than all with the same ending and no more error."""
    order = np.lexsort((costs, steps, endings))
    # Each ending's costs are moved below all the earlier ones', so one running minimum serves all.
    moved = costs[order] - endings[order] * (np.ptp(costs) + 1)
    best_before = np.minimum.accumulate(np.append(np.inf, moved[:-1]))
    return np.asarray(order[moved < best_before])


def frontier(tables: Tables, edges: Sequence[Edge], draw: int, largest_error: float) -> np.ndarray:
    """Plans within the error, a row each, with the number of each group's precision.

    It is dynamic programming over the groups in their order.
    """
    groups, precisions = tables.costs.shape[:2]
    plans = np.zeros((1, groups), np.int8)
    costs, errors, endings = np.zeros(1), np.zeros(1), np.zeros(1, int)
    for group in range(groups):
        allowed = np.isfinite(tables.costs[group, :, draw])
        rows, choices = np.nonzero(
            allowed & (errors[:, None] + tables.errors[group, :, draw] <= largest_error)
        )
        plans = plans[rows]
        plans[:, group] = choices
        costs = costs[rows] + tables.costs[group, choices, draw]
        errors = errors[rows] + tables.errors[group, choices, draw]
        for conversions, edge in zip(tables.conversions, edges, strict=True):
            if max(edge.writer, edge.reader) == group:
                costs += conversions[plans[:, edge.writer], plans[:, edge.reader], draw]
        endings = (endings[rows] * precisions + choices) % precisions**_GROUPS_REMEMBERED
        steps = np.ceil(errors * _ERROR_STEPS / (largest_error or 1))
        kept = _undominated(endings * (group < groups - 1), costs, steps)
        plans, costs, errors, endings = plans[kept], costs[kept], errors[kept], endings[kept]
    return plans


def totals(
    tables: Tables, edges: Sequence[Edge], plans: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The cost and the error of each plan, in each draw."""
    costs, errors = np.zeros((2, len(plans), tables.costs.shape[-1]))
    for group, choices in enumerate(plans.T):
        costs += tables.costs[group, choices]
        errors += tables.errors[group, choices]
    for conversions, edge in zip(tables.conversions, edges, strict=True):
        costs += conversions[plans[:, edge.writer], plans[:, edge.reader]]
    return costs, errors

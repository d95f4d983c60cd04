"""A made-up network on a made-up device, small enough that every plan can be tried.

Its engine is worked out kernel by kernel, and shares nothing with the search's forecast. A kernel
takes the longer of its arithmetic and its memory traffic. Up to three layers fuse, but only in
some precisions. A reformat is shared by all that read it, and a profile inflates short kernels.
Errors partly cancel or reinforce, and the search is told each layer's only roughly.
"""

import math
from itertools import product

import numpy as np

from narrowgauge.cost.model import GraphCost, KernelCost
from narrowgauge.runner.timing import ROUNDS, Timing
from narrowgauge.tuning.search import final_timings, search, winner
from narrowgauge.tuning.space import Candidate, Edge, Space, Trial, group_shares

NOISE = 0.03
WIDTHS = {"fp16": 2, "int8": 1, "fp8": 1}


class SimulatedDevice:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.precisions = ["int8", "fp8"][: 1 + seed % 2]
        self.count = count = 8 if "fp8" in self.precisions else 12
        self.sources = [[layer - 1] for layer in range(count)]  # -1 is the image
        for layer in random.choice(range(3, count), 3, replace=False):
            self.sources[layer].append(int(layer - random.integers(2, 4)))
        self.sizes = random.lognormal(0, 0.6, count + 1).tolist()
        self.work = random.lognormal(2, 0.7, count).tolist()
        self.speeds = {name: random.uniform(0.7, 2.6, count).tolist() for name in self.precisions}
        self.speeds["fp16"] = [1] * count
        self.launch = random.uniform(0.1, 0.8)
        self.reformat_rate = random.uniform(0.2, 1)
        self.fuses = {name: (random.random(count) < 0.3).tolist() for name in WIDTHS}
        self.noises = {name: random.lognormal(0, 0.7, count) for name in self.precisions}
        directions = random.standard_normal((count, 40))
        self.directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        self.limit = self.error(("int8",) * count) * random.uniform(0.3, 1.1)
        self.builds = 0

    def kernels(self, plan):
        """Each kernel's layers and its time."""
        kernels = []
        converted = set()
        for layer, precision in enumerate(plan):
            for source in self.sources[layer]:
                written = plan[source] if source >= 0 else "fp16"
                if written != precision and (source, precision) not in converted:
                    converted.add((source, precision))
                    moved = self.sizes[source] * (WIDTHS[written] + WIDTHS[precision])
                    kernels.append(([], self.launch + self.reformat_rate * moved))
            tensors = sum(self.sizes[each] for each in (*self.sources[layer], layer))
            time = max(
                self.work[layer] / self.speeds[precision][layer], tensors * WIDTHS[precision]
            )
            before, earlier = kernels[-1] if kernels else ([], 0)
            if (
                0 < len(before) < 3
                and plan[layer - 1] == precision
                and self.fuses[precision][layer]
            ):
                kernels[-1] = ([*before, layer], 0.8 * (earlier + time))
            else:
                kernels.append(([layer], self.launch + time))
        return kernels

    def time(self, plan):
        return sum(time for _, time in self.kernels(plan))

    def error(self, plan):
        sizes = [0 if name == "fp16" else self.noises[name][n] for n, name in enumerate(plan)]
        return float(np.linalg.norm(sizes @ self.directions))

    def best_time(self):
        plans = product(["fp16", *self.precisions], repeat=self.count)
        return min(self.time(plan) for plan in plans if self.error(plan) <= self.limit)

    def timing(self, candidate):
        rounds = self.time(candidate.precisions) * self.random.normal(1, NOISE, (ROUNDS, 1))
        return Timing(1, "simulated", rounds.tolist(), 0)

    def attempt(self, candidate):
        """As on a real device, a mix is built only if its graph passes."""
        plan = candidate.precisions
        error = self.error(plan)
        used = (error / self.limit) ** 1.5
        judged = {"error": error, "allowance_used": used, "passes": used <= 1}
        if used > 1 and len(set(plan)) > 1:
            return Trial(candidate, math.inf, {}, took_a_build=False, **judged)
        self.builds += 1
        fp16 = Candidate(("fp16",) * self.count)
        speedup, _, _ = self.timing(candidate).speedup_over(self.timing(fp16))
        profile = [
            KernelCost(frozenset(map(str, layers)), (0.3 + time) * self.random.normal(1, NOISE))
            for layers, time in self.kernels(plan)
        ]
        group_of = {str(layer): layer for layer in range(self.count)}
        shares = group_shares(GraphCost(profile), group_of)
        return Trial(candidate, 1 if candidate == fp16 else 1 / speedup, shares, **judged)

    def space(self):
        errors = [
            {
                name: sizes[layer] * self.random.lognormal(0, 0.15)
                for name, sizes in self.noises.items()
            }
            for layer in range(self.count)
        ]
        every_byte = 4 * math.fsum(self.sizes)
        edges = [
            Edge(source, layer, 3 * self.sizes[source] / every_byte)
            for layer in range(1, self.count)
            for source in self.sources[layer]
        ]
        return Space(errors, edges, power=2)

    def tuned(self, builds=12):
        """The plan that the search settles on."""
        plain = [self.attempt(Candidate((n,) * self.count)) for n in ("fp16", *self.precisions)]
        trials = search(self.space(), plain, self.attempt, builds)
        timings = final_timings(trials, plain, lambda each: {e: self.timing(e) for e in each})
        return winner(timings, plain).precisions


def excess_time(seed):
    """How much slower the chosen plan is than the best that passes, and the builds that it took."""
    device = SimulatedDevice(seed)
    plan = device.tuned()
    assert device.error(plan) <= device.limit
    return device.time(plan) / device.best_time() - 1, device.builds

"""How much of a step is checked, so that the checks cost only a small share of its time."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

FULL_STEPS = 3  # The first steps are checked in full, and show what that costs.
ANY_DEPTH = 1 << 30


class Costs(NamedTuple):
    launch_seconds: float
    bytes_per_second: float
    share: float  # Of a step, for each of layers, gradients, weights and timing.
    least_seconds: float  # Each may always take this long.


ON_A_GPU = Costs(12e-6, 2e12, 0.002, 250e-6)
ON_THE_CPU = Costs(12e-6, 5e9, 0.02, 5e-3)


def period_for(cost: float, allowed: float) -> int:
    """A power of two, so that ranks which choose differently still check the same steps."""
    return 1 if cost <= allowed else 1 << math.ceil(math.log2(cost / allowed))


class Budget:
    def __init__(self) -> None:
        self.costs = ON_THE_CPU
        self.allowed = math.inf
        self.depth = ANY_DEPTH  # Of the deepest layers whose outputs are read.
        self.timing_period = 1
        self.marks = 0
        self.layer_seconds: dict[int, float] = defaultdict(float)  # By depth, in a full step.
        self.step_seconds = math.inf  # The shortest since the last revision.

    def cost(self, tensors: int, size: int) -> float:
        return tensors * self.costs.launch_seconds + size / self.costs.bytes_per_second

    def begin_step(self, number: int) -> None:
        if number < FULL_STEPS:
            self.layer_seconds.clear()
        elif number < 16 or number % 64 == 0:
            self.revise(forget=number >= 16)

    def revise(self, forget: bool) -> None:
        measured = self.step_seconds if math.isfinite(self.step_seconds) else 0
        self.allowed = max(self.costs.share * measured, self.costs.least_seconds)
        self.depth, spent = ANY_DEPTH, 0.0
        for depth in sorted(self.layer_seconds):
            spent += self.layer_seconds[depth]
            if depth > 0 and spent > self.allowed:
                self.depth = depth - 1
                break
        if self.costs is ON_A_GPU:
            self.timing_period = period_for(self.cost(self.marks, 0), 2 * self.allowed)
        if forget:
            self.step_seconds = math.inf

    def fits(self, tensors: int, size: int) -> bool:
        return self.cost(tensors, size) <= self.allowed

    def period(self, tensors: int, size: int) -> int:
        return period_for(self.cost(tensors, size), self.allowed)

    def every(self, tensors: int) -> int:
        """If only samples of some tensors can be read: of which, as every so many."""
        return max(1, math.ceil(self.cost(tensors, 0) / self.allowed))

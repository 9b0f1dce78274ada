"""RMS norms and layer norms that are written as formulas."""

from __future__ import annotations

import contextlib
import itertools

import torch

from ..trace.calls import Call, Seen
from .groups import (
    ARITHMETIC,
    CASTS,
    OVER,
    RESHAPES_ALL,
    SUMS,
    TIMES,
    Graph,
    Replacement,
    number_of,
)
from .replay import Replay, Unfit, agree, noise

# With the position of `dim`.
REDUCTIONS = {"mean": 1, "sum": 1, "var": 1, "norm": 2, "linalg_norm": 2, "linalg_vector_norm": 2}
NORMS = ("rms_norm", "layer_norm")  # Without weights, which the formula then brings.
ALLOWED = (*ARITHMETIC, *CASTS, *REDUCTIONS, *NORMS, *RESHAPES_ALL, "getitem")
# Where epsilon outweighs the data, and where it does not, formulas differ that look alike.
SIZES = (1e-7, 1e-3, 1.0, 1e3)
TINY = 1e-20


def reduced_axis(calls: list[Call], rank: int) -> int | None:
    axes: set[int | None] = {rank - 1 for call in calls if call.name in NORMS}
    for call in (one for one in calls if one.name in REDUCTIONS):
        given = call.arg(REDUCTIONS[call.name], "dim", call.kwargs.get("axis"))
        listed = given if isinstance(given, (tuple, list)) else [given]
        axes |= {one % rank if isinstance(one, int) else None for one in listed}
    return axes.pop() if len(axes) == 1 else None


def find_epsilon(
    source: Seen, output: Seen, axis: int, parameters: tuple[Seen, ...]
) -> float | None:
    """If it is an RMS norm with that weight, or a layer norm with that weight and bias."""
    rank, size = len(source.shape), source.shape[axis]
    data = noise(tuple(n if one == axis else min(n, 2) for one, n in enumerate(source.shape)))
    centred = data - data.mean(axis, keepdim=True) if len(parameters) == 2 else data

    def run(scale: float, *values: torch.Tensor) -> torch.Tensor:
        given = {one: value.view(one.shape) for one, value in zip(parameters, values)}
        return Replay({source: data * scale, **given})[output]

    ones = torch.ones(size, dtype=torch.float64)
    gain = float(run(TINY, ones, ones * 0).norm() / (centred * TINY).norm())
    if not 1e-2 < gain < 1e16:
        return None
    epsilon = float(f"{gain**-2:.9g}")
    weight, bias = (noise((size, *[1] * (rank - 1 - axis)), seed) for seed in (1, 2))
    for scale in SIZES:
        x = centred * scale
        wanted = weight * x * (x.square().mean(axis, keepdim=True) + epsilon).rsqrt()
        shift = bias * wanted.abs().max() * (len(parameters) - 1)
        if not agree(run(scale, weight, shift), wanted + shift):
            return None
    return epsilon


def norm(graph: Graph, end: Call) -> list[Call]:
    output = end.outputs[0]
    if end.name not in (*TIMES, *OVER, *SUMS) or not output.shape:
        return []
    for source, calls in graph.funnels(end, ALLOWED):
        operands = dict.fromkeys(one for call in calls for one in call.operands)
        parameters = [one for one in operands if one.flows and one.name]
        axis = reduced_axis(calls, len(output.shape))
        if axis is None or source.shape != output.shape or len(parameters) not in (1, 2):
            continue
        if any(number_of(one) is None for one in operands if not one.flows):
            return []
        if any(torch.Size(one.shape).numel() != output.shape[axis] for one in parameters):
            return []
        for order in itertools.permutations(parameters):
            with contextlib.suppress(Unfit, RuntimeError):
                if epsilon := find_epsilon(source, output, axis, order):
                    replacement = Replacement(end)
                    name = "rms_norm" if len(order) == 1 else "layer_norm"
                    size = (output.shape[axis],)
                    replacement.add(
                        name, output.shape, source, size, *order, eps=epsilon, axis=axis
                    )
                    return replacement.finish(calls)
    return []

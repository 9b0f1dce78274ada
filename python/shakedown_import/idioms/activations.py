"""Activations that are written as formulas, the gate of a SwiGLU, and stochastic depth."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import torch
from torch.nn import functional

from ..trace.calls import Call, Seen
from .groups import (
    ARITHMETIC,
    CASTS,
    OVER,
    SUMS,
    TIMES,
    Graph,
    Replacement,
    ancestors,
    before,
    factors_of,
    is_binary,
    joined,
    maker,
    number_of,
)
from .replay import Replay, Unfit

CURVES = ("tanh", "sigmoid", "erf", "exp", "softplus")
ACTIVATIONS: list[tuple[str, dict[str, Any]]] = [
    ("gelu", {"approximate": "tanh"}),
    ("gelu", {}),
    ("silu", {}),
    ("mish", {}),
]


def activation(graph: Graph, end: Call) -> list[Call]:
    if end.name not in (*TIMES, *OVER, *SUMS):
        return []
    for source, calls in graph.funnels(end, (*ARITHMETIC, *CURVES, *CASTS)):
        others = (one for call in calls for one in call.operands if one.name or not one.flows)
        if source.shape != end.outputs[0].shape or any(number_of(one) is None for one in others):
            return []
        if not any(call.name in CURVES for call in calls):
            continue
        probe = torch.linspace(-12, 12, 96, dtype=torch.float64)
        with contextlib.suppress(Unfit):
            found = Replay({source: probe})[end.outputs[0]].flatten()
            for name, options in ACTIVATIONS:
                if torch.allclose(found, getattr(functional, name)(probe, **options), 1e-7, 1e-7):
                    return joined(end, calls, name, source, **options)
    return []


def gated_silu(graph: Graph, end: Call) -> list[Call]:
    shape = end.outputs[0].shape
    if end.name not in TIMES or len(shape) > 3:  # An image keeps its layout in separate layers.
        return []
    for gate, other in factors_of(end):
        if not all(isinstance(one, Seen) and one.flows and one.shape == shape for one in end.args):
            return []
        if (call := before(gate).call) is None:
            continue
        silu, *_ = activation(graph, call) or [call]
        if silu.name == "silu":
            source = silu.operands[0]
            return joined(end, [end, *ancestors([gate], [source])], "gated_silu", source, other)
    return []


def find_coin(seen: Seen) -> tuple[float, float] | None:
    """Of a tensor of random zeros and another number: how likely that is, and the number."""
    call = before(seen).call
    if call is None:
        return None
    if call.name == "bernoulli":
        chance = number_of(call.arg(1, "p"))
        return None if chance is None else (chance, 1)
    if call.name == "floor":
        total = maker(call.operands[0], *SUMS)
        for draw, added in factors_of(total) if total else ():
            if maker(draw, "rand") and (chance := number_of(added)) is not None:
                return chance, 1
    number = number_of(call.args[1]) if is_binary(call) else None
    if not number or not isinstance(call.args[0], Seen):
        return None
    if call.name in ("lt", "le", "gt", "ge") and maker(call.args[0], "rand"):
        return number if call.name[0] == "l" else 1 - number, 1
    coin = find_coin(call.args[0]) if call.name in (*TIMES, *OVER) else None
    return coin and (coin[0], coin[1] * (number if call.name in TIMES else 1 / number))


def stochastic_depth(graph: Graph, end: Call) -> list[Call]:
    shape = end.outputs[0].shape
    if end.name not in TIMES or not shape or not all(isinstance(one, Seen) for one in end.args):
        return []
    for source, mask in factors_of(end):
        one_a_row = len(mask.shape) == len(shape) and math.prod(mask.shape) == mask.shape[0]
        if mask.flows or not one_a_row or source.shape != shape or mask.shape[0] != shape[0]:
            continue
        if (coin := find_coin(mask)) is None or not 0 < coin[0] < 1:
            continue
        calls = ancestors([mask])
        # A layer draws for itself, so a mask that is used twice has none.
        drawn = (seen for call in calls for seen in call.outputs if seen.varies)
        if all(len(graph.readers.get(seen, ())) == 1 for seen in drawn):
            replacement = Replacement(end)
            scaled = replacement.scale(source, coin[0] * coin[1])
            replacement.add("stochastic_depth", shape, scaled, round(1 - coin[0], 12))
            return replacement.finish([end, *calls])
    return []

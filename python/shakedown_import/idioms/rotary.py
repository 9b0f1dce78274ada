"""Rotary position embeddings that pair feature i of a head with feature i + depth / 2."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from ..trace.calls import Call, Seen, replaced
from .groups import CASTS, LINEAR, PARTS, RESHAPES_ALL, SUMS, TIMES, Graph, Replacement
from .replay import Replay, Unfit, noise

JOINS = ("cat", "concat", "concatenate", "stack")
ALLOWED = (*LINEAR, *CASTS, *PARTS, *RESHAPES_ALL, *JOINS, "flip", "roll")
ROUNDING = 1e-6  # Of the angles, which models compute in 32 bits.


class Rotation(NamedTuple):
    axis: int  # Of the positions.
    gain: float
    options: dict[str, Any]


def describe(frequencies: torch.Tensor) -> dict[str, Any]:
    """By their base, with as few digits as will do, or else one by one."""
    count, last = len(frequencies), float(frequencies[-1])
    if count > 1 and 0 < last < 1:
        powers = -torch.arange(count, dtype=torch.float64) / count
        for digits in range(1, 8):
            base = float(f"{last ** (-count / (count - 1)):.{digits}g}")
            if torch.allclose(base**powers, frequencies, ROUNDING / 2, 0):
                return {"base": base}
    return {"frequencies": [float(f"{one:.8g}") for one in frequencies.tolist()]}


def find_rotation(source: Seen, output: Seen) -> Rotation | None:
    def run(data: torch.Tensor) -> torch.Tensor:
        return Replay({source: data}, torch.float32)[output]

    # It turns each pair (1, 0) into the cosine and the sine of its angle.
    shape, half = source.shape, source.shape[-1] // 2
    turned = run((torch.arange(2 * half) < half).float().expand(shape).contiguous())
    origin = turned[(0,) * (len(shape) - 1)]
    steps = {
        axis: turned[tuple(int(one == axis) for one in range(len(shape) - 1))]
        for axis, size in enumerate(shape[:-1])
        if size > 1
    }
    axes = [axis for axis, step in steps.items() if not torch.equal(step, origin)]
    if len(axes) != 1:
        return None
    axis, gain = axes[0], float(origin[0])
    cosine, sine = steps[axis].double().chunk(2)
    frequencies = torch.atan2(sine, cosine)
    if gain <= 0 or (frequencies < 0).any():
        return None

    angles = torch.arange(shape[axis])[:, None] * frequencies
    cosine, sine = (gain * angles.cos()).float(), (gain * angles.sin()).float()
    data = noise(shape, dtype=torch.float32).clamp_(-2, 2)
    found = run(data).movedim(axis, -2).chunk(2, -1)
    first, second = data.movedim(axis, -2).chunk(2, -1)
    wanted = first * cosine - second * sine, second * cosine + first * sine
    allowed = (3 * gain * ROUNDING * (1 + angles)).float()
    if not all(((one - other).abs() <= allowed).all() for one, other in zip(found, wanted)):
        return None
    return Rotation(axis, gain, describe(frequencies))


def fingerprint(source: Seen, calls: list[Call]) -> str:
    """Equal for groups that do the same with the same constants."""
    made = [source, *(seen for call in calls for seen in call.outputs)]

    def name(seen: Seen) -> Any:
        if seen.constant is None:
            return made.index(seen), seen.shape
        return seen.constant.data_ptr(), seen.shape, seen.constant.stride()

    return repr([(call.name, replaced((call.args, call.kwargs), Seen, name)) for call in calls])


def rotary(graph: Graph, end: Call) -> list[Call]:
    output = end.outputs[0]
    if end.name not in (*SUMS, *JOINS, "flatten") or len(output.shape) < 2 or output.shape[-1] % 2:
        return []
    for source, calls in graph.funnels(end, ALLOWED):
        if any(one.flows and one.name for call in calls for one in call.operands):
            return []
        factors = [one for call in calls if call.name in TIMES for one in call.operands]
        if source.shape != output.shape or sum(not one.flows for one in factors) < 2:
            continue
        if (key := fingerprint(source, calls)) not in graph.answers:
            try:
                graph.answers[key] = find_rotation(source, output)
            except Unfit:
                graph.answers[key] = None
        if (rotation := graph.answers[key]) is None:
            return []
        replacement = Replacement(end)
        turned = replacement.add("rotary", output.shape, source, rotation.axis, **rotation.options)
        replacement.scale(turned, rotation.gain)
        return replacement.finish(calls)
    return []

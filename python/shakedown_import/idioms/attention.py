"""Attention that is written as a product, a softmax and another product."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from ..trace.calls import Call, Seen
from .groups import (
    CASTS,
    OVER,
    RESHAPES,
    SUMS,
    TIMES,
    Graph,
    Replacement,
    ancestors,
    factors_of,
    is_binary,
    maker,
    number_of,
)

HIDING = -1e4  # Added to a score, it leaves no weight.
LEADING = "ABCDEFGH"  # Letters for the axes that a product does not name.


class Mask(NamedTuple):
    """Booleans, of which those equal to `hides` hide a score, or numbers that are added to it."""

    seen: Seen
    hides: bool


class Product(NamedTuple):
    """Each tensor has a letter for each axis, as in einsum."""

    operands: list[tuple[Seen, str]]
    result: str


@dataclass
class Scores:
    """What happens to the first product until the softmax."""

    scale: float = 1
    masks: list[Mask] = field(default_factory=list)


def as_product(call: Call) -> Product | None:
    """Of a baddbmm, without what it adds."""
    if call.name in ("matmul", "bmm", "baddbmm") and len(call.args) == len(call.operands):
        equation, operands = "...ij,...jk->...ik", list(call.args[-2:])
    elif call.name == "einsum" and isinstance(call.args[0], str):
        equation, operands = call.args[0].replace(" ", ""), call.operands
    else:
        return None
    terms = equation.replace("->", ",").split(",")
    if len(operands) != 2 or len(terms) != 3 or not all(one.flows for one in operands):
        return None
    tensors = [*operands, call.outputs[0]]
    if len({len(one.shape) for one in tensors}) > 1 or len(tensors[0].shape) < 3:
        return None
    spelled = [
        term.replace("...", LEADING[: len(one.shape) - len(term) + 3])
        for term, one in zip(terms, tensors)
    ]
    if any(len(set(term)) != len(term) for term in spelled):
        return None
    return Product(list(zip(operands, spelled)), spelled[2])


def same_scores(seen: Seen) -> Seen:
    """As it was before casts, and before views that only regroup the heads."""
    while seen.call and seen.call.name in (*CASTS, *RESHAPES):
        if seen.call.operands[0].shape[-2:] != seen.shape[-2:]:
            break
        seen = seen.call.operands[0]
    return seen


def hides(value: object) -> bool:
    number = number_of(value)
    return number is not None and number <= HIDING


def undo_step(call: Call, scores: Scores) -> Seen | None:
    """If the call scales or masks scores, notes that and returns them."""
    if call.name in (*TIMES, *OVER) and is_binary(call):
        for source, factor in factors_of(call)[: 2 if call.name in TIMES else 1]:
            if (number := number_of(factor)) and number > 0:
                scores.scale *= number if call.name in TIMES else 1 / number
                return source  # type: ignore[no-any-return]
    elif call.name in SUMS and len(call.operands) == 2:
        for source, mask in factors_of(call):
            if not mask.flows and mask.dtype.is_floating_point:
                scores.masks.append(Mask(mask, True))
                return source  # type: ignore[no-any-return]
    elif call.name == "masked_fill" and hides(call.arg(2, "value")):
        scores.masks.append(Mask(call.arg(1, "mask"), True))
        return call.operands[0]
    elif call.name == "where" and len(call.args) == 3:
        mask, *sides = call.args
        if mask.flows:  # Tensor.where has the condition second.
            mask, sides = sides[0], [mask, sides[1]]
        for source, other in (sides, sides[::-1]):
            if hides(other) and isinstance(source, Seen):
                scores.masks.append(Mask(mask, source is sides[1]))
                return source
    return None


def find_scores(weights: Seen) -> tuple[Call, Scores, float] | None:
    """The first product, what is done to it, and the dropout, if those make these weights."""
    seen, dropout = same_scores(weights), 0.0
    if (call := seen.call) and call.name == "dropout":
        trains = call.arg(2, "training", call.kwargs.get("train", True))
        seen, dropout = same_scores(call.operands[0]), call.arg(1, "p", 0.5) * trains
    softmax = maker(seen, "softmax")
    if not softmax or softmax.arg(1, "dim") not in (-1, len(seen.shape) - 1) or dropout >= 1:
        return None
    scores, seen = Scores(), same_scores(softmax.operands[0])
    while seen.call and (source := undo_step(seen.call, scores)):
        if source.shape != seen.shape:
            return None
        seen = same_scores(source)
    if (call := seen.call) is None or seen.shape[-2:] != weights.shape[-2:]:
        return None
    if call.name == "baddbmm":
        scores.scale *= call.kwargs.get("alpha", 1)
        if beta := call.kwargs.get("beta", 1):
            if beta != 1 or call.operands[0].flows:
                return None
            scores.masks.append(Mask(call.operands[0], True))
    return call, scores, dropout


def arranged(replacement: Replacement, seen: Seen, letters: str, wanted: str) -> Seen:
    if letters == wanted:
        return seen
    return replacement.move(torch.permute, seen, tuple(map(letters.index, wanted)))


def attention(graph: Graph, end: Call) -> list[Call]:
    if end.name == "baddbmm" or (second := as_product(end)) is None:
        return []
    for place, (weights, axes) in enumerate(second.operands):
        found = find_scores(weights)
        if not found or (first := as_product(found[0])) is None:
            continue
        (_, scores, dropout), (values, values_axes) = found, second.operands[1 - place]
        heads, query, key = first.result[:-2], first.result[-2], first.result[-1]
        (queries, queries_axes), (keys, keys_axes) = sorted(
            first.operands, key=lambda one: query not in one[1]
        )
        summed = "".join(set(queries_axes) - set(first.result))
        kept = "".join(set(values_axes) - set(axes))
        orders = [
            (queries, queries_axes, heads + query + summed),
            (keys, keys_axes, heads + key + summed),
            (values, values_axes, axes[:-2] + axes[-1] + kept),
            (end.outputs[0], second.result, axes[:-1] + kept),
        ]
        if any(sorted(letters) != sorted(wanted) for _, letters, wanted in orders):
            continue
        replacement = Replacement(end)
        inputs = [arranged(replacement, *order) for order in orders[:3]]
        if (leading := weights.shape[:-2]) != found[0].outputs[0].shape[:-2]:
            if inputs[0].shape[:-2] != inputs[1].shape[:-2]:
                continue
            inputs[:2] = [
                replacement.move(torch.reshape, one, (*leading, *one.shape[-2:]))
                for one in inputs[:2]
            ]
        shape = (*weights.shape[:-1], inputs[2].shape[-1])
        if inputs[0].shape != shape:
            continue
        options = {"dropout_p": dropout, "scale": scores.scale, "masks": scores.masks}
        result = replacement.add("scaled_dot_product_attention", shape, *inputs, **options)
        arranged(replacement, result, orders[3][2], second.result)
        starts = [queries, keys, *(mask.seen for mask in scores.masks)]
        return replacement.finish([end, *ancestors([weights], starts)])
    return []

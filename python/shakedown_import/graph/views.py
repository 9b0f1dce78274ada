"""Where the elements of a PyTorch tensor are in a layer's output, and the layers that fetch them.

A call that only moves elements is repeated on a tensor of their numbers. So one analysis serves
every such call, and a chain of them costs the workload only what the next computation needs.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import torch

from ..trace.calls import Shape

MOST_AXES = 6


class Unsupported(Exception):
    """No layer expresses the call. The text, if any, says what about it."""


class Batch(NamedTuple):
    """The axis that the samples lie along, and how many places on it each has in a row."""

    axis: int
    inner: int = 1


class Move(NamedTuple):
    kind: str
    options: dict[str, Any]
    shape: Shape


_COUNTS: set[int] = set()  # The ids of what _count_to keeps.


@functools.cache
def _count_to(count: int) -> torch.Tensor:
    counted = torch.arange(count)
    _COUNTS.add(id(counted))
    return counted


def numbers(shape: Shape) -> torch.Tensor:
    return _count_to(math.prod(shape)).view(shape)


def _is_view(index: torch.Tensor) -> bool:
    """Whether it is a view of `numbers`. Then its strides tell all, and it need not be read."""
    return index._base is not None and id(index._base) in _COUNTS


def _split(index: torch.Tensor, batch: Batch, samples: int) -> torch.Tensor:
    return index.unflatten(batch.axis, (-1, samples, batch.inner))


def _starts(like: torch.Tensor, batch: Batch, samples: int, elements: int) -> torch.Tensor:
    return torch.arange(samples).view(-1, *[1] * (like.dim() - batch.axis - 2)) * elements


def spread(index: torch.Tensor, batch: Batch, samples: int, elements: int) -> torch.Tensor:
    """From the numbers of one sample's elements to those of all."""
    one = _split(index, batch, 1)
    if _is_view(one):
        sizes, strides = list(one.shape), list(one.stride())
        sizes[batch.axis + 1], strides[batch.axis + 1] = samples, elements
        every = _count_to(samples * elements).as_strided(sizes, strides, one.storage_offset())
    else:
        every = one + _starts(one, batch, samples, elements)
    return every.flatten(batch.axis, batch.axis + 2)


def first_sample(index: torch.Tensor, batch: Batch, samples: int, elements: int) -> torch.Tensor:
    """The reverse. With no `elements` all samples must have the same numbers."""
    if index.shape[batch.axis] % (samples * batch.inner) == 0:
        every = _split(index, batch, samples)
        one = every.narrow(batch.axis + 1, 0, 1)
        if _is_view(every) and every.stride(batch.axis + 1) == elements:
            return one.flatten(batch.axis, batch.axis + 2)
        if torch.equal(every, one + _starts(one, batch, samples, elements)):
            return one.flatten(batch.axis, batch.axis + 2).clone()
    raise Unsupported("across samples")


def find_batch(index: torch.Tensor, elements: int) -> Batch:
    for axis in range(index.dim()):
        line = index.movedim(axis, -1)[(0,) * (index.dim() - 1)]
        later = (line >= elements).nonzero()
        if len(later) > 0 and later[0] > 0:
            return Batch(axis, int(later[0]))
    raise Unsupported("across samples")


def _loops(index: torch.Tensor) -> list[tuple[int, int]]:
    """The lengths and strides of the nested loops that visit those numbers, outermost first."""
    loops: list[tuple[int, int]] = []
    if _is_view(index):
        for length, stride in zip(index.shape, index.stride()):
            if length > 1 and loops and loops[-1][1] == length * stride:
                length *= loops.pop()[0]
            loops += [(length, stride)] if length > 1 else []
        return loops
    rest = index.reshape(-1)
    while len(rest) > 1:
        steps = rest[1:] - rest[:-1]
        changes = (steps != steps[0]).nonzero()
        length, stride = int(changes[0]) + 1 if len(changes) else len(rest), int(steps[0])
        if stride < 0 or len(rest) % length != 0:
            raise Unsupported
        rows = rest.reshape(-1, length)
        rest = rows[:, 0]
        if not torch.equal(rows, rest[:, None] + torch.arange(length) * stride):
            raise Unsupported
        loops.append((length, stride))
    return loops[::-1]


def _along(cuts: set[int], first: int, loops: list[tuple[int, int]]) -> list[Move]:
    """The source as axes of those strides, each sliced, and then in the order of the loops."""
    outer, *strides = sorted(cuts | {stride for _, stride in loops if stride}, reverse=True)
    sizes = [above // stride for above, stride in zip([outer, *strides], strides)]
    if math.prod(sizes) != outer or max(len(sizes), len(loops)) > MOST_AXES:
        raise Unsupported
    starts = [first // stride % size for stride, size in zip(strides, sizes)]
    lengths = [1] * len(sizes)
    order: list[int] = []
    for length, stride in loops[::-1]:
        axis = strides.index(stride) if stride else -1
        while stride and length > 1:
            part = min(length, sizes[axis])
            if axis < 0 or axis in order or length % part or starts[axis] + part > sizes[axis]:
                raise Unsupported
            lengths[axis] = part
            order.insert(0, axis)
            axis, length = axis - 1, length // part
    moves = [Move("reshape", {}, tuple(sizes))]
    for axis, length in enumerate(lengths):
        if length < sizes[axis]:
            options = {"axis": axis, "start": starts[axis], "length": length}
            moves.append(Move("slice", options, (*lengths[: axis + 1], *sizes[axis + 1 :])))
    if order != sorted(order):
        order = [axis for axis in range(len(sizes)) if axis not in order] + order
        moves.append(Move("permute", {"order": order}, tuple(lengths[axis] for axis in order)))
    if not all(stride for _, stride in loops):
        moves.append(Move("reshape", {}, tuple(n if stride else 1 for n, stride in loops)))
        moves.append(Move("expand", {}, tuple(length for length, _ in loops)))
    return moves


def plan_moves(source: Shape, index: torch.Tensor) -> list[Move]:
    """The layers that take a sample of that shape to the elements that `index` numbers."""
    whole = index[tuple(slice(None if stride else 1) for stride in index.stride())]
    moves: list[Move] = []
    first, loops = int(whole[(0,) * whole.dim()]), _loops(whole)
    if first > 0 or (loops or [(1, 1)]) != [(math.prod(source), 1)]:
        cuts = {math.prod(source[axis:]) for axis in range(len(source) + 1)}
        try:
            moves = _along(cuts, first, loops)
        except Unsupported:
            moves = _along({1, max(cuts)}, first, loops)
    moves += [Move("reshape", {}, tuple(whole.shape)), Move("expand", {}, tuple(index.shape))]

    needed: list[Move] = []
    for move, following in zip(moves, [*moves[1:], None]):
        if move.kind in ("reshape", "expand"):
            overruled = following and following.kind == move.kind == "reshape"
            if overruled or move.shape == (needed[-1].shape if needed else source):
                continue
            move = move._replace(options={"shape": list(move.shape)})
        flat = move.kind == "reshape" and len(move.shape) == 1
        needed.append(Move("flatten", {}, move.shape) if flat else move)
    return needed

"""Walks from a call to those that it reads, and makes the calls that take their place."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import torch

from ..trace.calls import Call, Seen, Shape, Trace

CASTS = (
    *("to", "float", "double", "half", "bfloat16", "type", "type_as", "cpu", "cuda"),
    *("contiguous", "clone", "detach"),
)
RESHAPES = ("view", "reshape", "view_as", "reshape_as", "flatten", "unflatten")
RESHAPES_ALL = (*RESHAPES, "squeeze", "unsqueeze")
PARTS = ("getitem", "select", "narrow", "chunk", "split", "split_with_sizes", "unbind")
SUMS = ("add", "iadd", "radd")
TIMES = ("mul", "imul", "rmul", "multiply")
OVER = ("div", "idiv", "truediv", "itruediv", "true_divide", "divide")
LINEAR = (*SUMS, *TIMES, *OVER, "sub", "isub", "rsub", "neg")
ARITHMETIC = (*LINEAR, "rdiv", "rtruediv", "reciprocal", "pow", "square", "sqrt", "rsqrt")
MOST_CALLS = 32  # Of one group.


class Graph:
    """The calls of a trace, by their order and by what they read."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.places = {call: place for place, call in enumerate(trace.calls)}
        self.readers: dict[Seen, list[Call]] = {}
        for call in trace.calls:
            for seen in call.operands:
                self.readers.setdefault(seen, []).append(call)
        self.answers: dict[Any, Any] = {}  # Of the probes that each layer of a model would repeat.

    def funnels(self, end: Call, allowed: Collection[str]) -> Iterator[tuple[Seen, list[Call]]]:
        """Each tensor of which `end` is a function, with the calls between them, nearest first.

        Beside that tensor, the calls read only parameters and constants.
        """
        calls: list[Call] = []
        unmade = dict.fromkeys(end.outputs)
        while unmade and len(calls) < MOST_CALLS:
            makers = (seen.call for seen in unmade if seen.call)
            call = max(makers, key=self.places.__getitem__, default=None)
            if call is None or call.name not in allowed:
                return
            if any(seen.varies and not seen.flows for seen in call.operands):
                return
            calls.append(call)
            unmade = {seen: None for seen in unmade if seen.call is not call}
            unmade.update((seen, None) for seen in call.operands if seen.flows and not seen.name)
            if len(unmade) == 1:
                yield next(iter(unmade)), list(calls)


def ancestors(ends: Iterable[Seen], starts: Collection[Seen] = ()) -> list[Call]:
    """The calls that make `ends` of `starts`, and of tensors that no call made."""
    found: dict[Call, None] = {}
    pending = list(ends)
    while pending:
        seen = pending.pop()
        if seen.call and seen not in starts and seen.call not in found:
            found[seen.call] = None
            pending += seen.call.operands
    return list(found)


def before(seen: Seen, names: Collection[str] = CASTS) -> Seen:
    """The tensor as it was before any calls of those names."""
    while seen.call and seen.call.name in names:
        seen = seen.call.operands[0]
    return seen


def maker(seen: Any, *names: str) -> Call | None:
    """The call that computed the tensor, if it has one of those names."""
    call = before(seen).call if isinstance(seen, Seen) else None
    return call if call and call.name in names else None


def number_of(operand: Any) -> float | None:
    if isinstance(operand, Seen) and operand.constant is not None and not operand.varies:
        operand = operand.constant.item() if operand.constant.numel() == 1 else None
    return float(operand) if isinstance(operand, (int, float)) else None


def factors_of(call: Call) -> list[tuple[Any, Any]]:
    """The two operands of a sum or a product in both orders, if it has no other arguments."""
    return [(call.args[0], call.args[1]), (call.args[1], call.args[0])] if is_binary(call) else []


def is_binary(call: Call) -> bool:
    return len(call.args) == 2 and not call.kwargs


class Replacement:
    """The calls that take the place of the call `end`. Nothing changes until `finish`."""

    def __init__(self, end: Call) -> None:
        self.end = end
        self.calls: list[Call] = []

    def add(
        self, name: str, shape: Shape, *args: Any, function: Any = None, **options: Any
    ) -> Seen:
        call = dataclasses.replace(self.end, function=function, name=name, args=args, parts=[])
        seen = dataclasses.replace(self.end.outputs[0], shape=shape, call=call)
        call.kwargs, call.outputs = options, [seen]
        self.calls.append(call)
        return seen

    def move(self, function: Callable[..., Any], seen: Seen, *args: Any) -> Seen:
        shape = tuple(function(torch.empty(()).expand(seen.shape), *args).shape)
        return self.add(function.__name__, shape, seen, *args, function=function)

    def scale(self, seen: Seen, factor: float) -> Seen:
        return seen if abs(factor - 1) < 1e-6 else self.add("mul", seen.shape, seen, factor)

    def finish(self, parts: Iterable[Call]) -> list[Call]:
        """The last call gets the result of `end`, and stands for `parts` and their constants."""
        last, calls = self.calls[-1], list(parts)
        constants = (one for call in calls for one in call.operands if not one.varies)
        last.parts = calls + ancestors(one for one in constants if not one.flows)
        last.outputs = self.end.outputs
        return self.calls


def joined(end: Call, parts: Iterable[Call], name: str, *args: Any, **options: Any) -> list[Call]:
    """One call in the place of `parts`, of which `end` is the last."""
    replacement = Replacement(end)
    replacement.add(name, end.outputs[0].shape, *args, **options)
    return replacement.finish(parts)

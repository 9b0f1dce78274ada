"""Finds where a forward pass can go several ways, and forces it to go one of them.

A fork is where a value reaches Python. If the value follows from a random draw or from a choice of
indices, it is that which is forced, so that no impossible case comes up: `rand() < 0` stays false,
and a router always sends its samples somewhere.
"""

from __future__ import annotations

import random
import sys
from typing import Any, Callable

import torch

from .calls import Call, Seen, Site, leaves
from .places import caller, place_of

DRAWS = (
    *("rand", "rand_like", "randn", "randn_like", "randint", "randint_like", "randperm"),
    *("uniform", "normal", "bernoulli", "multinomial", "random", "exponential", "poisson"),
)
# With the position of `dim`, and its default.
CHOICES = {"topk": (2, -1), "sort": (1, -1), "argsort": (1, -1)} | dict.fromkeys(
    ("argmax", "argmin", "max", "min"), (1, None)
)
TESTS = ("bool", "is_nonzero", "equal", "allclose", "contains")
READS = ("item", "tolist", "numpy", "array", "int", "index", "float")
SELECTIONS = ("nonzero", "argwhere", "where", "masked_select", "getitem")
COUNTS = ("unique", "unique_consecutive")

TRIES = 1000  # The least and the greatest of so many draws stand for what chance can do.
LATER_TRIES = 100  # Of a site that a pass comes to again.
LARGEST_DRAW = 64  # A larger one is treated as data.
LARGE = 1000
STARTS = (0.0, 0.25, 0.5, 0.75)  # Of the indices that win a forced choice.


class Endless(BaseException):
    """A forced pass does not end. It is no Exception, so that the model cannot catch it."""


class Steering:
    def __init__(self, forced: dict[Site, Any] | None = None, most_calls: int = 0) -> None:
        self.forced = forced or {}
        self.most_calls = most_calls
        self.calls = 0
        self.forks: dict[Site, str] = {}  # With the place at which the value reaches Python.
        self.taken: dict[Site, set[Any]] = {}
        self.reads: dict[Site, list[Seen]] = {}  # The tensors whose values reach Python there.

    def site(self, name: str, cause: str, ways: tuple[Any, ...]) -> Site:
        frame = caller()
        return Site((frame.f_code, frame.f_lasti, name), cause, ways)

    def fork(self, name: str, cause: str, ways: tuple[Any, ...]) -> Site:
        site = self.site(name, cause, ways)
        self.forks.setdefault(site, place_of(caller()))
        return site

    def count(self) -> None:
        self.calls += 1
        if 0 < self.most_calls < self.calls:
            raise Endless

    def draw(self, site: Site, make: Callable[[], Any]) -> Any:
        """If the site is forced, the most extreme of many results."""
        if site not in self.forced:
            return make()
        tries = LATER_TRIES if site in self.taken else TRIES
        self.taken[site] = set()
        return self.forced[site]((make() for _ in range(tries)), key=rank_draw)

    def run(self, call: Call, args: Any, kwargs: Any) -> tuple[Any, Site | None]:
        """Returns the call's result, and its site if that is what the result follows from."""
        function, operands = call.function, call.operands
        assert function
        self.count()
        if call.name in DRAWS and not any(one.varies for one in operands):
            result = function(*args, **kwargs)
            if result.numel() > LARGEST_DRAW:
                return result, None
            site = self.site(call.name, "chance", (min, max))
            if site in self.forced:
                with torch.no_grad():
                    result.copy_(self.draw(site, lambda: function(*args, **kwargs).clone()))
            return result, site
        if call.name in CHOICES and args and operands[0].flows and len(operands) == 1:
            site = self.site(call.name, "the data", STARTS)
            if site in self.forced:
                args = (ramp(args[0], call, self.forced[site]), *args[1:])
            return function(*args, **kwargs), site
        if (read := find_read(call)) is None:
            return function(*args, **kwargs), None
        if read.origin:
            self.forks.setdefault(read.origin, call.place)
            return function(*args, **kwargs), None
        site = self.fork(call.name, "the data" if read.from_input else "a value", ways(call, read))
        self.reads.setdefault(site, []).extend(call.operands)
        if site in self.forced and call.name in TESTS:
            return self.forced[site], None
        if site in self.forced:
            args, kwargs = filled((args, kwargs), (call.args, call.kwargs), read, self.forced[site])
        result = function(*args, **kwargs)
        self.taken.setdefault(site, set()).add(result if isinstance(result, bool) else None)
        return result, None

    def mark(self, call: Call, origin: Site | None) -> None:
        """Passes on to the call's results what they follow from."""
        operands = call.operands
        if not origin and not any(one.flows and one.varies for one in operands):
            origin = next((one.origin for one in operands if one.origin), None)
        for seen in call.outputs:
            seen.varies |= call.name in DRAWS
            seen.origin = None if seen.flows else origin


def rank_draw(value: Any) -> Any:
    """What orders the results of a random draw: the first number."""
    value = value.reshape(-1)[:1].tolist() if hasattr(value, "reshape") else [value]
    return value if all(isinstance(one, (int, float)) for one in value) else [repr(value)]


def find_read(call: Call) -> Seen | None:
    """The varying tensor that the call turns into a Python value or into a size."""
    if call.name in ("getitem", "masked_select"):
        masks = leaves((call.args[1:], call.kwargs), Seen)
        read = [one for one in masks if one.dtype == torch.bool]
    elif call.name == "where":
        read = call.operands if len(call.args) + len(call.kwargs) == 1 else []
    elif call.name in ("int", "float", "bool") and "__" not in call.function.__name__:  # type: ignore[union-attr]
        read = []  # A cast.
    else:
        read = call.operands if call.name in (*TESTS, *READS, *SELECTIONS, *COUNTS) else []
    return next((one for one in read if one.varies), None)


def ways(call: Call, read: Seen) -> tuple[Any, ...]:
    assert read.dtype
    if call.name in (*TESTS, *SELECTIONS) or read.dtype == torch.bool:
        return False, True
    if read.dtype.is_floating_point:
        return -LARGE, 0, LARGE
    # The longest of some sequences is never empty.
    return (1, 2) if read.call and read.call.name in ("max", "amax") else (0, 1, LARGE)


def filled(value: Any, seen: Any, read: Seen, number: Any) -> Any:
    """The arguments, with that number in all of the tensor that `read` stands for in `seen`."""
    if seen is read:
        return torch.full_like(value, number)
    if isinstance(value, dict):
        return {key: filled(value[key], seen[key], read, number) for key in value}
    if type(value) in (tuple, list):
        return type(value)(filled(*pair, read, number) for pair in zip(value, seen))
    return value


def ramp(scores: torch.Tensor, call: Call, start: float) -> torch.Tensor:
    """Scores, still in the graph, by which every row makes the same choice."""
    position, default = CHOICES[call.name]
    axis = call.arg(position, "dim", default)
    if scores.dim() == 0 or (axis is None and call.name in ("max", "min")):
        return scores
    size = scores.numel() if axis is None else scores.shape[axis]
    steps = torch.linspace(1, 0.5, size, device=scores.device).roll(int(start * size)).to(scores)
    if axis is None:
        return scores * 0 + steps.view(scores.shape)
    return (scores.movedim(axis, -1) * 0 + steps).movedim(-1, axis)


def seed() -> None:
    """So that two passes differ only in what is forced."""
    torch.manual_seed(0)
    random.seed(0)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)

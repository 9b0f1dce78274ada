"""The record of a forward pass: its calls, and the tensors between them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Callable, NamedTuple

import torch
from torch import nn

from .devices import Function
from .notes import Notes

Shape = tuple[int, ...]
Node = Any  # Of autograd's graph.

# Of these, only the first tensor gives values to the result.
AFTER_ANOTHER = ("to", "type_as", "view_as", "reshape_as", "expand_as")


class Site(NamedTuple):
    """A place in the code whose result can differ from rank to rank, or from step to step."""

    key: tuple[Any, ...]
    cause: str
    ways: tuple[Any, ...]  # The results that are worth forcing.


@dataclass(eq=False)
class Seen:
    """A tensor, as it was at one time."""

    shape: Shape
    channels_last: bool
    requires_grad: bool
    flows: bool = False  # It is computed from floating-point inputs, or from parameters.
    from_input: bool = False
    name: str = ""  # Of a parameter or a buffer.
    call: Call | None = None
    constant: torch.Tensor | None = None  # Unless it flows.
    dtype: torch.dtype | None = None
    node: Node = None
    varies: bool = False  # With the inputs, with training or by chance.
    origin: Site | None = None  # The random draw or the choice of indices that it follows from.


@dataclass(eq=False)
class Scope:
    """One call of a module."""

    name: str
    module: nn.Module
    inputs: list[Seen]

    @property
    def is_leaf(self) -> bool:
        return bool(self.name) and next(self.module.children(), None) is None


@dataclass(eq=False)
class Call:
    function: Function | None
    name: str  # Without the underscores of an operator or of an in-place form.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    scope: Scope
    autocast: torch.dtype | None
    place: str
    records_gradient: bool
    within: str  # The custom autograd function that it is a part of.
    outputs: list[Seen] = field(default_factory=list)
    parts: list[Call] = field(default_factory=list)  # The traced calls that it stands for.

    def arg(self, position: int, name: str, default: Any = None) -> Any:
        value = self.args[position] if position < len(self.args) else self.kwargs.get(name)
        return default if value is None else value

    @property
    def operands(self) -> list[Seen]:
        if self.name.startswith("new") or self.name.endswith("_like"):
            return []
        found = list(leaves((self.args, self.kwargs), Seen))
        return found[:1] if self.name in AFTER_ANOTHER else found


@dataclass(eq=False)
class Segment:
    """What a reentrant checkpoint runs again in the backward pass, with a graph of its own."""

    place: str
    calls: list[Call] = field(default_factory=list)
    roots: list[Node] = field(default_factory=list)
    node: Node = None  # In the graph around it. None if no input requires a gradient.


class Overwrite(NamedTuple):
    """A change in place of a tensor that a call has saved for its backward pass."""

    reader: Call
    tensor: Seen | None
    writer: Call


@dataclass
class Trace:
    model: nn.Module
    inputs: dict[str, Seen] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    result: Any = None
    outputs: list[Seen] = field(default_factory=list)
    notes: Notes = field(default_factory=Notes)
    updates: list[tuple[Seen, Call]] = field(default_factory=list)  # Of parameters and buffers.
    overwrites: list[Overwrite] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    collectives: list[tuple[str, str]] = field(default_factory=list)  # Names and places.
    # The tensors that require a gradient and are no parameters of the model, with their names.
    strangers: dict[torch.Tensor, str] = field(default_factory=dict)
    # The tensors that no call made and no module has, with their ids.
    untraced: dict[Seen, int] = field(default_factory=dict)
    forks: dict[Site, str] = field(default_factory=dict)  # As in Steering.
    assumes_no_padding: bool = False


def with_parts(calls: list[Call]) -> list[Call]:
    return list(dict.fromkeys(one for call in calls for one in (*call.parts, call)))


def leaves(value: Any, kind: type) -> Iterator[Any]:
    if isinstance(value, kind):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from leaves(item, kind)
    elif isinstance(value, Mapping):
        yield from leaves(list(value.values()), kind)
    elif isinstance(value, torch.distributions.Distribution) or (
        is_dataclass(value) and hasattr(value, "__dict__") and not isinstance(value, type)
    ):
        yield from leaves(vars(value), kind)


def replaced(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, (tuple, list)):
        items = [replaced(item, kind, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: replaced(item, kind, change) for key, item in value.items()}
    return value


def attributes(model: nn.Module) -> Iterator[tuple[str, Any]]:
    """What the modules hold beside their parameters, buffers and children, by its full name."""
    inherited = vars(nn.Module())
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            if name not in inherited:
                yield f"{prefix}.{name}".lstrip("."), value


def held(model: nn.Module, kind: type) -> Iterator[tuple[str, Any]]:
    """The attributes of that kind, also those in a plain list or dict."""
    for name, value in attributes(model):
        if type(value) in (list, tuple, dict):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{name}.{key}", one) for key, one in members if isinstance(one, kind))
        elif isinstance(value, kind):
            yield name, value

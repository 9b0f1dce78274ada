"""Which tensors the backward pass would give a gradient to, read from autograd's graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .calls import Call, Node, Seen, Segment, Trace, held, leaves


@dataclass
class Backward:
    # How often each leaf gets a gradient. DDP marks a parameter as ready each time.
    counts: Counter[torch.Tensor] = field(default_factory=Counter)
    # The reentrant checkpoints in which it gets one, which DDP's own search cannot see into.
    checkpoints: dict[torch.Tensor, list[str]] = field(default_factory=dict)
    nodes: set[Node] = field(default_factory=set)

    def follow(self, roots: list[Node], segments: dict[Node, Segment], place: str = "") -> None:
        pending, visited = list(roots), set()
        while pending:
            node = pending.pop()
            if node is None or node in visited:
                continue
            visited.add(node)
            pending += [before for before, _ in node.next_functions]
            if segment := segments.get(node):
                self.follow(segment.roots, segments, segment.place)
            elif type(node).__name__ == "AccumulateGrad":
                self.counts[node.variable] += 1
                if place:
                    self.checkpoints.setdefault(node.variable, []).append(place)
        self.nodes |= visited


def roots_of(tensors: Iterable[torch.Tensor]) -> list[Node]:
    """New nodes, since a leaf has none, and that of a custom function may die with its tensor."""
    with torch.enable_grad():
        return [one.sum().grad_fn for one in tensors if one.requires_grad]


def backward_from(tensors: Iterable[torch.Tensor], trace: Trace) -> Backward:
    backward = Backward()
    backward.follow(roots_of(tensors), {segment.node: segment for segment in trace.segments})
    return backward


def hidden_outputs(value: Any, visited: set[int]) -> list[torch.Tensor]:
    """The tensors in objects of the user's own classes, where DDP does not look."""
    if isinstance(value, (torch.Tensor, nn.Module, type)) or id(value) in visited:
        return []
    visited.add(id(value))
    if isinstance(value, (Mapping, tuple, list)):
        items = value.values() if isinstance(value, Mapping) else value
        return [tensor for item in items for tensor in hidden_outputs(item, visited)]
    members = list(getattr(value, "__dict__", {}).values())
    return [
        *leaves(members, torch.Tensor),
        *(t for m in members for t in hidden_outputs(m, visited)),
    ]


def outputs_of(result: Any) -> list[torch.Tensor]:
    return list(dict.fromkeys([*leaves(result, torch.Tensor), *hidden_outputs(result, set())]))


def is_loss(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.numel() == 1 and value.requires_grad


def own_losses(result: Any) -> list[torch.Tensor]:
    """If forward returns its loss, first in a tuple or as `loss`: that, and the other scalars."""
    loss = result.get("loss") if isinstance(result, Mapping) else getattr(result, "loss", None)
    if isinstance(result, (tuple, list)) and result and getattr(result[0], "shape", None) == ():
        loss = result[0]
    return list(filter(is_loss, outputs_of(result))) if is_loss(loss) else []


def kept_losses(model: nn.Module) -> dict[str, torch.Tensor]:
    """The scalars that forward leaves in its modules, for the training loop to add to the loss."""
    return {name: one for name, one in held(model, torch.Tensor) if is_loss(one) and one.grad_fn}


def backward_of(trace: Trace) -> Backward:
    """From all that the loss can be made of."""
    roots = own_losses(trace.result) or outputs_of(trace.result)
    return backward_from([*roots, *kept_losses(trace.model).values()], trace)


def find_cuts(trace: Trace) -> dict[str, Call]:
    """For each parameter that a call reads: the call that stops its gradient, or else its last."""
    ends: dict[Seen, Call] = {}
    for call in reversed(trace.calls):
        onward = [ends[seen] for seen in call.outputs if seen in ends and not stops_gradient(call)]
        end = max(onward, key=stops_gradient, default=call)
        for seen in call.operands:
            if seen.requires_grad and (seen not in ends or not stops_gradient(ends[seen])):
                ends[seen] = end
    return {seen.name: call for seen, call in ends.items() if seen.name}


def stops_gradient(call: Call) -> bool:
    if not call.records_gradient:
        return not call.within or any(seen.name for seen in call.operands)
    return not any(seen.requires_grad for seen in call.outputs)

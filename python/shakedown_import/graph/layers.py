"""The layers of a workload as they are gathered, and which of them holds which tensor."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from ..trace.calls import Seen, Shape
from ..trace.notes import Omission
from .views import MOST_AXES, Move, Unsupported, plan_moves

# The kinds that can share a weight without sharing all their tensors.
SHARE_ALIKE = ("conv2d", "linear", "embedding", "layer_norm", "rms_norm", "parameter")


@dataclass(eq=False)
class Layer:
    kind: str
    options: dict[str, Any]
    shape: Shape  # Of one sample.
    name: str  # As wished for, until the workload is written.
    inputs: list[Layer] = field(default_factory=list)
    layout: str = "plain"
    # PyTorch's names. The first parameters may be the lender's, and then all the buffers are.
    parameters: list[str] = field(default_factory=list)
    buffers: list[str] = field(default_factory=list)
    weight_shape: Shape = ()
    lender: Layer | None = None
    notes: list[str] = field(default_factory=list)  # How it differs from the model.

    @property
    def own_parameters(self) -> list[str]:
        return self.parameters[len(self.lender.parameters) if self.lender else 0 :]

    @property
    def own_buffers(self) -> list[str]:
        return [] if self.lender else self.buffers


def fitted(shape: Shape, most: int = MOST_AXES) -> Shape:
    """With at least one axis, and with the leading ones joined if there are too many."""
    if len(shape) <= most:
        return tuple(shape) or (1,)
    return (torch.Size(shape[: 1 - most]).numel(), *shape[1 - most :])


class Layers:
    def __init__(self, model: nn.Module, layout: str) -> None:
        self.model = model
        self.layout = layout  # The workload's own, for images.
        self.all: list[Layer] = []
        self.order = {
            name: place
            for place, name in enumerate(n for n, one in model.named_parameters() if one.numel())
        }

    def layout_for(self, shape: Shape, wanted: str | None = None) -> str:
        return (wanted or self.layout) if len(shape) == 3 else "plain"

    def add(self, layer: Layer) -> Layer:
        """Inputs and parameters are added only when something reads them."""
        for source in layer.inputs:
            if not source.inputs and source not in self.all:
                if source.parameters:
                    self.settle_parameter(source)
                self.all.append(source)
        self.all.append(layer)
        return layer

    def settle_parameter(self, layer: Layer) -> None:
        try:
            self.share(layer, layer.parameters)
        except Unsupported:
            layer.notes.append("a parameter that is used in two shapes is random data in one")
            layer.kind, layer.parameters, layer.lender = "input", [], None

    def is_held(self, name: str) -> bool:
        return any(name in layer.parameters or name in layer.buffers for layer in self.all)

    def are_adjacent(self, names: list[str]) -> bool:
        places = [self.order[name] for name in names]
        return all(second == first + 1 for first, second in zip(places, places[1:]))

    def share(self, layer: Layer, parameters: list[str], buffers: list[str] | None = None) -> None:
        """Gives a layer those tensors: its own, or borrowed from the layer that has them."""
        layer.parameters, layer.buffers, layer.lender = parameters, buffers or [], None
        for other in sorted(self.all, key=lambda one: one.parameters != parameters):
            common = min(len(parameters), len(other.parameters))
            alike = other.kind in SHARE_ALIKE and layer.kind in SHARE_ALIKE
            same = (other.kind, other.parameters) == (layer.kind, parameters)
            if (
                common > 0
                and other.parameters[:common] == parameters[:common]
                and (other.weight_shape, other.buffers) == (layer.weight_shape, layer.buffers)
                and (alike or same)
            ):
                layer.lender = other
                break
        if any(map(self.is_held, layer.own_parameters + layer.own_buffers)):
            raise Unsupported("with weights that another layer uses in another way")
        if not self.are_adjacent(layer.own_parameters):
            raise Unsupported("with parameters that are declared apart")

    def fetch(self, source: Layer, index: torch.Tensor, layout: str | None, name: str) -> Layer:
        """A layer whose output has the elements of `source` that `index` numbers.

        Without `layout` any will do.
        """
        shape = fitted(tuple(index.shape))
        try:
            moves = plan_moves(source.shape, index.reshape(shape))
        except Unsupported:
            moves = [Move("opaque", {"shape": list(shape)}, shape)]
        if not moves and source.layout != self.layout_for(shape, layout or source.layout):
            moves = [Move("reshape", {"shape": list(shape)}, shape)]
        for move in moves:
            layer = Layer(*move, name if move is moves[-1] else f"{name}.{move.kind}", [source])
            layer.layout = self.layout_for(move.shape, layout if move is moves[-1] else None)
            if move.kind == "opaque":
                layer.notes.append(Omission("an irregular choice of elements is opaque"))
            source = self.find_twin(layer) or self.add(layer)
        return source

    def find_twin(self, layer: Layer) -> Layer | None:
        def traits(one: Layer) -> tuple[Any, ...]:
            return one.inputs, one.kind, one.options, one.layout

        twins = (one for one in self.all if traits(one) == traits(layer))
        return None if layer.kind == "opaque" else next(twins, None)


def parameter_of(seen: Seen | None, through: tuple[str, ...] = ()) -> str:
    """The name of the parameter that it is, or is a copy of, or else nothing."""
    copies = ("to", "float", "half", "bfloat16", "type", "type_as", "contiguous", "clone", *through)
    while seen and seen.call and seen.call.name in copies:
        seen = seen.call.operands[0]
    return seen.name if seen and seen.flows else ""

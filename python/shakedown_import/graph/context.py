"""What the rules work with: the value of each traced tensor, and ways to make layers of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple, Optional

import torch

from ..trace.calls import Call, Seen, Shape
from .layers import Layer, Layers, fitted
from .views import Batch, Unsupported, first_sample, numbers


@dataclass
class Value:
    layer: Layer
    # With the tensor's axes, but for one sample: which of the layer's elements lies where.
    index: torch.Tensor
    batch: Batch | None  # None if the tensor has no samples, as a weight has none.
    name: str = ""  # For the layer that will fetch it.

    def viewed(self, index: torch.Tensor, batch: Batch | None) -> Value:
        return Value(self.layer, index, batch, self.name)

    def is_same(self, other: Value) -> bool:
        return self.layer == other.layer and torch.equal(self.index, other.index)


class Misplaced(Unsupported):
    """A layer for images or sequences has the samples on another axis than was assumed."""


class Samples(NamedTuple):
    number: int
    axis: int | None  # Of the inputs; None if each is one sample.


class Context:
    def __init__(self, layers: Layers, samples: Samples) -> None:
        self.layers = layers
        self.samples, self.axis = samples
        self.values: dict[Seen, Value] = {}
        self.call: Call | None = None

    def guess_batch(self, seen: Seen, axis: int | None = None) -> Batch | None:
        """For a tensor whose origin does not tell."""
        if self.samples == 1:
            return Batch(seen.shape.index(1) if 1 in seen.shape else 0) if seen.shape else None
        if not seen.from_input:
            return None
        axes = [one for one, size in enumerate(seen.shape) if size == self.samples]
        for likely in (axis, self.axis, *axes):
            if likely in axes:
                return Batch(likely)
        if seen.shape and seen.shape[0] % self.samples == 0:
            return Batch(0, seen.shape[0] // self.samples)
        return None

    def of_one_sample(self, shape: Shape, batch: Batch | None) -> Shape:
        if batch is None:
            return shape
        return (*shape[: batch.axis], shape[batch.axis] // self.samples, *shape[batch.axis + 1 :])

    @staticmethod
    def sample(index: torch.Tensor, batch: Batch | None) -> torch.Tensor:
        return index.squeeze(batch.axis) if batch else index

    def keep(self, seen: Seen, value: Value) -> None:
        if self.samples == 1:
            value.batch = self.guess_batch(seen)
        assert tuple(value.index.shape) == self.of_one_sample(seen.shape, value.batch)
        self.values[seen] = value

    def value(self, seen: Any) -> Value:
        if not isinstance(seen, Seen):
            raise Unsupported
        if seen not in self.values:
            self.keep(seen, self.source(seen, self.guess_batch(seen)))
        return self.values[seen]

    def source(self, seen: Seen, batch: Batch | None, flat: bool = False) -> Value:
        """A parameter, or else generated data: an input of the model, or a constant."""
        if 0 in seen.shape:
            raise Unsupported("on an empty tensor")
        index = numbers(self.of_one_sample(seen.shape, batch))
        if seen.flows and seen.name:
            shape = fitted(seen.shape)
            layer = Layer("parameter", {"shape": list(shape)}, shape, seen.name)
            layer.parameters, layer.weight_shape = [seen.name], shape
        else:
            shape = fitted(tuple(self.sample(index, batch).shape), 3)
            shape = (math.prod(shape),) if flat else shape
            layer = Layer("input", {"shape": list(shape)}, shape, "input")
            if seen.constant is not None and not seen.from_input:
                layer.notes.append("a constant is generated data")
        layer.layout = self.layers.layout_for(shape)
        return Value(layer, index, batch)

    def aligned(self, operands: Sequence[Seen], rank: int) -> list[Value]:
        """With that many axes, as broadcasting gives them, and with one batch axis."""

        def padded(value: Value) -> Value:
            extra = rank - value.index.dim()
            batch = value.batch and value.batch._replace(axis=value.batch.axis + extra)
            return value.viewed(value.index[(None,) * extra], batch)

        flowing = {seen: padded(self.value(seen)) for seen in operands if seen.flows}
        batches = {value.batch for value in flowing.values() if value.batch}
        if len(batches) > 1 and self.samples > 1:
            raise Unsupported("across samples")
        batch = min(batches) if batches else None
        if batch is None:
            data = [padded(self.value(one)) for one in operands if one.from_input]
            batch = next((one.batch for one in data if one.batch), None)
        values = []
        for seen in operands:
            axis = batch.axis - rank + len(seen.shape) if batch else -1
            spans = batch is not None and axis >= 0 and seen.shape[axis] > 1
            own = Batch(axis, batch.inner) if batch and spans else None
            value = flowing.get(seen) or padded(self.source(seen, own))
            if batch and spans and value.batch is None:
                value = value.viewed(first_sample(value.index, batch, self.samples, 0), batch)
            values.append(value.viewed(value.index, batch))
        return values

    def fetch(self, value: Value, layout: str | None = None) -> Layer:
        name = value.name or self.name_for("view")
        return self.layers.fetch(value.layer, self.sample(value.index, value.batch), layout, name)

    def fetch_as(self, value: Value, index: torch.Tensor, layout: str | None) -> Layer:
        """`index` is the value's, rearranged, and has no batch axis."""
        return self.fetch(value.viewed(index, None), layout)

    def layout_of(self, seen: Seen) -> str:
        return "nhwc" if seen.channels_last and self.layers.layout == "nhwc" else "nchw"

    def is_image(self, value: Value, axes: Sequence[int] = (4,)) -> bool:
        return value.index.dim() in axes and value.batch == Batch(0) and len(value.index) == 1

    def check_axis(self, value: Value, axis: int) -> int:
        """An axis to compute along, counted from 0."""
        if not isinstance(axis, int) or value.index.dim() == 0:
            raise Unsupported
        axis %= value.index.dim()
        if value.batch and value.batch.axis == axis and self.samples > 1:
            raise Unsupported("across samples")
        return axis

    def rows(self, value: Value, axis: int) -> Layer:
        """The value with that axis last."""
        axis, batch = self.check_axis(value, axis), value.batch
        if batch:
            batch = None if batch.axis == axis else Batch(batch.axis - (batch.axis > axis))
        return self.fetch(value.viewed(value.index.movedim(axis, -1), batch), "plain")

    def from_rows(self, layer: Layer, like: Value, axis: int) -> Value:
        shape = (*like.index.movedim(axis, -1).shape[:-1], layer.shape[-1])
        return Value(layer, numbers(shape).movedim(-1, axis), like.batch)

    def result(self, layer: Layer, seen: Seen, batch: Batch | None) -> Value:
        """A tensor whose elements are the layer's, in their order."""
        return Value(layer, numbers(self.of_one_sample(seen.shape, batch)), batch)

    def name_for(self, kind: str) -> str:
        scope = self.call.scope if self.call else None
        if scope and scope.is_leaf and kind != "view":
            return scope.name
        return f"{scope.name}.{kind}" if scope and scope.name else kind

    def layer(self, kind: str, inputs: list[Layer], shape: Shape = (), **options: Any) -> Layer:
        """It is not added yet. By default it has the shape of what it reads."""
        shape = shape or inputs[0].shape
        layout = inputs[0].layout if len(shape) == 3 else "plain"
        return Layer(kind, options, tuple(shape), self.name_for(kind), inputs, layout)

    def add(self, kind: str, inputs: list[Layer], shape: Shape = (), **options: Any) -> Layer:
        return self.layers.add(self.layer(kind, inputs, shape, **options))


# The values of a call's first outputs. None stands for one that no layer has.
Results = Sequence[Optional[Value]]
Rule = Callable[[Context, Call], Results]
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register

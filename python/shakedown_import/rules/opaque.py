"""What takes the place of a call or a module that no rule expresses."""

from __future__ import annotations

import math

from ..graph.context import Context, Value
from ..graph.layers import Layer, fitted, parameter_of
from ..graph.views import Unsupported, numbers
from ..trace.calls import Seen
from ..trace.notes import Omission


def fetch_whole(context: Context, value: Value) -> Layer:
    """For a reader to which the order of the elements is all the same."""
    whole = value.index.numel() >= math.prod(value.layer.shape)
    return value.layer if whole else context.fetch(value)


def stand_in(
    context: Context, operands: list[Seen], outputs: list[Seen], name: str, what: str
) -> None:
    """Adds an opaque layer for each output. The first has the parameters among the operands."""
    layers = context.layers
    operands = list(dict.fromkeys(operands))
    names = sorted({parameter_of(one) for one in operands} - {""}, key=layers.order.__getitem__)
    holder = Layer("opaque", {}, (), "")
    try:
        layers.share(holder, names)
    except Unsupported:
        holder.parameters, holder.lender = [], None
    data = [one for one in operands if one.flows and parameter_of(one) not in holder.parameters]
    data = data or [one for one in operands if one.from_input and 0 not in one.shape]
    values = [context.value(one) for one in data]
    batches = {one.shape: value.batch for one, value in zip(data, values) if value.batch}
    values = values or [context.source(Seen((1,), False, False), None)]
    inputs = list(dict.fromkeys(fetch_whole(context, value) for value in values))
    for seen in outputs:
        hint = next((batch.axis for batch in batches.values()), None)
        batch = batches.get(seen.shape) or context.guess_batch(seen, hint)
        index = numbers(context.of_one_sample(seen.shape, batch))
        shape = fitted(tuple(context.sample(index, batch).shape))
        layer = Layer("opaque", {"shape": list(shape)}, shape, name, inputs)
        layer.layout = layers.layout_for(shape, context.layout_of(seen))
        layer.notes.append(Omission(f"{what} is opaque"))
        if seen is outputs[0]:
            layer.parameters, layer.lender = holder.parameters, holder.lender
        context.keep(seen, Value(layers.add(layer), index, batch))

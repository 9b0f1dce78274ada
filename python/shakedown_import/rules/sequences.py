"""The rule for LSTMs."""

from __future__ import annotations

import contextlib

import torch

from ..graph.context import Context, Misplaced, Results, Value, rule
from ..graph.layers import parameter_of
from ..graph.views import Batch, Unsupported, first_sample, numbers
from ..trace.calls import Call, Seen
from ..trace.notes import Omission
from .weighted import hold


def sequence_of(context: Context, seen: Seen, axis: int) -> Value:
    """Of one sequence a sample, with the samples on that axis unless there is no such axis."""
    value = context.value(seen)
    if context.samples == 1 and (len(seen.shape) == 2 or seen.shape[axis] == 1):
        return value.viewed(value.index, Batch(axis) if len(seen.shape) > 2 else None)
    if value.batch is None and len(seen.shape) > 2 and seen.shape[axis] == context.samples:
        with contextlib.suppress(Unsupported):  # Learned queries are the same for all samples.
            index = first_sample(value.index, Batch(axis), context.samples, 0)
            value = value.viewed(index, Batch(axis))
    if len(seen.shape) == 2 or value.batch != Batch(axis) or value.index.shape[axis] != 1:
        raise Misplaced("on anything but one sequence a sample")
    return value


@rule("lstm")
def lstm(context: Context, call: Call) -> Results:
    packed = isinstance(call.args[1], Seen)
    source = call.args[0]
    state, weights, _, depth, dropout, _, both = call.args[1 + packed : 8 + packed]
    if packed:
        value = context.value(source)
        if context.samples > 1 and value.batch != Batch(0):
            raise Misplaced("on anything but one sequence a sample")
        rows = context.fetch_as(value, value.index, None)
    else:
        value = sequence_of(context, source, 0 if call.args[8] else 1)
        rows = context.fetch(value)
    directions, hidden = 1 + both, weights[0].shape[0] // 4
    if len(weights) != 4 * depth * directions or weights[1].shape[1] != hidden:
        raise Unsupported("without biases, or with a projection")
    options = {"layers": depth} if depth > 1 else {}
    options |= {"bidirectional": True} if both else {}
    shape = (rows.shape[0], directions * hidden)
    layer = context.layer("lstm", [rows], shape, hidden=hidden, **options)
    hold(context, layer, [parameter_of(one) for one in weights], weights[0].shape)
    if dropout and depth > 1:
        layer.notes.append(Omission("dropout between an LSTM's layers is left out"))
    if any(one.flows or one.constant.any() for one in state):
        layer.notes.append("an LSTM starts from a state of zeros")

    # The last layer's final states are in the output. Those of the others are nowhere: numbered
    # backwards, they become opaque if anything reads them.
    every = numbers(shape)
    final = torch.stack([every[-1, :hidden], every[0, -hidden:]][:directions])
    final = torch.cat([*[final.flip(1)] * (depth - 1), final])[:, None]
    output = context.result(layer, call.outputs[0], value.batch)
    return [output, Value(layer, final, Batch(1), context.name_for("view"))]

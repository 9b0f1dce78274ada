"""The rules for LSTMs and attention."""

from __future__ import annotations

import dataclasses

import torch

from ..graph.context import Context, Misplaced, Results, Value, rule
from ..graph.layers import Layer, parameter_of
from ..graph.views import Batch, Unsupported, numbers
from ..trace.calls import Call, Seen
from ..trace.notes import MASK, Omission
from .weighted import hold, project

HIDING = -1e4  # Added to a score, it leaves no weight.


def sequence_of(context: Context, seen: Seen, axis: int) -> Value:
    """Of one sequence a sample, with the samples on that axis unless there is no such axis."""
    value = context.value(seen)
    if context.samples == 1 and (len(seen.shape) == 2 or seen.shape[axis] == 1):
        return value.viewed(value.index, Batch(axis) if len(seen.shape) > 2 else None)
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


def attend(
    context: Context,
    rows: Layer,
    heads: int,
    dropout: float,
    causal: bool,
    masks: list[Seen | None],
) -> Layer:
    length, width = rows.shape
    notes = [Omission("dropout inside attention is left out")] if dropout else []
    for mask in filter(None, masks):
        causal |= is_causal(mask, length)
        # A mask that is made of an input is causal only for the inputs of this pass.
        if mask.varies or not is_causal(mask, length):
            notes.append(MASK)
    options = {"causal": True} if causal else {}
    layer = context.add(
        "dot_product_attention", [rows], (length, width // 3), heads=heads, **options
    )
    layer.notes += notes
    return layer


def is_causal(mask: Seen, length: int) -> bool:
    """Whether it hides just what is above the diagonal."""
    if mask.constant is None or mask.shape[-2:] != (length, length):
        return False
    values = mask.constant.cpu().reshape(-1, length, length)
    above = torch.ones(length, length, dtype=torch.bool).triu(1)
    if values.is_floating_point():
        return bool(torch.where(above, values <= HIDING, values == 0).all())
    return bool(((values != values[0, 0, 0]) == above).all())


@rule("multi_head_attention_forward")
def multi_head_attention(context: Context, call: Call) -> Results:
    source, output = call.args[0], call.outputs[0]
    query, *others = (sequence_of(context, seen, 1) for seen in call.args[:3])
    if any(one.layer != query.layer or not torch.equal(one.index, query.index) for one in others):
        raise Unsupported("whose queries, keys and values differ")
    _, heads, weight, bias, extra_key, _, zeros, dropout, out_weight, out_bias = call.args[3:13]
    if extra_key or zeros or not weight:
        raise Unsupported("with added keys")
    wide = dataclasses.replace(source, shape=(*source.shape[:-1], weight.shape[0]))
    rows = context.fetch(project(context, query, weight, bias, wide))
    masks = [call.kwargs.get("attn_mask"), call.kwargs.get("key_padding_mask")]
    dropout = dropout if call.kwargs.get("training", True) else 0
    layer = attend(context, rows, heads, dropout, call.kwargs.get("is_causal", False), masks)
    layer.name = f"{call.scope.name}.heads".lstrip(".")
    return [
        project(context, context.result(layer, source, query.batch), out_weight, out_bias, output)
    ]


@rule("scaled_dot_product_attention")
def dot_product_attention(context: Context, call: Call) -> Results:
    parts = [call.arg(place, name) for place, name in enumerate(("query", "key", "value"))]
    if len({seen.shape for seen in parts}) > 1 or len(parts[0].shape) < 3:
        raise Unsupported("whose queries, keys and values differ in shape")
    values = context.aligned(parts, len(parts[0].shape))
    first = values[0]
    context.check_axis(first, -1)
    if context.samples > 1 and first.batch and first.batch.axis == first.index.dim() - 2:
        raise Misplaced("across samples")
    length, size = first.index.shape[-2:]
    indices = [value.index.movedim(-2, 0).reshape(length, -1) for value in values]
    width = indices[0].shape[1]
    if all(value.layer == first.layer for value in values) and torch.equal(
        torch.cat(indices, 1).view(-1), numbers(first.layer.shape).view(-1)
    ):
        rows = context.fetch_as(first, torch.cat(indices, 1), None)
    else:
        inputs = [context.fetch_as(value, index, None) for value, index in zip(values, indices)]
        rows = context.add("concat", inputs, (length, 3 * width))
    dropout, causal = call.arg(4, "dropout_p", 0), call.arg(5, "is_causal", False)
    layer = attend(context, rows, width // size, dropout, causal, [call.arg(3, "attn_mask")])
    if abs(call.arg(6, "scale", size**-0.5) * size**0.5 - 1) > 1e-6:
        layer.notes.append("attention has the usual scale")
    moved = tuple(first.index.movedim(-2, 0).shape)
    return [Value(layer, numbers(moved).movedim(0, -2), first.batch)]

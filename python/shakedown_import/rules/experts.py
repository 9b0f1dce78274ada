"""The rules for gated feed-forward layers and mixtures of them."""

from __future__ import annotations

import torch

from ..graph.context import Context, Results, rule
from ..graph.layers import Layer
from ..graph.views import Unsupported, numbers
from ..trace.calls import Call, Seen
from .weighted import hold


@rule("gated_silu")
def gated_silu(context: Context, call: Call) -> Results:
    gate, other = context.aligned(call.operands, len(call.outputs[0].shape))
    context.check_axis(gate, -1)
    whole, width = gate.layer, gate.index.shape[-1]
    if other.layer == whole and whole.shape[-1] == 2 * width and whole.layout == "plain":
        halves = numbers(whole.shape).view(-1, 2 * width).chunk(2, -1)
        pairs = zip((gate, other), halves)
        if all(torch.equal(value.index.reshape(-1, width), half) for value, half in pairs):
            layer = context.add("gated_silu", [whole], (*whole.shape[:-1], width))
            return [context.from_rows(layer, gate, -1)]
    layer = context.add("gated_silu", [context.rows(gate, -1), context.rows(other, -1)])
    return [context.from_rows(layer, gate, -1)]


@rule("experts")
def experts(context: Context, call: Call) -> Results:
    source, scores, top, ups, activation, down, transposed, normalize = call.args
    values = context.aligned([source, scores], 2)
    if context.samples > 1 and (values[0].batch is None or values[0].batch.axis != 0):
        raise Unsupported("across samples")
    data, logits = (context.fetch_as(value, value.index, None) for value in values)
    (tokens, features), count = data.shape, logits.shape[1]
    choice = context.add("top_k", [logits], (tokens, top), top=top)

    def project(rows: Layer, stack: Seen) -> Layer:
        out = stack.shape[2 if transposed else 1]
        layer = context.layer("grouped_linear", [rows, choice], (tokens * top, out), out=out)
        hold(context, layer, [stack.name], (count, out, rows.shape[1]))
        layer.name = stack.name.removesuffix(".weight")
        return layer

    rows = context.add("dispatch", [data, choice], (tokens * top, features))
    hidden = [project(rows, up) for up in ups]
    active = context.add(activation, hidden, (tokens * top, down.shape[1 if transposed else 2]))
    options = {} if normalize else {"normalize": False}
    layer = context.add("combine", [project(active, down), logits, choice], data.shape, **options)
    return [context.result(layer, call.outputs[0], values[0].batch)]

"""The rules for norms."""

from __future__ import annotations

from typing import Any

import torch

from ..graph.context import Context, Results, Value, rule
from ..graph.layers import parameter_of
from ..graph.views import Batch, Unsupported, numbers
from ..trace.calls import Call
from ..trace.notes import Omission
from .weighted import hold

EPSILON = 1e-5


def with_epsilon(epsilon: float) -> dict[str, Any]:
    if epsilon <= 0:
        raise Unsupported("without an epsilon")
    return {} if epsilon == EPSILON else {"epsilon": epsilon}


@rule("batch_norm")
def batch_norm(context: Context, call: Call) -> Results:
    source = call.arg(0, "input")
    # torch.batch_norm has the parameters first, and F.batch_norm the statistics.
    first = 3 if getattr(call.function, "__module__", "") == "torch.nn.functional" else 1
    weight, bias = call.arg(first, "weight"), call.arg(first + 1, "bias")
    statistics = [call.arg(4 - first, "running_mean"), call.arg(5 - first, "running_var")]
    if not all(one and one.name and not one.flows for one in statistics):
        raise Unsupported("without running statistics")
    value, channels = context.value(source), source.shape[1]
    context.check_axis(value, 1)
    if context.is_image(value, [2]):
        data = context.fetch(value)
    else:
        index = value.index.transpose(0, 1)
        width = source.shape[-1] if context.is_image(value, [3, 4, 5]) else 1
        data = context.fetch_as(
            value, index.reshape(channels, -1, width), context.layout_of(source)
        )
    names = [parameter_of(weight), parameter_of(bias)]
    layer = context.layer("batch_norm", [data])
    hold(context, layer, names, (channels,), [one.name for one in statistics])
    if not call.arg(5, "training", False):
        layer.notes.append(Omission("a batch norm in eval mode runs as one in training mode"))
    if (call.arg(6, "momentum", 0.1), call.arg(7, "eps", EPSILON)) != (0.1, EPSILON):
        layer.notes.append("a batch norm has PyTorch's default epsilon and momentum")
    moved = tuple(value.index.transpose(0, 1).shape)
    return [Value(layer, numbers(moved).transpose(0, 1), value.batch)]


@rule("layer_norm rms_norm")
def normalise_features(context: Context, call: Call) -> Results:
    source = call.arg(0, "input")
    parameters = [call.arg(2, "weight"), call.arg(3, "bias")][: 1 + (call.name == "layer_norm")]
    usual = EPSILON if call.name == "layer_norm" else torch.finfo(source.dtype).eps
    options = with_epsilon(call.arg(2 + len(parameters), "eps", usual))
    sizes = call.arg(1, "normalized_shape")
    value, count = context.value(source), 1 if isinstance(sizes, int) else len(sizes)
    if (axis := call.kwargs.get("axis")) is not None:  # Only a formula has one.
        rows = context.rows(value, axis)
    else:
        for one in range(-count, 0):
            context.check_axis(value, one)
        batch = (
            value.batch if value.batch and value.batch.axis < len(source.shape) - count else None
        )
        rows = context.rows(value.viewed(value.index.flatten(-count), batch), -1)
    layer = context.layer(call.name, [rows], **options)
    hold(context, layer, [parameter_of(one) for one in parameters], rows.shape[-1:])
    if axis is not None:
        return [context.from_rows(layer, value, axis)]
    return [context.result(layer, source, value.batch)]


@rule("group_norm")
def group_norm(context: Context, call: Call) -> Results:
    source, (output,) = call.arg(0, "input"), call.outputs
    value, channels = context.value(source), source.shape[1]
    if not context.is_image(value, range(2, 6)):
        raise Unsupported("on anything but one image a sample")
    index = value.index[0]
    index = index.reshape(channels, -1, index.shape[-1]) if index.dim() > 1 else index
    data = context.fetch_as(value, index, context.layout_of(output))
    options = with_epsilon(call.arg(4, "eps", EPSILON))
    layer = context.layer("group_norm", [data], groups=call.arg(1, "num_groups"), **options)
    names = [parameter_of(call.arg(2, "weight")), parameter_of(call.arg(3, "bias"))]
    return [context.result(hold(context, layer, names, (channels,)), output, Batch(0))]

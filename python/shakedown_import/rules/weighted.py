"""The rules for convolutions, linear layers, embeddings and pools."""

from __future__ import annotations

import math
import re
from typing import Any

import torch

from ..graph.context import Context, Misplaced, Results, Value, rule
from ..graph.layers import Layer, parameter_of
from ..graph.views import Batch, Unsupported
from ..trace.calls import Call, Seen, Shape
from ..trace.notes import Omission
from .moving import WIDEST_MAXIMUM, is_regular
from .pointwise import join

TRANSPOSES = ("t", "T", "mT", "transpose")
LARGEST_TABLE = 1 << 25  # Of an embedding that becomes a `parameter`, which each sample copies.


def hold(
    context: Context, layer: Layer, names: list[str], shape: Shape, buffers: list[str] | None = None
) -> Layer:
    """Adds a layer with those parameters, of which the first has that shape."""
    if not all(names):
        raise Unsupported("with computed or missing weights")
    layer.weight_shape = tuple(shape)
    context.layers.share(layer, names, buffers)
    assert context.call
    if not context.call.scope.is_leaf and names[0] not in ("weight", "weight_ih_l0"):
        layer.name = re.sub(r"[._]weight(_ih_l0)?$", "", names[0])
    return context.layers.add(layer)


def hold_with_bias(
    context: Context, layer: Layer, weight: str, bias: Seen | None, shape: Shape
) -> bool:
    """Returns whether the bias is left to add, as one is that is declared apart from its weight."""
    if bias:
        try:
            hold(context, layer, [weight, parameter_of(bias)], shape)
            return False
        except Unsupported:
            pass
    layer.options["bias"] = False
    hold(context, layer, [weight], shape)
    return bias is not None


def add_bias(context: Context, value: Value, bias: Seen, axis: int, output: Seen) -> Value:
    term = context.value(bias)
    if len(bias.shape) != 1:
        raise Unsupported
    shape = [-1 if one == axis % len(output.shape) else 1 for one in range(len(output.shape))]
    return join(context, "add", [value, term.viewed(term.index.view(shape), value.batch)], output)


def project(context: Context, value: Value, weight: Seen, bias: Seen | None, output: Seen) -> Value:
    if len(weight.shape) != 2:
        raise Unsupported
    rows, out = context.rows(value, -1), output.shape[-1]
    layer = context.layer("linear", [rows], (*rows.shape[:-1], out), out=out)
    name = parameter_of(weight, TRANSPOSES)
    left = hold_with_bias(context, layer, name, bias, (out, rows.shape[-1]))
    result = context.from_rows(layer, value, -1)
    return add_bias(context, result, bias, -1, output) if bias and left else result


@rule("linear matmul mm")
def linear(context: Context, call: Call) -> Results:
    weight = call.arg(1, "weight", call.kwargs.get("other"))
    if not parameter_of(weight, TRANSPOSES):
        raise Unsupported("with computed weights" if call.name == "linear" else "")
    value = context.value(call.arg(0, "input"))
    return [project(context, value, weight, call.arg(2, "bias"), call.outputs[0])]


@rule("addmm")
def add_to_product(context: Context, call: Call) -> Results:
    bias, rows, weight = call.args
    if call.kwargs or not parameter_of(weight, TRANSPOSES):
        raise Unsupported
    return [project(context, context.value(rows), weight, bias, call.outputs[0])]


def image_of(context: Context, seen: Seen, axes: int, layout: str) -> Layer:
    """A sequence of [C, L] is an image of one row, as it is for cuDNN."""
    value = context.value(seen)
    if not context.is_image(value, [axes]):
        raise Misplaced("on anything but one image a sample")
    index = value.index[0]
    return context.fetch_as(value, index.reshape(len(index), -1, index.shape[-1]), layout)


def window(sizes: Any, axes: int, neutral: int) -> list[int]:
    sizes = [int(sizes)] if not isinstance(sizes, (tuple, list)) else [int(one) for one in sizes]
    return [neutral, sizes[0]] if axes == 3 else [sizes[0], sizes[-1]]


def brief(**options: tuple[list[int], list[int] | None]) -> dict[str, Any]:
    """Of each value and its default, what needs saying."""
    return {
        key: value[0] if value[0] == value[1] else value
        for key, (value, default) in options.items()
        if value != default
    }


def image_shape(seen: Seen) -> Shape:
    return seen.shape[1], math.prod(seen.shape[2:-1]), seen.shape[-1]


@rule("conv1d conv2d")
def convolve(context: Context, call: Call) -> Results:
    (output,) = call.outputs
    weight, bias, axes = call.arg(1, "weight"), call.arg(2, "bias"), int(call.name[4]) + 2
    kernel, dilation = (
        window(weight.shape[2:], axes, 1),
        window(call.arg(5, "dilation", 1), axes, 1),
    )
    padding = call.arg(4, "padding", 0)
    if padding == "same":
        reach = [apart * (size - 1) for apart, size in zip(dilation, kernel)]
        if any(one % 2 for one in reach):
            raise Unsupported("with uneven padding")
        padding = [one // 2 for one in reach][4 - axes :]
    options = brief(
        kernel=(kernel, None),
        stride=(window(call.arg(3, "stride", 1), axes, 1), [1, 1]),
        padding=(window(0 if padding == "valid" else padding, axes, 0), [0, 0]),
        dilation=(dilation, [1, 1]),
        groups=([call.arg(6, "groups", 1)] * 2, [1, 1]),
    )
    image = image_of(context, call.arg(0, "input"), axes, context.layout_of(output))
    layer = context.layer("conv2d", [image], image_shape(output), out=weight.shape[0], **options)
    left = hold_with_bias(context, layer, parameter_of(weight), bias, (*weight.shape[:2], *kernel))
    result = context.result(layer, output, Batch(0))
    return [add_bias(context, result, bias, 1, output) if left else result]


def look_up(context: Context, ids: Seen, table: Seen, batch: Batch | None) -> Value | None:
    """The rows of a parameter, if the ids are constants that a few moves can stand for."""
    if ids.varies or ids.constant is None or not parameter_of(table):
        return None
    if math.prod(table.shape) > LARGEST_TABLE:
        return None
    rows = ids.constant.cpu().long()
    if batch and context.samples > 1:
        first = rows.narrow(batch.axis, 0, 1)
        if batch.inner > 1 or not torch.equal(rows, first.expand_as(rows)):
            return None
        rows = first
    whole = context.value(table)
    value = whole.viewed(whole.index[rows], batch)
    return value if is_regular(value) else None


@rule("embedding")
def embed(context: Context, call: Call) -> Results:
    """The ids are generated, so whatever was done to them need not be."""
    ids, table = sorted(call.operands, key=lambda one: one.flows)
    if len(table.shape) != 2:
        raise Unsupported
    batch = context.guess_batch(ids)
    if len(ids.shape) > 1 and ids.shape[context.axis or 0] == context.samples:
        batch = batch or Batch(context.axis or 0)  # Constant ones, repeated for each sample.
    options, (count, out) = call.kwargs, table.shape
    given = options.get("padding_idx")
    padding = {} if given is None else {"padding": given % count}
    special = any(options.get(key) for key in ("sparse", "max_norm", "scale_grad_by_freq"))
    pads = padding and ids.constant is not None and (ids.constant == padding["padding"]).any()
    if not special and not pads and (rows := look_up(context, ids, table, batch)):
        return [rows]
    tokens = context.source(ids, batch, flat=True)
    shape = (*tokens.layer.shape, out)
    layer = context.layer("embedding", [tokens.layer], shape, count=count, out=out, **padding)
    hold(context, layer, [parameter_of(table)], table.shape)
    if options.get("sparse"):
        layer.notes.append(Omission("a sparse gradient, which NCCL may refuse to sum, is dense"))
    if options.get("max_norm") is not None:
        layer.notes.append(Omission("an embedding's max_norm is left out"))
    if options.get("scale_grad_by_freq"):
        layer.notes.append("an embedding's gradient is not scaled by the frequency of its ids")
    return [context.result(layer, call.outputs[0], tokens.batch)]


@rule("max_pool1d max_pool2d avg_pool1d avg_pool2d max_pool1d_with_indices max_pool2d_with_indices")
def pool(context: Context, call: Call) -> Results:
    source, output = call.operands[0], call.outputs[0]
    kind, axes = call.name[:8], int(call.name[8]) + 2
    kernel = window(call.arg(1, "kernel_size"), axes, 1)
    stride = window(call.arg(2, "stride") or call.arg(1, "kernel_size"), axes, 1)
    padding = window(call.arg(3, "padding", 0), axes, 0)
    image = image_of(context, source, axes, context.layout_of(source))
    sizes = zip(image.shape[1:], kernel, stride, padding)
    if [(n + 2 * p - k) // s + 1 for n, k, s, p in sizes] != list(image_shape(output)[1:]):
        raise Unsupported("with ceil_mode or a dilation")
    options = brief(kernel=(kernel, None), stride=(stride, kernel), padding=(padding, [0, 0]))
    layer = context.add(kind, [image], image_shape(output), **options)
    if kind == "max_pool" and window(call.arg(4, "dilation", 1), axes, 1) != [1, 1]:
        layer.notes.append("a pool has no dilation")
    plain = (any(padding) and not call.arg(5, "count_include_pad", True)) or call.arg(
        6, "divisor_override"
    )
    if kind == "avg_pool" and plain:
        layer.notes.append("an average is over the whole window, padding included")
    return [context.result(layer, output, Batch(0))]


@rule(
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool1d adaptive_max_pool2d "
    "adaptive_max_pool1d_with_indices adaptive_max_pool2d_with_indices"
)
def adaptive_pool(context: Context, call: Call) -> Results:
    source, output = call.operands[0], call.outputs[0]
    kind, axes = call.name[9:17], int(call.name[17]) + 2
    before, after = image_shape(source)[1:], image_shape(output)[1:]
    if after != (1, 1) and all(n == m or n == 1 for n, m in zip(before, after)):
        value = context.value(source)
        shape = context.of_one_sample(output.shape, value.batch)
        return [Value(value.layer, value.index.expand(shape), value.batch, context.name_for(kind))]
    if any(n % m for n, m in zip(before, after)):
        raise Unsupported("with uneven windows")
    kernel = [n // m for n, m in zip(before, after)]
    if kind == "max_pool" and math.prod(kernel) > WIDEST_MAXIMUM:
        raise Unsupported(f"of more than {WIDEST_MAXIMUM} values")
    image = image_of(context, source, axes, context.layout_of(source))
    if (kind, after) == ("avg_pool", (1, 1)):
        layer = context.add("global_avg_pool", [image], image_shape(output))
    else:
        layer = context.add(kind, [image], image_shape(output), **brief(kernel=(kernel, None)))
    return [context.result(layer, output, Batch(0))]

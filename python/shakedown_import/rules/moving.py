"""The rules for the calls that move, join and reduce elements."""

from __future__ import annotations

import math

import torch

from ..graph.context import Context, Results, Value, rule
from ..graph.views import Batch, Unsupported, find_batch, first_sample, numbers, plan_moves, spread
from ..trace.calls import Call, Seen, leaves, replaced

# The native engine's backward pass costs the square of a window's size.
WIDEST_MAXIMUM = 256


@rule("to cpu cuda float double half bfloat16 type type_as contiguous clone detach data")
def copy(context: Context, call: Call) -> Results:
    return [context.value(call.operands[0])]


@rule("pad")
def pad(context: Context, call: Call) -> Results:
    if any(call.arg(1, "pad")):
        raise Unsupported
    return copy(context, call)


@rule(
    "view reshape view_as reshape_as flatten unflatten squeeze unsqueeze permute transpose t T mT "
    "movedim moveaxis swapaxes swapdims getitem select narrow index_select chunk split unbind "
    "split_with_sizes tensor_split expand expand_as broadcast_to repeat repeat_interleave tile "
    "pixel_shuffle pixel_unshuffle channel_shuffle interpolate flip roll pack_padded_sequence "
    "pad_packed_sequence"
)
def view(context: Context, call: Call) -> Results:
    if call.name == "interpolate" and call.arg(3, "mode", "nearest") != "nearest":
        raise Unsupported
    value = context.value(call.operands[0])
    # Generated data can as well be generated in the shape in which it has its samples.
    batch = context.guess_batch(call.outputs[0])
    if value.layer.kind == "input" and batch and not value.batch and len(call.outputs) == 1:
        return [context.source(call.outputs[0], batch)]
    results = repeat_on_numbers(context, call, value)
    if all(map(is_regular, filter(None, results))) or not is_regular(value):
        return results
    # Two moves that make no regular one together may each be one.
    fetched = context.result(context.fetch(value), call.operands[0], value.batch)
    return repeat_on_numbers(context, call, fetched)


def is_regular(value: Value) -> bool:
    try:
        plan_moves(value.layer.shape, value.index)
    except Unsupported:
        return False
    return True


def repeat_on_numbers(context: Context, call: Call, value: Value) -> Results:
    source = call.operands[0]
    elements, batch = math.prod(value.layer.shape), value.batch if context.samples > 1 else None
    index = spread(value.index, batch, context.samples, elements) if batch else value.index

    # `view` needs strides that the numbers may lack, and an in-place call must not change them.
    index = index.contiguous() if call.name.startswith(("view", "unflatten")) else index
    index = index.contiguous().double() if call.name == "interpolate" else index.view(index.shape)

    def stand_in(seen: Seen) -> torch.Tensor:
        if seen is source:
            return index
        return torch.empty(()).expand(seen.shape) if seen.constant is None else seen.constant.cpu()

    assert call.function
    args, kwargs = replaced((call.args, call.kwargs), Seen, stand_in)
    try:
        moved = list(leaves(call.function(*args, **kwargs), torch.Tensor))
    except (RuntimeError, TypeError, ValueError) as error:
        raise Unsupported from error
    results: list[Value | None] = []
    for seen, result in zip(call.outputs, moved):
        if not seen.flows:
            results.append(None)
            continue
        if tuple(result.shape) != seen.shape or any(isinstance(a, torch.dtype) for a in args):
            raise Unsupported
        place = find_batch(result, elements) if batch else None
        result = first_sample(result.long(), place, context.samples, elements) if place else result
        results.append(Value(value.layer, result.long(), place, context.name_for(call.name)))
    return results


@rule("cat concat concatenate stack")
def concatenate(context: Context, call: Call) -> Results:
    (output,) = call.outputs
    parts = [seen for seen in call.arg(0, "tensors") if 0 not in seen.shape]
    axis = call.arg(1, "dim", call.kwargs.get("axis", 0)) % len(output.shape)
    values = context.aligned(parts, len(parts[0].shape))
    if call.name == "stack":
        batch = values[0].batch
        batch = batch and batch._replace(axis=batch.axis + (batch.axis >= axis))
        values = [value.viewed(value.index.unsqueeze(axis), batch) for value in values]
    if len(values) == 1:
        return values
    if axis == 1 and context.is_image(values[0]):
        inputs = [context.fetch(value, context.layout_of(output)) for value in values]
        return [context.result(context.add("concat", inputs, output.shape[1:]), output, Batch(0))]
    inputs = [context.rows(value, axis) for value in values]
    layer = context.add("concat", inputs, (*inputs[0].shape[:-1], output.shape[axis]))
    return [context.from_rows(layer, values[0], axis)]


@rule("mean sum amax max")
def reduce(context: Context, call: Call) -> Results:
    source, output = call.operands[0], call.outputs[0]
    value, given = context.value(source), call.arg(1, "dim")
    if given is None or isinstance(given, Seen) or len(call.operands) > 1:
        raise Unsupported
    listed = [given] if isinstance(given, int) else given
    axes = sorted(context.check_axis(value, axis) for axis in listed)
    count = math.prod(source.shape[axis] for axis in axes)
    if axes == [2, 3] and context.is_image(value):
        image = context.fetch(value, context.layout_of(source))
    else:
        last = value.index.movedim(axes, list(range(-len(axes), 0)))
        image = context.fetch_as(value, last.reshape(-1, 1, count), "nchw")
    shape = (image.shape[0], 1, 1)
    if not call.name.endswith("max"):
        layer = context.add("global_avg_pool", [image], shape)
        layer = context.add("scale", [layer], by=count) if call.name == "sum" else layer
    elif count <= WIDEST_MAXIMUM:
        layer = context.add("max_pool", [image], shape, kernel=list(image.shape[1:]))
    else:
        raise Unsupported(f"of more than {WIDEST_MAXIMUM} values")
    batch = value.batch if context.samples > 1 else None
    if batch and len(output.shape) < len(source.shape):
        batch = batch._replace(axis=batch.axis - sum(axis < batch.axis for axis in axes))
    return [Value(layer, numbers(context.of_one_sample(output.shape, batch)), batch)]


@rule("logits")
def logits(context: Context, call: Call) -> Results:
    """A row of classes for each label that a cross entropy counts."""
    source, counted = call.args
    value = context.value(source)
    context.check_axis(value, 1)
    batch = value.batch if context.samples > 1 else None
    if batch:
        place = batch._replace(axis=max(batch.axis - 1, 0))
        counted = first_sample(counted.long(), place, context.samples, 0)
    rows, kept = value.index.movedim(1, -1).flatten(0, -2), counted.flatten().nonzero()[:, 0]
    first, count = int(kept[0]), len(kept)
    rows = rows[first : first + count] if kept[-1] == first + count - 1 else rows[kept]
    return [Value(value.layer, rows, batch and Batch(0, count), "logits")]

"""The rules for activations, dropout and arithmetic."""

from __future__ import annotations

from typing import Any

from ..graph.context import Context, Results, Value, rule
from ..graph.views import Batch, Unsupported, numbers
from ..trace.calls import Call, Seen

LARGEST_NUMBER = 1e30


def apply(context: Context, value: Value, kind: str, **options: Any) -> Value:
    """Where the value is all of a layer, in whatever order, nothing needs to be moved."""
    if value.index.numel() == numbers(value.layer.shape).numel():
        layer = context.add(kind, [value.layer], **options)
        return Value(layer, value.index, value.batch, value.name)
    layer = context.add(kind, [context.fetch(value)], **options)
    return Value(layer, numbers(tuple(value.index.shape)), value.batch)


@rule("relu tanh sigmoid gelu mish silu relu6 hardsigmoid hardswish elu leaky_relu")
def activate(context: Context, call: Call) -> Results:
    if call.name == "elu" and call.arg(1, "alpha", 1) != 1:
        raise Unsupported("with an alpha")
    options = {"slope": call.arg(1, "negative_slope", 0.01)} if call.name == "leaky_relu" else {}
    options |= {"tanh": True} if call.kwargs.get("approximate") == "tanh" else {}
    return [apply(context, context.value(call.operands[0]), call.name, **options)]


@rule("hardtanh clamp clip")
def clamp(context: Context, call: Call) -> Results:
    suffix = "_val" if call.name == "hardtanh" else ""
    bounds = (call.arg(1, "min" + suffix), call.arg(2, "max" + suffix))
    if bounds not in ((0, 6), (0, None)):
        raise Unsupported
    return [apply(context, context.value(call.operands[0]), "relu6" if bounds[1] else "relu")]


@rule("dropout dropout1d dropout2d dropout3d")
def dropout(context: Context, call: Call) -> Results:
    value, p = context.value(call.operands[0]), call.arg(1, "p", 0.5)
    if p == 0 or not call.arg(2, "training", call.kwargs.get("train", True)):
        return [value]
    if p >= 1:
        raise Unsupported("of everything")
    value = apply(context, value, "dropout", p=p)
    if call.name != "dropout":
        value.layer.notes.append("dropout zeroes single values, not channels")
    return [value]


@rule("stochastic_depth")
def stochastic_depth(context: Context, call: Call) -> Results:
    source, p = call.args
    value = context.value(source)
    if source.shape[0] != context.samples or (context.samples > 1 and value.batch != Batch(0)):
        raise Unsupported("of anything but whole samples")
    return [apply(context, value, "dropout", p=p, whole_samples=True)]


def scale(context: Context, value: Value, by: float = 1, plus: float = 0) -> Value:
    if not (abs(by) <= LARGEST_NUMBER and abs(plus) <= LARGEST_NUMBER):
        raise Unsupported("with an infinite number")
    options = {key: one for key, one in (("by", by), ("plus", plus)) if one != (key == "by")}
    return apply(context, value, "scale", **options) if options else value


def join(context: Context, kind: str, values: list[Value], output: Seen) -> Value:
    """Adds or multiplies aligned values, with PyTorch's broadcasting."""
    batch = values[0].batch
    shape = context.of_one_sample(output.shape, batch)
    whole = [value.viewed(value.index.expand(shape), batch) for value in values]
    image = context.is_image(whole[0])
    # It keeps the layout of an operand that needs no move.
    sample = tuple(context.sample(whole[0].index, batch).shape)
    layouts = (value.layer.layout for value in values if value.layer.shape == sample)
    layout = context.layout_of(output) if output.channels_last else next(layouts, "nchw")
    inputs = []
    for value, expanded in zip(values, whole):
        gate = kind == "mul" and image and layout != "plain"
        gate = gate and value.index.shape == (1, shape[1], 1, 1)
        gate = gate and any(other.index.shape == shape for other in values)
        inputs.append(context.fetch(value if gate else expanded, layout))
    largest = max((one.shape for one in inputs), key=lambda one: numbers(one).numel())
    return context.result(context.add(kind, inputs, largest), output, batch)


def number_of(operand: Any) -> float | None:
    if isinstance(operand, Seen) and operand.constant is not None and not operand.from_input:
        operand = operand.constant.item() if operand.constant.numel() == 1 else None
    return float(operand) if isinstance(operand, (int, float)) else None


@rule("add iadd radd sub isub rsub mul imul rmul multiply div idiv truediv itruediv true_divide")
def arithmetic(context: Context, call: Call) -> Results:
    (output,) = call.outputs
    operands = [call.arg(0, "input"), call.arg(1, "other")]
    if len(call.args) > 2 or call.kwargs.get("rounding_mode"):
        raise Unsupported
    factors = [1.0, call.kwargs.get("alpha", 1) * (-1 if "sub" in call.name else 1)]
    if call.name == "rsub":
        factors.reverse()
    divides, adds = "div" in call.name, "add" in call.name or "sub" in call.name
    # A constant becomes generated data, which can stand for its reciprocal as well.
    if divides and isinstance(operands[1], Seen) and operands[1].flows:
        raise Unsupported("by a computed tensor")
    for own, other in ((0, 1), (1, 0)):
        number = number_of(operands[other])
        if number is None:
            continue
        (value,) = context.aligned([operands[own]], len(output.shape))
        if adds:
            return [scale(context, value, factors[own], factors[other] * number)]
        return [scale(context, value, 1 / number if divides and number else number)]
    if not all(isinstance(operand, Seen) for operand in operands):
        raise Unsupported
    values = context.aligned(operands, len(output.shape))
    values = [scale(context, value, factor) for value, factor in zip(values, factors)]
    return [join(context, "add" if adds else "mul", values, output)]


@rule("neg")
def negate(context: Context, call: Call) -> Results:
    return [scale(context, context.value(call.operands[0]), -1)]


@rule("softmax log_softmax")
def softmax(context: Context, call: Call) -> Results:
    source = call.operands[0]
    value = context.value(source)
    # Without one, the axis that PyTorch has always taken.
    axis = context.check_axis(value, call.arg(1, "dim", int(len(source.shape) not in (0, 1, 3))))
    if axis == 1 and context.is_image(value):
        layer = context.add(call.name, [context.fetch(value, context.layout_of(source))])
        return [context.result(layer, source, value.batch)]
    return [context.from_rows(context.add(call.name, [context.rows(value, axis)]), value, axis)]

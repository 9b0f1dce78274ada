"""The rules for attention and rotary position embeddings."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import torch

from ..graph.context import Context, Misplaced, Results, Value, rule
from ..graph.layers import Layer
from ..graph.views import Unsupported, numbers
from ..idioms.attention import HIDING, Mask
from ..trace.calls import Call
from ..trace.notes import MASK
from .pointwise import join
from .sequences import sequence_of
from .weighted import project


def hidden_by(mask: Mask, queries: int, keys: int) -> torch.Tensor | None:
    """The scores that it hides, if it does no more, and does the same for all samples and heads."""
    if mask.seen.constant is None:
        return None
    values = mask.seen.constant.cpu()
    values = values[tuple(slice(None if stride else 1) for stride in values.stride())]
    hidden = values <= HIDING if values.is_floating_point() else values.bool() == mask.hides
    if values.is_floating_point() and not (hidden | (values == 0)).all():
        return None
    hidden = hidden[None, None].flatten(0, -3)
    return hidden[0].expand(queries, keys) if (hidden == hidden[0]).all() else None


def pattern_of(hidden: torch.Tensor) -> dict[str, Any] | None:
    """The options that hide just those scores."""
    if not hidden.any():
        return {}
    length, window = len(hidden), int((~hidden[-1]).sum())
    shown = torch.ones(length, length, dtype=torch.bool).tril_().triu_(1 - window)
    if window == 0 or not torch.equal(hidden, ~shown):
        return None
    return {"causal": True} | ({"window": window} if window < length else {})


def masking(
    masks: list[Mask], causal: bool, queries: int, keys: int
) -> tuple[dict[str, Any], bool]:
    """The options for those masks, and whether they do all that the masks do."""
    usual = {"causal": True} if causal and queries == keys else {}
    read = [hidden_by(mask, queries, keys) for mask in masks]
    known = [one for one in read if one is not None]
    if not known:
        return usual, not masks and causal == bool(usual)
    if causal:
        known.append(torch.ones(queries, keys, dtype=torch.bool).triu_(1))
    options = pattern_of(functools.reduce(torch.logical_or, known))
    # A mask that is made of an input has its pattern only for the inputs of this pass.
    fixed = all(one is not None and not mask.seen.varies for mask, one in zip(masks, read))
    return (usual, False) if options is None else (options, fixed)


def fetch_side_by_side(context: Context, parts: list[Value]) -> list[Layer]:
    """The queries, keys and values, in as few layers as hold them already."""
    for first in (0, 1):
        layer, joined = parts[first].layer, parts[first:]
        if any(one.layer != layer or len(one.index) != len(joined[0].index) for one in joined):
            continue
        if sum(one.index.numel() for one in joined) > math.prod(layer.shape):
            continue
        index = torch.cat([one.index for one in joined], 1)
        rows = numbers(layer.shape).view(-1, layer.shape[-1])
        if torch.equal(index, rows[:, -index.shape[1] :]):
            apart = [context.fetch(one) for one in parts[:first]]
            return [*apart, context.fetch_as(joined[0], rows[:, -index.shape[1] :], None)]
    return [context.fetch(one) for one in parts]


def attend(
    context: Context, parts: list[Value], masks: list[Mask], causal: bool, **options: Any
) -> Layer:
    """Each of the queries, keys and values is [position, features], without a batch axis."""
    queries, keys = (one.index for one in parts[:2])
    pattern, exact = masking(masks, causal, len(queries), len(keys))
    options = {key: value for key, value in (options | pattern).items() if value}
    inputs = fetch_side_by_side(context, parts)
    layer = context.add("dot_product_attention", inputs, tuple(queries.shape), **options)
    layer.notes += [] if exact else [MASK]
    return layer


def project_parts(context: Context, call: Call) -> list[Value]:
    """The queries, keys and values of an nn.MultiheadAttention, each with its input's axes."""
    width, _, weight, bias = call.args[3:7]
    parts = []
    projected: list[tuple[Value, Value]] = []
    for place, (seen, letter) in enumerate(zip(call.args[:3], "qkv")):
        source = sequence_of(context, seen, 1)
        if call.kwargs.get("use_separate_proj_weight"):
            output = dataclasses.replace(seen, shape=(*seen.shape[:-1], width))
            part = project(context, source, call.kwargs[f"{letter}_proj_weight"], None, output)
            if bias:
                term = context.value(bias)
                index = term.index.chunk(3)[place][(None,) * (len(seen.shape) - 1)]
                part = join(context, "add", [part, term.viewed(index, part.batch)], output)
            parts.append(part)
            continue
        # One matrix makes all three, so in cross attention each input gets more than it needs.
        alike = (whole for one, whole in projected if one.is_same(source))
        output = dataclasses.replace(seen, shape=(*seen.shape[:-1], 3 * width))
        whole = next(alike, None) or project(context, source, weight, bias, output)
        projected.append((source, whole))
        parts.append(whole.viewed(whole.index.chunk(3, -1)[place], whole.batch))
    return parts


@rule("multi_head_attention_forward")
def multi_head_attention(context: Context, call: Call) -> Results:
    output, options = call.outputs[0], call.kwargs
    heads, _, _, extra_key, _, zeros, dropout, out_weight, out_bias = call.args[4:13]
    if extra_key or zeros or options.get("static_k") or options.get("static_v"):
        raise Unsupported("with added keys")
    dropout = dropout if options.get("training", True) else 0
    if dropout >= 1:
        raise Unsupported("with dropout of everything")
    parts = project_parts(context, call)
    rows = [Value(one.layer, context.sample(one.index, one.batch), None) for one in parts]
    masks = [Mask(options["attn_mask"], True)] if options.get("attn_mask") else []
    layer = attend(
        context, rows, masks, bool(options.get("is_causal")), heads=heads, dropout=dropout
    )
    layer.name = f"{call.scope.name}.heads".lstrip(".")
    padding = options.get("key_padding_mask")
    if padding and (padding.varies or padding.constant.any()):
        layer.notes.append(MASK)
    result = context.result(layer, output, parts[0].batch)
    return [project(context, result, out_weight, out_bias, output)]


def by_heads(index: torch.Tensor) -> torch.Tensor:
    """From [..., position, feature] to [position, head, feature]."""
    return index.movedim(-2, 0).flatten(1, -2)


def without_repeats(keys: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Keeps one head of each run of equal ones, which is how grouped queries share theirs."""
    heads = keys.shape[1]
    run = min(int((one[0, :, 0] == one[0, 0, 0]).sum()) for one in (keys, values))
    if run == 1 or heads % run:
        return keys, values
    groups = [one.unflatten(1, (-1, run)) for one in (keys, values)]
    if not all(torch.equal(one, one[:, :, :1].expand_as(one)) for one in groups):
        return keys, values
    return groups[0][:, :, 0], groups[1][:, :, 0]


@rule("scaled_dot_product_attention")
def dot_product_attention(context: Context, call: Call) -> Results:
    parts = [call.arg(place, name) for place, name in enumerate(("query", "key", "value"))]
    if parts[0].shape != call.outputs[0].shape or len(parts[0].shape) < 3:
        raise Unsupported("whose queries and result differ in shape")
    if (dropout := call.arg(4, "dropout_p", 0)) >= 1:
        raise Unsupported("with dropout of everything")
    values = context.aligned(parts, len(parts[0].shape))
    first = values[0]
    context.check_axis(first, -1)
    if context.samples > 1 and first.batch and first.batch.axis == first.index.dim() - 2:
        raise Misplaced("across samples")
    leading = list(first.index.shape[:-2])
    if call.kwargs.get("enable_gqa"):
        leading[-1] = math.lcm(*(one.index.shape[-3] for one in values[1:]))
    indices = without_repeats(*(by_heads(one.index.expand(*leading, -1, -1)) for one in values[1:]))
    queries = by_heads(first.index)
    (_, heads, depth), shared = queries.shape, indices[0].shape[1]
    rows = [one.viewed(index.flatten(1), None) for one, index in zip(values, (queries, *indices))]
    mask, scale = call.arg(3, "attn_mask"), call.arg(6, "scale", depth**-0.5)
    if scale <= 0:
        raise Unsupported("without a positive scale")
    layer = attend(
        context,
        rows,
        [Mask(mask, False)] if mask else call.kwargs.get("masks", []),
        call.arg(5, "is_causal", False),
        heads=heads,
        kv_heads=shared if shared < heads else None,
        dropout=dropout,
        scale=scale if abs(scale * depth**0.5 - 1) > 1e-7 else None,
    )
    moved = tuple(first.index.movedim(-2, 0).shape)
    return [Value(layer, numbers(moved).movedim(0, -2), first.batch)]


@rule("rotary")
def rotary(context: Context, call: Call) -> Results:
    source, axis = call.args
    value = context.value(source)
    context.check_axis(value, -1)
    if context.samples > 1 and value.batch and value.batch.axis == axis:
        raise Misplaced("across samples")
    index = value.index.movedim(axis, 0)
    rows = context.fetch_as(value, index.flatten(1), None)
    layer = context.add("rotary", [rows], depth=source.shape[-1], **call.kwargs)
    return [Value(layer, numbers(tuple(index.shape)).movedim(0, axis), value.batch)]

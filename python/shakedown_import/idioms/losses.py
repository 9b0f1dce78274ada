"""A loss that forward computes itself, and that can be the workload's own."""

from __future__ import annotations

import math

import torch

from ..trace.calls import Call, Seen, Trace
from ..trace.gradients import own_losses
from .groups import (
    CASTS,
    OVER,
    PARTS,
    RESHAPES_ALL,
    SUMS,
    TIMES,
    Replacement,
    ancestors,
    before,
    factors_of,
    is_binary,
    maker,
    number_of,
)

# What may be done to labels, since the workload generates its own.
OF_LABELS = (*CASTS, *RESHAPES_ALL, *PARTS, "long", "pad", "clamp", "transpose", "t", "T", "roll")
PLAIN = {"weight": None, "size_average": None, "reduce": None, "reduction": "mean"}
PLAIN_LABELS = PLAIN | {"label_smoothing": 0}


def terms_of(seen: Seen, weight: float = 1) -> list[tuple[Call | None, float]]:
    """A sum of losses, each with its weight."""
    call = before(seen).call
    if call and call.name in SUMS and is_binary(call) and len(call.operands) == 2:
        return [term for one in call.operands for term in terms_of(one, weight)]
    if call and call.name in (*TIMES, *OVER):
        for source, factor in factors_of(call)[: 2 if call.name in TIMES else 1]:
            if number := number_of(factor):
                return terms_of(source, weight * (number if call.name in TIMES else 1 / number))
    return [(call, weight)]


def predictions_of(call: Call | None) -> Seen | None:
    """What a plain mean loss compares with labels that are an input."""
    if call is None or call.name not in ("cross_entropy", "nll_loss", "mse_loss"):
        return None
    if len(call.args) != 2 or any(call.kwargs.get(k, v) != v for k, v in PLAIN_LABELS.items()):
        return None
    source: Seen = call.args[0]
    labels = call.args[1]
    if not labels.from_input or any(
        one.name not in OF_LABELS and any(seen.varies for seen in one.outputs)
        for one in ancestors([labels])
    ):
        return None
    if call.name == "mse_loss":
        return source if source.shape == labels.shape and not labels.requires_grad else None
    if labels.flows or len(source.shape) < 2 or source.shape[1] < 2:
        return None
    if call.name == "cross_entropy":
        return source
    softmax = maker(source, "log_softmax")
    along_classes = softmax and softmax.arg(1, "dim") in (1, 1 - len(source.shape))
    return softmax.operands[0] if softmax and along_classes else None


def counted(call: Call) -> torch.Tensor:
    """Which of the labels of a cross entropy are not ignored, as the last of shifted ones is."""
    labels = call.args[1]
    ignored = call.kwargs.get("ignore_index", -100)
    # The labels of the trace are all 1. If that is the one to ignore, it is so only by chance.
    return (labels.constant.cpu() != ignored) | (ignored == 1)


def adopt_loss(trace: Trace) -> str:
    """Makes what the model's loss reads its output. Returns the kind of the workload's loss."""
    scalars = [seen for seen in trace.outputs if seen.flows and not seen.shape]
    if len(scalars) != 1 or (end := scalars[0].call) is None:
        return "mse"
    terms = terms_of(scalars[0])
    losses = [call for call, _ in terms if call]
    sources = [seen for seen in map(predictions_of, losses) if seen]
    if len(sources) < len(terms) or any(not math.isclose(w * len(terms), 1) for _, w in terms):
        return "mse"
    made = {seen for call in ancestors(sources) for seen in call.outputs}
    others = (one for one in trace.outputs if one.flows and one.shape)
    if not own_losses(trace.result) and not all(before(one) in made for one in others):
        return "mse"  # The training loop may use those too.

    replacement = Replacement(end)
    kind = "mse" if losses[0].name == "mse_loss" else "cross_entropy"
    if len(losses) > 1:
        alike = len({seen.shape for seen in sources}) == 1 and len(sources[0].shape) == 2
        if not alike or not all(one.name != "mse_loss" and counted(one).all() for one in losses):
            return "mse"
        rows, classes = sources[0].shape
        both = replacement.add("cat", (rows, len(sources) * classes), sources, -1)
        output = replacement.move(torch.reshape, both, (-1, classes))
    elif kind == "mse":
        output = replacement.add("clone", sources[0].shape, sources[0])
    else:
        kept = counted(losses[0])
        if not kept.any():
            return "mse"
        output = replacement.add("logits", (int(kept.sum()), sources[0].shape[1]), sources[0], kept)
    output.channels_last = False
    calls = replacement.finish(ancestors(scalars, sources))
    calls[-1].outputs = trace.outputs = [output]
    trace.calls += calls
    return kind

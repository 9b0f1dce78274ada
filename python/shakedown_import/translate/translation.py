"""From the calls of a trace to layers."""

from __future__ import annotations

import itertools
import math

from .. import Refusal
from ..graph.context import RULES, Context, Misplaced, Samples
from ..graph.layers import Layers, parameter_of
from ..graph.views import Unsupported
from ..rules import (  # noqa: F401 (they fill RULES)
    attention,
    experts,
    moving,
    norms,
    pointwise,
    sequences,
    weighted,
)
from ..rules.opaque import stand_in
from ..trace.calls import Call, Scope, Seen, Trace

# What cuDNN runs is worth keeping, even in a module that has something opaque too.
KEPT = ("conv2d", "batch_norm", "lstm", "dot_product_attention")


def needed_calls(calls: list[Call], results: list[Seen]) -> tuple[list[Call], set[Seen]]:
    """Those that the results are computed by, and the tensors on the way."""
    found, needed = [], {seen for seen in results if seen.flows}
    for call in reversed(calls):
        if needed.intersection(call.outputs):
            found.append(call)
            needed.update(seen for seen in call.operands if seen.flows)
    return found[::-1], needed


def use_plain_weights(trace: Trace) -> list[str]:
    """For weight norm and its like, since the layer matters more. Returns the weights' names."""
    names = []
    for call in trace.calls:
        weight = call.arg(1, "") if call.name in ("conv1d", "conv2d", "linear") else None
        if not weight or weight.from_input or parameter_of(weight, weighted.TRANSPOSES):
            continue
        sources = needed_calls(trace.calls, [weight])[1]
        alike = [one for one in sources if one.name and one.shape == weight.shape]
        if len(alike) == 1:
            call.args = (call.args[0], alike[0], *call.args[2:])
            names.append(alike[0].name)
    return names


class Translation:
    def __init__(self, trace: Trace, samples: Samples, opaque: dict[Scope, str]) -> None:
        """The modules of the `opaque` scopes become one layer each, for those reasons."""
        self.trace = trace
        self.samples = samples
        self.calls, self.needed = needed_calls(trace.calls, trace.outputs)
        images = ("conv2d", "batch_norm")
        last = any(call.name in images and call.outputs[0].channels_last for call in self.calls)
        self.layers = Layers(trace.model, "nhwc" if last else "nchw")
        self.context = Context(self.layers, samples)
        self.misplaced = 0
        self.failed: dict[Scope, str] = {}
        kept: set[Scope] = set()
        self.last_reader: dict[Seen, Call | None] = {
            seen: call for call in self.calls for seen in call.operands
        }
        self.last_reader.update(dict.fromkeys(trace.outputs))
        for scope, group in itertools.groupby(self.calls, lambda call: call.scope):
            calls, first = list(group), len(self.layers.all)
            if scope in opaque:
                self.replace_module(scope, calls, opaque[scope])
            else:
                for call in calls:
                    self.translate(call)
            if any(layer.kind in KEPT for layer in self.layers.all[first:]):
                kept.add(scope)
            self.forget_operands(calls)
        self.failed = {scope: why for scope, why in self.failed.items() if scope not in kept}
        self.context.call = None
        self.join_outputs()

    def translate(self, call: Call) -> None:
        context = self.context
        context.call, first = call, len(self.layers.all)
        wanted = [seen for seen in call.outputs if seen in self.needed]
        name = context.name_for(call.name.replace(" ", "_"))
        try:
            if call.name not in RULES:
                raise Unsupported
            for seen, value in zip(call.outputs, RULES[call.name](context, call)):
                if value:
                    context.keep(seen, value)
        except Exception as error:
            # PyTorch takes more forms of each call than a rule can know. Those are opaque too.
            why = str(error) if isinstance(error, Unsupported) else f"in a rare form ({error!r})"
            del self.layers.all[first:]
            self.misplaced += isinstance(error, Misplaced)
            stand_in(context, call.operands, wanted, name, f"{call.name} {why}".strip())
            if call.scope.is_leaf:
                self.failed.setdefault(call.scope, why)
        if missing := [seen for seen in wanted if seen not in context.values]:
            stand_in(context, call.outputs[:1], missing, name, f"a further result of {call.name}")

    def forget_operands(self, calls: list[Call]) -> None:
        """The numbers of all tensors of a large model would fill the memory."""
        for call in calls:
            for seen in call.operands:
                if seen.call and self.last_reader[seen] is call:
                    self.context.values.pop(seen, None)

    def replace_module(self, scope: Scope, calls: list[Call], why: str) -> None:
        self.context.call = calls[0]
        made = [seen for call in calls for seen in call.outputs]
        read = {seen for seen in made if self.last_reader.get(seen, calls[0]) not in calls}
        operands = [seen for call in calls for seen in call.operands if seen not in made]
        outputs = [seen for seen in made if seen.flows and seen in read]
        what = f"{type(scope.module).__name__} {why}".strip()
        stand_in(self.context, operands, outputs, scope.name, what)

    def join_outputs(self) -> None:
        """The loss is of one tensor, and every layer must lead to it."""
        context = self.context
        ends = [context.fetch(context.value(seen)) for seen in self.trace.outputs if seen.flows]
        read = {source for layer in self.layers.all for source in layer.inputs}
        ends = list(dict.fromkeys(ends + [one for one in self.layers.all if one not in read]))
        if len(ends) == 1:
            return
        for place, end in enumerate(ends):
            if len(end.shape) > 1:
                ends[place] = context.add("flatten", [end], (math.prod(end.shape),))
        context.add("concat", ends, (sum(end.shape[0] for end in ends),)).name = "outputs"


def candidates(trace: Trace) -> list[Samples]:
    """The first input's first two axes; all of it; and the images that a convolution reads."""
    found = [
        Samples(size, axis) for axis, size in enumerate(next(iter(trace.inputs.values())).shape[:2])
    ]
    images = [call.outputs[0].shape[0] for call in trace.calls if call.name == "conv2d"]
    return list(dict.fromkeys([*found, Samples(1, None), *(Samples(n, 0) for n in images[:1])]))


def translate(trace: Trace) -> Translation:
    """The samples are on the first axis, unless the layers for images or sequences know better."""
    if not any(seen.flows and seen.call for seen in trace.outputs):
        raise Refusal("the forward pass computes no floating-point tensor to train")
    tries: list[Translation] = []
    for samples in candidates(trace):
        if not tries or tries[-1].misplaced > 0:
            tries.append(Translation(trace, samples, {}))
    best = min(tries, key=lambda one: one.misplaced)
    return Translation(trace, best.samples, best.failed) if best.failed else best

"""Mixtures of experts whose weights are stacked, with one matrix for each expert.

They sort their tokens, or loop over the experts, in too many ways to list. So the calls that follow
a `topk` are run again on random data, until one of them gives what a known mixture gives.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from ..trace.calls import Call, Seen, Shape, replaced
from .groups import CASTS, LINEAR, PARTS, RESHAPES_ALL, Graph, Replacement, ancestors, before, maker
from .replay import Replay, Unfit, agree, noise

SAME = (*CASTS, *RESHAPES_ALL)  # These keep the elements in their order.
OF_A_STACK = (*CASTS, *PARTS, "transpose", "permute", "t", "T", "mT", "index_select")
REPEATS = ("repeat_interleave", "repeat", "expand")
ACTIVATIONS = ("relu", "gelu", "silu")
# Nothing here is the identity on small numbers only, as a clamp is.
ALLOWED = (
    *(*SAME, *OF_A_STACK, *LINEAR, *ACTIVATIONS, "sigmoid", "softmax", "topk", "sum"),
    *("linear", "matmul", "mm", "bmm", "einsum", "grouped_mm", "grouped_mm_fallback"),
    *(*REPEATS, "cat", "stack", "masked_fill", "where", "gather"),
    *("setitem", "scatter", "scatter_add", "index_add", "index_put", "index_copy"),
)
LARGEST_MATRIX = 1 << 13  # Larger experts are tried with fewer features.


class Form(NamedTuple):
    """An expert multiplies by each of `ups`, activates, and multiplies by `down`."""

    ups: tuple[Seen, ...]
    activation: str
    down: Seen
    transposed: bool  # A matrix is [in, out].
    normalize: bool


class Mixture:
    """The calls that follow from one `topk`, and what they read."""

    def __init__(self, graph: Graph, choice: Call) -> None:
        self.choice = choice
        scores = before(choice.operands[0], SAME)
        softmax = maker(scores, "softmax")
        self.logits = before(softmax.operands[0], SAME) if softmax else scores
        self.experts, self.top = choice.operands[0].shape[-1], choice.outputs[0].shape[-1]
        self.tokens = math.prod(choice.operands[0].shape[:-1])
        self.data: Seen | None = None
        self.stacks: list[Seen] = []
        self.calls: list[Call] = []
        known = {self.logits}
        for call in graph.trace.calls[graph.places.get(self.logits.call, 0) :]:  # type: ignore[arg-type]
            if known.intersection(call.operands) and self.admit(call, known):
                known.update(call.outputs)
                self.calls.append(call)

    def admit(self, call: Call, known: set[Seen]) -> bool:
        """Whether it reads nothing else but the tokens, stacked weights and constants."""
        if call.name not in ALLOWED and any(seen.flows for seen in call.operands):
            return False
        for seen in (one for one in call.operands if one not in known):
            stack = before(seen, OF_A_STACK)
            if not seen.flows:
                if seen.varies:
                    return False
            elif stack.name and len(stack.shape) == 3 and stack.shape[0] == self.experts:
                self.stacks += [stack] * (stack not in self.stacks)
            elif not self.is_data(seen):
                return False
        return True

    def is_data(self, seen: Seen) -> bool:
        """The first tensor with a row for each token is taken for the tokens."""
        while seen is not self.data:
            call = seen.call
            source = call.operands[0] if call and call.name in (*SAME, *REPEATS) else None
            if self.data is None and self.has_rows(seen) and not (source and self.has_rows(source)):
                self.data = seen
            elif source:
                seen = source
            else:
                return False
        return True

    def has_rows(self, seen: Seen) -> bool:
        return len(seen.shape) > 1 and math.prod(seen.shape[:-1]) == self.tokens and not seen.name

    def forms(self) -> Iterator[Form]:
        *ups, down = self.stacks
        activations = ("gated_silu", *ACTIVATIONS) if len(ups) == 1 else ("gated_silu",)
        for activation, transposed, order, normalize in itertools.product(
            activations, (False, True), itertools.permutations(ups), (True, False)
        ):
            yield Form(order, activation, down, transposed, normalize)


class Trial(Replay):
    """A mixture on random data that makes those choices, with every size of features divided."""

    def __init__(self, mixture: Mixture, chosen: torch.Tensor) -> None:
        super().__init__({})
        assert mixture.data
        self.mixture, self.chosen, self.data = mixture, chosen, mixture.data
        self.sizes = {size for stack in mixture.stacks for size in stack.shape[1:]}
        common = functools.reduce(math.gcd, self.sizes)
        self.divisor = 1
        if math.prod(mixture.stacks[-1].shape[1:]) > LARGEST_MATRIX and common > 1:
            self.divisor = common // next(n for n in range(2, common + 1) if common % n == 0)
        logits = noise((mixture.tokens, mixture.experts)).sigmoid()
        above = (1 + noise(tuple(chosen.shape), 1).abs()).sort(descending=True).values
        self.logits = logits.scatter(1, chosen, above)
        self.values[mixture.logits] = self.logits.view(mixture.logits.shape)
        self.values[self.data] = noise(self.shape_of(self.data), 2)
        for seed, stack in enumerate(mixture.stacks, 3):
            count, *sizes = stack.shape
            weights = noise((count, *(size // self.divisor for size in sizes)), seed)
            self.values[stack] = weights / weights.shape[-1] ** 0.5

    def shape_of(self, seen: Seen) -> Shape:
        if len(seen.shape) < 2 or seen.shape[-1] not in self.sizes:
            return seen.shape
        return (*seen.shape[:-1], seen.shape[-1] // self.divisor)

    def run(self, call: Call) -> Any:
        output = call.outputs[0]
        if call is self.mixture.choice:
            chosen = self.chosen.view(output.shape)
            return self[call.operands[0]].gather(-1, chosen), chosen
        if call.name.startswith("grouped_mm") and len(call.operands) == 3:
            rows, weights, ends = (self[one] for one in call.operands)
            groups = rows.tensor_split(ends[:-1].tolist())
            return torch.cat([group @ weight for group, weight in zip(groups, weights)])
        if call.name == "expand":
            return self[call.operands[0]].expand(self.shape_of(output))
        if not call.operands or call.name in CASTS:
            return super().run(call)
        source = call.operands[0]
        shrunk = [n != m for n, m in zip(source.shape, self[source].shape)]
        if any(shrunk) and call.name in RESHAPES_ALL:
            whole = self[source].numel() * self.divisor == math.prod(source.shape)
            if whole and output.shape[-1] == source.shape[-1]:
                return self[source].reshape(*output.shape[:-1], -1)
        if any(shrunk) and call.name.startswith("split") and output.shape[-1] != source.shape[-1]:
            return self[source].split([one.shape[-1] // self.divisor for one in call.outputs], -1)
        if any(shrunk) and call.name == "getitem" and output.shape[-1] != source.shape[-1]:
            return self.run_with(call, replaced(call.args, slice, self.shrink))
        return super().run(call)

    def shrink(self, part: slice) -> slice:
        start, stop = (one and one // self.divisor for one in (part.start, part.stop))
        return slice(start, stop, part.step)

    def expected(self, form: Form) -> torch.Tensor:
        def project(rows: torch.Tensor, stack: Seen, expert: int) -> torch.Tensor:
            weight = self[stack][expert]
            return rows @ (weight if form.transposed else weight.T)

        data = self[self.data].flatten(0, -2)
        shares = self.logits.softmax(1).gather(1, self.chosen)
        shares = shares / shares.sum(1, keepdim=True) if form.normalize else shares
        result = torch.zeros_like(data)
        for expert in self.chosen.unique().tolist():
            tokens, ranks = torch.where(self.chosen == expert)
            hidden = torch.cat([project(data[tokens], up, expert) for up in form.ups], 1)
            if form.activation == "gated_silu":
                gate, other = hidden.chunk(2, 1)
                hidden = functional.silu(gate) * other
            else:
                hidden = getattr(functional, form.activation)(hidden)
            result[tokens] += project(hidden, form.down, expert) * shares[tokens, ranks, None]
        return result

    def gives(self, result: Seen, expected: torch.Tensor) -> bool:
        with contextlib.suppress(Unfit):
            return agree(self[result].flatten(0, -2), expected)
        return False


def recognise(graph: Graph, mixture: Mixture) -> tuple[Seen, Form] | None:
    data, ids = mixture.data, mixture.choice.outputs[1]
    if data is None or len(mixture.stacks) not in (2, 3) or ids.constant is None:
        return None
    outputs = (one for call in mixture.calls for one in call.outputs if one.flows)
    results = [one for one in outputs if mixture.has_rows(one) and one.shape[-1] == data.shape[-1]]
    chosen = ids.constant.cpu().reshape(mixture.tokens, mixture.top)
    trials = [Trial(mixture, chosen)]
    # An expert may drop the tokens that it has no room for. Where the choice reaches Python, the
    # calls fit no other, and it is the forced passes that crowd the experts.
    if ids.origin not in graph.trace.forks:
        trials.append(Trial(mixture, torch.arange(mixture.top).expand_as(chosen).contiguous()))
    for form in mixture.forms():
        try:
            expected = [trial.expected(form) for trial in trials]
        except (RuntimeError, ValueError):  # The weights do not have that form's shapes.
            continue
        pairs = list(zip(trials, expected))
        # The last, since a loop's sum is complete early if the remaining experts got no token.
        if right := [one for one in results if all(trial.gives(one, y) for trial, y in pairs)]:
            return right[-1], form
    return None


def is_a_choice(call: Call) -> bool:
    """Of the largest few of each row."""
    if call.name != "topk" or len(call.outputs) != 2 or not call.operands[0].flows:
        return False
    last = len(call.operands[0].shape) - 1
    return last > 0 and call.arg(2, "dim", -1) in (-1, last) and call.arg(3, "largest", True)


def find_mixtures(graph: Graph) -> dict[Call, list[Call]]:
    """For the last call of each, those that take its place."""
    found = {}
    for choice in filter(is_a_choice, graph.trace.calls):
        mixture = Mixture(graph, choice)
        if not (recognised := recognise(graph, mixture)):
            continue
        (result, form), data = recognised, mixture.data
        assert result.call and data
        replacement = Replacement(result.call)
        rows = replacement.move(torch.reshape, data, (mixture.tokens, -1))
        logits = replacement.move(torch.reshape, mixture.logits, (mixture.tokens, -1))
        mixed = replacement.add("experts", rows.shape, rows, logits, mixture.top, *form)
        replacement.move(torch.reshape, mixed, result.shape)
        earlier = mixture.calls[: mixture.calls.index(result.call)]
        counting = [call for call in earlier if not any(seen.flows for seen in call.operands)]
        parts = ancestors([result], [data, mixture.logits]) + counting
        found[result.call] = replacement.finish(parts)
    return found

"""Rewrites a trace, so that each idiom in it is a call which a rule knows."""

from __future__ import annotations

from ..trace.calls import Call, Trace
from .activations import activation, gated_silu, stochastic_depth
from .attention import attention
from .experts import find_mixtures
from .groups import Graph
from .norms import norm
from .padding import last_token
from .rotary import rotary

# Each is asked about the last call of a group. It gives those that take its place, or none.
IDIOMS = (attention, activation, gated_silu, norm, rotary, stochastic_depth, last_token)


def join_idioms(trace: Trace) -> None:
    """From the end, so that an idiom is found before any smaller one within it.

    The other calls of a group stay, and become layers only if something else reads them.
    """
    graph = Graph(trace)
    mixtures = find_mixtures(graph)
    needed = {seen for seen in trace.outputs if seen.flows}
    backwards: list[Call] = []
    for call in reversed(trace.calls):
        calls = [call]
        if needed.intersection(call.outputs):
            found = (idiom(graph, call) for idiom in IDIOMS)
            calls = mixtures.get(call) or next(filter(None, found), calls)
            needed.update(seen for one in calls for seen in one.operands if seen.flows)
        backwards += calls[::-1]
    trace.calls = backwards[::-1]
    for call in trace.calls:
        for seen in call.outputs:
            seen.call = call

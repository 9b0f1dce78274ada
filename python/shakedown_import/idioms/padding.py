"""The search for the last token of each sequence, which is known where there is no padding."""

from __future__ import annotations

import contextlib
import dataclasses

import torch

from ..trace.calls import Call, Seen, replaced
from .groups import Graph, ancestors
from .replay import Replay, Unfit


def last_token(graph: Graph, end: Call) -> list[Call]:
    varying = [seen for seen in end.operands[1:] if seen.varies]
    if end.name != "getitem" or len(varying) != 1 or len(varying[0].shape) != 1:
        return []
    (positions,), source = varying, end.operands[0]
    calls = ancestors([positions])
    read = {seen for call in calls for seen in call.operands if seen.varies and not seen.call}
    tests = [call for call in calls if call.name in ("eq", "ne") and type(call.args[-1]) is int]
    if len(read) != 1 or len(tests) != 1 or tests[0].args[0] not in read:
        return []
    ids, padding = tests[0].args
    if ids.flows or ids.shape != source.shape[:2] or positions.shape != ids.shape[:1]:
        return []
    # If nothing else reads the values of the ids, any that are not the padding show the result.
    if any(ids in call.operands for call in calls if call is not tests[0]):
        return []
    with contextlib.suppress(Unfit):
        last = Replay({ids: torch.full(ids.shape, padding + 1)})[positions]
        if (last % ids.shape[1] == ids.shape[1] - 1).all():
            known = Seen(positions.shape, False, False, constant=last, dtype=last.dtype)
            args = replaced(end.args, Seen, lambda seen: known if seen is positions else seen)
            graph.trace.assumes_no_padding = True
            return [dataclasses.replace(end, args=args, parts=calls)]
    return []

"""An attention mask of ones says that there is no padding, and is then no data but a constant."""

from __future__ import annotations

from ..trace.calls import Trace
from ..trace.steering import DRAWS

MASK_NAME = "attention_mask"


def settle_attention_masks(trace: Trace) -> None:
    """What is computed from such masks alone no longer varies."""
    masks = {seen for name, seen in trace.inputs.items() if name.endswith(MASK_NAME)}
    others = [seen for seen in trace.inputs.values() if seen not in masks]
    batches = {seen.shape[:-1] if seen.flows else seen.shape for seen in others}
    settled = {seen for seen in masks if not seen.flows and seen.shape in batches}
    for seen in settled:
        seen.varies = seen.from_input = False
    trace.assumes_no_padding = bool(settled)
    for call in trace.calls if settled else ():
        operands = call.operands
        if settled.intersection(operands) and call.name not in DRAWS:
            for seen in call.outputs:
                seen.varies = any(one.varies for one in operands)
                seen.from_input = any(one.from_input for one in operands)
            settled.update(seen for seen in call.outputs if not seen.varies)

"""Lists what the model does and no layer of the workload stands for."""

from __future__ import annotations

from torch import nn

from ..graph.context import RULES
from ..model.distributed import Wrapped
from ..model.interception import COMPILED
from ..model.placeholders import PRODUCTS
from ..rules import moving
from ..trace.calls import Call, Seen, Trace, with_parts
from ..trace.gradients import stops_gradient
from ..trace.notes import MASK, Notes, Omission, collective
from ..trace.steering import DRAWS
from ..trace.tracing import BACKWARD_HOOK, WRITE_INTO_A_VIEW

PLAIN = ("long", "int", "bool", "zeros", "ones", "empty", "full", "arange")  # Casts and constants.
PACKING = ("pack_padded_sequence", "pad_packed_sequence")


def computes(call: Call, read: set[Seen]) -> bool:
    """Whether it runs a kernel, as a view, a constant or the toss of a coin does not."""
    if read.intersection(call.outputs):
        if call.name in (*DRAWS, *PRODUCTS) or "dropout" in call.name:
            return True
    elif all(seen.origin and not seen.shape and not seen.from_input for seen in call.outputs):
        return False
    varies = any(seen.flows or seen.varies for seen in call.operands)
    moves = RULES.get(call.name) in (moving.copy, moving.view)
    return varies and not moves and call.name not in (*PLAIN, WRITE_INTO_A_VIEW)


def find_read(trace: Trace, translated: list[Call]) -> set[Seen]:
    """What the layers read, and all that this is made of."""
    read = {seen for call in translated for seen in call.operands}
    for call in reversed(trace.calls):
        if read.intersection(call.outputs):
            read.update(call.operands)
    return read


def note_dropped_calls(trace: Trace, translated: list[Call], read: set[Seen], notes: Notes) -> None:
    parts = {part for call in translated for part in call.parts}
    told = {*translated, *(call for _, call in trace.updates)}
    packs = [call.place for call in trace.calls if call.name in PACKING]
    if packs:
        notes.add("packed sequences all have the full length", *packs)
    for call in trace.calls:
        # Packing sorts the lengths, and picks the sequences in that order.
        if call in parts or call.place in packs or (packs and call.name == "index_select"):
            continue
        where = f"{call.name} at {call.place}"
        if call not in told and computes(call, read):
            notes.add(Omission("calls that no layer stands for are left out"), where)
        elif RULES.get(call.name) is moving.view and any(s.varies for s in call.operands[1:]):
            notes.add(Omission("a choice of elements by the data is left out"), where)


def note_inputs(trace: Trace, read: set[Seen], notes: Notes) -> None:
    if any(seen.shape and not seen.requires_grad for seen in read.intersection(trace.untraced)):
        notes.add(Omission("what made a tensor outside PyTorch's Python calls is left out"))
    for name, seen in trace.inputs.items():
        if not seen.varies:  # An attention mask that hides nothing.
            continue
        if ("mask" in name or "pad" in name) and not (seen.flows and seen in read):
            notes.add(MASK, name)
        elif seen not in read:
            notes.add("no layer reads an input", name)


def note_updates(trace: Trace, notes: Notes) -> None:
    for seen, call in trace.updates:
        if call.name != "batch_norm" and not seen.name.endswith("num_batches_tracked"):
            text = "an update of a buffer or a parameter in forward is left out"
            counts = seen.shape in ((), (1,)) and not any(one.varies for one in call.operands)
            notes.add("a counter is not kept" if counts else Omission(text), seen.name)


def note_modules(model: nn.Module, notes: Notes) -> None:
    for name, module in model.named_modules():
        if module._backward_hooks or getattr(module, "_backward_pre_hooks", None):
            notes.add(BACKWARD_HOOK, name)
        if isinstance(module, nn.DataParallel):
            notes.add(Omission("a DataParallel inside the model is left out"), name)
        if isinstance(module, Wrapped):
            notes.add("a DDP inside the model is taken to be around all of it", name)
        if getattr(module, "was_compiled", False):
            notes.add(COMPILED, name)
    if nn.modules.module._global_backward_hooks:
        notes.add(BACKWARD_HOOK, "every module")
    for name, parameter in model.named_parameters():
        if parameter._backward_hooks or getattr(parameter, "_post_accumulate_grad_hooks", None):
            notes.add(BACKWARD_HOOK, name)
        if not parameter.requires_grad:
            notes.add("frozen parameters are trained", name.rpartition(".")[0] or name)


def note_omissions(trace: Trace, translated: list[Call], bugs: set[Call], notes: Notes) -> None:
    """The calls in `bugs` are told of as hazards."""
    translated = with_parts(translated)
    for call in translated:
        stops = not call.within and stops_gradient(call) and call not in bugs
        if stops and any(seen.requires_grad for seen in call.operands):
            notes.add("a gradient flows where PyTorch stops it", call.place)
    for name, place in trace.collectives:
        notes.add(collective(name), place)
    read = find_read(trace, translated)
    note_inputs(trace, read, notes)
    note_updates(trace, notes)
    note_dropped_calls(trace, translated, read, notes)
    note_modules(trace.model, notes)

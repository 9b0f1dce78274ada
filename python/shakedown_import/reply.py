"""Puts together all that an import finds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from . import Refusal
from .hazards.branches import Explorer
from .hazards.ddp import FIND_UNUSED, UNFINISHED, Hazards
from .model.loading import load_model
from .model.subject import Subject
from .trace.calls import leaves
from .trace.gradients import backward_from, kept_losses, own_losses
from .translate.workload import write_workload

MOST_OUTPUTS = 16
NO_PADDING = (
    "This is the model for batches without padding. With padding its attention reads a mask, "
    "which the workload does not test."
)
PRETRAINED = (
    "from_pretrained() leaves a model in eval mode. The workload is the model after model.train()."
)


def describe_optional_losses(subject: Subject, hazards: Hazards) -> Iterator[str]:
    """What is a hazard or not by the user's loss, which an import does not see."""
    trace = subject.first
    outputs = own_losses(trace.result) or list(leaves(trace.result, torch.Tensor))
    ends = {f"output {place + 1}": one for place, one in enumerate(outputs) if one.requires_grad}
    ends |= {n: one for n, one in kept_losses(subject.model).items() if one not in set(outputs)}
    if not 1 < len(ends) <= MOST_OUTPUTS:
        return
    reached = {name: set(backward_from([one], trace).counts) for name, one in ends.items()}
    for name, own in reached.items():
        own = own.difference(*(others for key, others in reached.items() if key != name))
        if waited := [one for one in own if one in subject.watched and subject.watched[one].waits]:
            yield (
                f"Only {name} gives a gradient to {hazards.name(waited)}. If your loss does not "
                f'use it, DDP will raise "{UNFINISHED}"; then freeze them, or {FIND_UNUSED}.'
            )


def make_reply(request: dict[str, Any]) -> dict[str, Any]:
    subject = load_model(request)
    if not any(one.numel() for one in subject.model.parameters()):
        raise Refusal("the model has no parameters, so nothing can be trained")
    exploration = Explorer(subject).explore()
    exploration.add_notes(subject.first.notes)
    hazards = Hazards(subject, exploration)
    found = hazards.find()
    workload = write_workload(subject, hazards.causes, request)
    ddp = workload["train"]["replication"] == "ddp"
    workload["hazards"] = [one.text for one in found if ddp or not one.only_under_ddp]
    remarks = list(describe_optional_losses(subject, hazards))
    if subject.first.assumes_no_padding:
        remarks.append(NO_PADDING)
    if subject.was_pretrained:
        remarks.append(PRETRAINED)
    if ddp and request["data_parallel"]:
        remarks.append("The model is wrapped in DDP, so --data-parallel gave only the replicas.")
    return {
        "workload": workload,
        "hazards_under_ddp": [one.text for one in found if one.text not in workload["hazards"]],
        "remarks": remarks,
    }

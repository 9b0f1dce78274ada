"""Writes a traced model as the fields of a workload."""

from __future__ import annotations

import re
from typing import Any

import torch

from .. import Refusal
from ..graph.layers import Layer, Layers, fitted, parameter_of
from ..idioms.joining import join_idioms
from ..idioms.losses import adopt_loss
from ..model.distributed import Wrapped
from ..model.subject import Subject
from ..trace.calls import Call, with_parts
from ..trace.devices import NARROW
from ..trace.notes import Notes, Omission
from .declarations import (
    add_unused,
    give_names,
    in_declared_order,
    packed_buffers,
    parameter_order,
)
from .omissions import note_omissions
from .translation import Translation, translate, use_plain_weights

PRECISIONS = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float64: "fp64"}
WIDEST = (torch.float64, torch.complex64, torch.complex128)
CASTS = {"half": torch.float16, "bfloat16": torch.bfloat16, "float": torch.float32}
AUTOCAST = ("conv1d", "conv2d", "linear", "lstm", "multi_head_attention_forward")


def choose_precision(translation: Translation, subject: Subject, asked: str, notes: Notes) -> str:
    types = {subject.types[name] for name in translation.layers.order if name in subject.types}
    if types - {torch.float32} and types != {torch.float64}:
        notes.add("weights are kept and packed in 32 bits, as under autocast")
    calls = [one for one in with_parts(translation.calls) if any(s.flows for s in one.outputs)]
    products = [call for call in calls if call.name in AUTOCAST]
    casts = [call.autocast for call in products] + sorted(types, key=str)
    narrow = next((one for one in casts if one in NARROW), None)
    tf32 = torch.backends.cuda.matmul.allow_tf32
    precision = asked or PRECISIONS.get(narrow) or ("tf32" if tf32 else "fp32")
    precision = "fp64" if types == {torch.float64} else precision
    for call in calls:
        where = call.scope.name or call.place
        if precision != "fp64" and any(seen.dtype in WIDEST for seen in call.outputs):
            notes.add(Omission(f"what is in 64 bits or complex is in {precision} too"), where)
        elif precision in ("fp16", "bf16") and call.name in AUTOCAST:
            weights = (subject.types.get(parameter_of(seen)) for seen in call.operands)
            own = call.autocast or next(filter(None, weights), narrow)
            if PRECISIONS.get(own) != precision:
                notes.add(Omission(f"what is outside autocast is in {precision} too"), where)
        elif precision not in ("fp16", "bf16") and casts_down(call, precision):
            notes.add("a cast to fewer bits is left out", where)
    return precision


def casts_down(call: Call, precision: str) -> bool:
    lower = (*NARROW, torch.float32) if precision == "fp64" else NARROW
    given = (CASTS.get(call.name), *call.args, *call.kwargs.values())
    return any(isinstance(one, torch.dtype) and one in lower for one in given)


def usual_names(layer: Layer) -> list[str]:
    """What a workload calls the layer's own tensors unless it is told."""
    if layer.kind == "parameter":
        return [layer.name][: len(layer.own_parameters)]
    ends = ["weight", "bias", "running_mean", "running_var"]
    if layer.kind == "lstm":
        directions = ("", "_reverse")[: 1 + layer.options.get("bidirectional", False)]
        ends = [
            f"{part}_l{depth}{direction}"
            for depth in range(layer.options.get("layers", 1))
            for direction in directions
            for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        ]
    first = len(layer.parameters) - len(layer.own_parameters)
    count = len(layer.own_parameters + layer.own_buffers)
    return [f"{layer.name}.{end}" for end in ends[first : first + count]]


def write_layer(layer: Layer, before: Layer, layers: Layers) -> dict[str, Any]:
    options = dict(layer.options)
    fields: dict[str, Any] = {"name": layer.name, layer.kind: options}
    if layer.inputs and layer.inputs != [before]:
        fields["from"] = [source.name for source in layer.inputs]
    chooses = not layer.inputs or layer.kind in ("reshape", "permute", "slice", "expand", "opaque")
    if chooses and layer.layout != layers.layout_for(layer.shape):
        fields["layout"] = layer.layout
    if layer.lender:
        fields["weights"] = layer.lender.name
    if layer.kind in ("opaque", "unused"):
        model = layers.model
        for key, names, find in (
            ("parameters", layer.parameters, model.get_parameter),
            ("buffers", layer.buffers, model.get_buffer),
        ):
            options[key] = [{"name": one, "shape": fitted(find(one).shape)} for one in names]
    elif layer.own_parameters + layer.own_buffers != usual_names(layer):
        fields["parameter_names"] = layer.own_parameters + layer.own_buffers
    return fields


def choose_replication(subject: Subject, request: dict[str, Any]) -> tuple[str, int]:
    """The kind, and the number of replicas if it is known."""
    wrapper, asked = subject.wrapper, request["data_parallel"]
    if request["ddp"] or any(
        isinstance(one, Wrapped) for one in (wrapper, *subject.model.modules())
    ):
        return "ddp", request["ddp"] or asked
    if wrapper is not None:
        return "data_parallel", asked or max(len(wrapper.device_ids), 2)
    return "data_parallel" if asked else "ddp", asked


def write_workload(subject: Subject, bugs: set[Call], request: dict[str, Any]) -> dict[str, Any]:
    """The calls in `bugs` are told of as hazards."""
    trace, model = subject.first, subject.model
    notes = trace.notes
    if plain := use_plain_weights(trace):
        notes.add(Omission("a weight is used as it is, not normalised or masked"), *plain)
    loss = adopt_loss(trace)
    join_idioms(trace)
    translation = translate(trace)
    layers = translation.layers
    inputs = (layer for layer in layers.all if layer.kind == "input" and len(layer.shape) <= 3)
    if (first := next(inputs, None)) is None:
        raise Refusal("the model's output does not depend on its inputs")
    buffers = packed_buffers(model)
    add_unused(layers, buffers)
    holders = in_declared_order(layers, buffers)
    listed = [layer for layer in layers.all if layer is not first]
    give_names(listed, holders)
    first.name = "input"

    for layer in layers.all:
        for text in layer.notes:
            notes.add(text, layer.name)
    if [name for layer in holders for name in layer.own_buffers] != buffers:
        notes.add("the buffers are packed in another order")
    note_omissions(trace, translation.calls, bugs, notes)
    origin = f"{request['source']}:{request['expression']}"
    replication, replicas = choose_replication(subject, request)
    splits = replication == "data_parallel" and translation.samples.axis is not None
    train = {
        "input": first.shape,
        "global_batch" if splits else "batch": translation.samples.number,
        "precision": choose_precision(translation, subject, request["autocast"], notes),
        "layout": layers.layout,
        "engine": "cudnn" if torch.backends.cudnn.enabled else "native",
        "replication": replication,
        "loss": loss,
        "parameter_order": parameter_order(holders, [one for one in listed if one in holders]),
        "layers": [
            write_layer(layer, before, layers) for layer, before in zip(listed, [first, *listed])
        ],
    }
    return {
        "name": re.sub(r"\W", "_", type(model).__name__.lower()),
        "description": f"{origin}, traced with PyTorch {torch.__version__}",
        "replicas": replicas,
        "approximated": notes.lines(),
        "left_out": notes.lines(Omission),
        "train": train,
    }

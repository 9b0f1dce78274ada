"""Names and order: what makes DataParallel pack the workload's tensors as it packs the model's."""

from __future__ import annotations

import itertools
import math

from torch import nn

from ..graph.layers import Layer, Layers


def module_of(tensor: str) -> str:
    return tensor.rpartition(".")[0]


def packed_buffers(model: nn.Module) -> list[str]:
    """Those that share a flat buffer with the running statistics."""
    wide = next(iter(model.parameters())).dtype
    return [name for name, one in model.named_buffers() if one.dtype == wide and one.numel()]


def add_unused(layers: Layers, buffers: list[str]) -> None:
    """A tensor that no layer has still takes its room, and moves those that follow."""
    held = {name for layer in layers.all for name in layer.parameters + layer.buffers}
    made: dict[str, Layer] = {}

    def add(module: str) -> Layer:
        last = layers.all[-1]
        name = module or "unused"
        made[module] = layers.add(Layer("unused", {}, last.shape, name, [last], last.layout))
        return made[module]

    for (module, taken), names in itertools.groupby(
        layers.order, lambda name: (module_of(name), name in held)
    ):
        if not taken:
            add(module).parameters = list(names)
    opaque = {one.name: one for one in layers.all if one.kind == "opaque" and not one.lender}
    lenders = {one.lender for one in layers.all}
    for module, names in itertools.groupby((one for one in buffers if one not in held), module_of):
        holder = opaque.get(module)
        holder = holder if holder and holder not in lenders else made.get(module) or add(module)
        holder.buffers = list(names)


def in_declared_order(layers: Layers, buffers: list[str]) -> list[Layer]:
    modules = {name: place for place, (name, _) in enumerate(layers.model.named_modules())}

    def place(layer: Layer) -> tuple[float, ...]:
        first = (layer.own_parameters + layer.own_buffers)[0]
        among = layers.order.get(first, math.inf)
        return modules[module_of(first)], among, buffers.index(first) if first in buffers else 0

    return sorted((one for one in layers.all if one.own_parameters or one.own_buffers), key=place)


def give_names(layers: list[Layer], holders: list[Layer]) -> None:
    """A name stands for NAME.anything too, so one layer with tensors is never under another."""
    taken = {"input", "loss"}
    above = {
        ".".join(parts[:count])
        for parts in (layer.name.split(".") for layer in holders)
        for count in range(1, len(parts))
    }
    for layer in dict.fromkeys([*(one for one in layers if one in holders), *layers]):
        numbered = (f"{layer.name}_{number}" for number in itertools.count(2))
        free = (one for one in itertools.chain([layer.name], numbered) if one not in taken)
        layer.name = next(one for one in free if one not in above or layer not in holders)
        taken.add(layer.name)


def parameter_order(holders: list[Layer], layers: list[Layer], depth: int = 1) -> list[str]:
    """By the shortest names that say it: a module's, if its layers run as they are declared."""
    names: list[str] = []
    for parts, group in itertools.groupby(holders, lambda one: one.name.split(".")[:depth]):
        members = list(group)
        if members == [one for one in layers if one.name.split(".")[:depth] == parts]:
            names.append(".".join(parts))
        else:
            names += parameter_order(members, layers, depth + 1)
    return names

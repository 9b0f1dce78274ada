"""From the shapes of --input to the arguments of forward."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import nn

from ..trace.devices import NARROW, is_channels_last, is_lazy


def arguments_of(model: nn.Module) -> list[str]:
    try:
        return list(inspect.signature(model.forward).parameters)
    except ValueError:  # TorchScript has no signature.
        return []


def make_inputs(
    model: nn.Module, specs: list[dict[str, Any]], device: str
) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
    """Integers are 1, which is a valid id and a mask that keeps all; lengths are whole ones."""
    weights = [one for one in model.parameters() if not is_lazy(one)]
    floating = weights[0].dtype if weights else torch.float32
    # Whoever converts the weights to channels-last converts the images too.
    channels_last = any(one.dim() == 4 and is_channels_last(one) for one in weights)
    names = iter(arguments_of(model))
    positional: dict[str, torch.Tensor] = {}
    named = {}
    for spec in specs:
        name = spec["name"] or next(names, "")
        dtype = getattr(torch, spec["dtype"]) if spec["dtype"] else floating
        if dtype.is_floating_point:
            tensor = torch.randn(spec["shape"], dtype=floating if dtype in NARROW else dtype)
        else:
            value = int(dtype != torch.bool or "pad" not in name)
            if "len" in name and len(spec["shape"]) == 1:
                value = next((n for n in specs[0]["shape"][:2] if n != spec["shape"][0]), 0)
                value = value or spec["shape"][0]
            tensor = torch.full(spec["shape"], value, dtype=dtype)
        if channels_last and tensor.dim() == 4:
            tensor = tensor.to(memory_format=torch.channels_last)
        if spec["name"]:
            named[name] = tensor.to(device)
        else:
            positional[name or f"input {len(positional) + 1}"] = tensor.to(device)
    return positional, named

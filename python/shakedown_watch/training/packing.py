"""Where nn.DataParallel has put the weights of its replicas."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import torch

from shakedown_watch.process import places
from shakedown_watch.training import operations
from shakedown_watch.training.layers import Layer
from shakedown_watch.wrapping import Observation

if TYPE_CHECKING:
    from shakedown_watch.process.rank import Rank

ALIGNMENT = 16  # cuDNN's batch norm needs it for channels-last data.


def is_batch_norm(module: Any) -> bool:
    return isinstance(module, torch.nn.modules.batchnorm._BatchNorm)


def unaligned_in(module: Any) -> dict[str, Any]:
    own = operations.own_tensors(module).items()
    return {key: one for key, one in own if one.is_floating_point() and one.data_ptr() % ALIGNMENT}


class Packing:
    """The replicas' threads call it side by side."""

    def __init__(self, rank: Rank, devices: list[str]) -> None:
        self.rank = rank
        self.devices = devices
        self.models: list[Layer] = []
        self.lock = threading.Lock()
        self.reported = False

    def note_call(self, module: Any, args: Any) -> None:
        if self.reported or not is_batch_norm(module) or not (unaligned := unaligned_in(module)):
            return
        layer = self.rank.steps.layers.find(module)
        operation = operations.describe(layer, module, args)
        # cuDNN has other kernels for any other width.
        needs_alignment = operation.get("cudnn") and operation["channels_last"]
        if layer.replica is None or not needs_alignment or module.num_features % 4:
            return
        with self.lock:
            if self.reported:
                return
            self.reported = True
            key, tensor = next(iter(unaligned.items()))
            model = self.models[layer.replica].module()
            found = {
                "operation": operation,
                "tensor": f"{layer.name}.{key}",
                "remainder": tensor.data_ptr() % ALIGNMENT,
                "line": places.line(),
                **trace_shift(model, tensor),
            }
            self.rank.send("packed", {"devices": self.devices, "unaligned": found})


def trace_shift(model: Any, shifted: Any) -> dict[str, Any]:
    """Finds the layer that holds the last aligned tensor before this one in the same buffer."""
    buffer = shifted.untyped_storage().data_ptr()
    start, sizes, count = (-1, ""), {}, 0
    for name, module in model.named_modules():
        own = operations.own_tensors(module).values()
        packed = [one for one in own if one.untyped_storage().data_ptr() == buffer]
        sizes[name] = sum(one.numel() * one.element_size() for one in packed)
        count += len(unaligned_in(module)) if is_batch_norm(module) else 0
        for one in packed:
            if one.data_ptr() % ALIGNMENT == 0 and one.data_ptr() < shifted.data_ptr():
                start = max(start, (one.data_ptr(), name))
    return {"shifted_by": start[1], "shifted_by_bytes": sizes[start[1]], "tensors": count}


def replicating(rank: Rank, args: Any, kwargs: Any) -> Observation:
    replicas = (yield).result
    if not replicas:
        return
    layers = rank.steps.layers
    indices = args[0].device_ids[: len(replicas)]
    if layers.packing is None or len(layers.packing.devices) < len(indices):
        layers.packing = Packing(rank, [rank.name_gpu(index) for index in indices])
        rank.send("packed", {"devices": layers.packing.devices})
    for number, replica in enumerate(replicas):
        layers.register(replica)
        for module in replica.modules():
            layers.known[id(module)].replica = number
    layers.packing.models = [layers.known[id(replica)] for replica in replicas]

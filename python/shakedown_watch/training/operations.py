"""A call of a layer, as the coordinator needs it to write a workload."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from shakedown_watch.training import tensors

if TYPE_CHECKING:
    from shakedown_watch.training.layers import Layer


def pair(value: Any, first: int) -> list[int]:
    values = [value] * 2 if isinstance(value, int) else list(value)
    return values if len(values) == 2 else [first, *values]


def as_layer(module: Any) -> dict[str, Any] | None:
    """In the form of a workload's layers."""
    nn = torch.nn
    if isinstance(module, (nn.Conv1d, nn.Conv2d)):
        padding = module.padding
        if isinstance(padding, str):
            reach = [(size - 1) * gap for size, gap in zip(module.kernel_size, module.dilation)]
            padding = [one // 2 if padding == "same" else 0 for one in reach]
        sizes = {"kernel": module.kernel_size, "stride": module.stride, "dilation": module.dilation}
        own = {"out": module.out_channels, "groups": module.groups, "bias": module.bias is not None}
        own.update({name: pair(size, 1) for name, size in sizes.items()})
        return {"conv2d": {**own, "padding": pair(padding, 0)}}
    if isinstance(module, nn.modules.batchnorm._BatchNorm):
        return {"batch_norm": {}}
    if isinstance(module, nn.Linear):
        return {"linear": {"out": module.out_features, "bias": module.bias is not None}}
    if isinstance(module, nn.LSTM):
        sizes = {"hidden": module.hidden_size, "layers": module.num_layers}
        return {"lstm": {**sizes, "bidirectional": bool(module.bidirectional)}}
    if isinstance(module, (nn.MaxPool2d, nn.AvgPool2d)):
        sizes = {"kernel": module.kernel_size, "stride": module.stride, "padding": module.padding}
        kind = "max_pool" if isinstance(module, nn.MaxPool2d) else "avg_pool"
        return {kind: {name: pair(size, 1) for name, size in sizes.items()}}
    if isinstance(module, nn.Embedding):
        return {"embedding": {"count": module.num_embeddings, "out": module.embedding_dim}}
    if isinstance(module, nn.GroupNorm):
        return {"group_norm": {"groups": module.num_groups}}
    return {"layer_norm": {}} if isinstance(module, nn.LayerNorm) else None


def own_tensors(module: Any) -> dict[str, Any]:
    """A replica of DataParallel keeps its weights as plain attributes."""
    own = {**module._parameters, **getattr(module, "_former_parameters", {}), **module._buffers}
    return {
        name: tensor for name, value in own.items() if (tensor := tensors.local(value)) is not None
    }


def is_channels_last(tensor: Any) -> bool:
    """As PyTorch decides it, also for a tensor of one pixel."""
    if tensor.dim() != 4:
        return False
    return bool(torch._prims_common.suggest_memory_format(tensor) == torch.channels_last)


def describe(layer: Layer, module: Any, args: Any) -> dict[str, Any]:
    operation: dict[str, Any] = {"name": layer.name, "type": type(module).__name__}
    operation["replica"] = layer.replica
    operation["parameters"] = [tensors.describe(*one) for one in own_tensors(module).items()]
    first = tensors.local(args[0]) if args else None
    if first is None:
        return operation
    if isinstance(module, torch.nn.RNNBase) and not module.batch_first and first.dim() == 3:
        first = first.detach().transpose(0, 1)
    device = first.device.type
    if torch.is_autocast_enabled(device):
        operation["autocast"] = str(torch.get_autocast_dtype(device)).rpartition(".")[2]
    weight = own_tensors(module).get("weight", first)
    return {
        **operation,
        "layer": as_layer(module),
        "input": tensors.describe("input", first),
        "channels_last": is_channels_last(first) or is_channels_last(weight),
        "tf32": first.is_cuda and uses_tf32(module),
        "cudnn": first.is_cuda and torch.backends.cudnn.enabled,
    }


def uses_tf32(module: Any) -> bool:
    is_product = isinstance(module, torch.nn.Linear)
    library = torch.backends.cuda.matmul if is_product else torch.backends.cudnn
    try:
        return bool(library.allow_tf32)
    except RuntimeError:  # The job has set it by the newer name, fp32_precision.
        return bool((library if is_product else library.conv).fp32_precision == "tf32")

"""Lets code that was written for a GPU run on the CPU, with the layouts that a GPU gives."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
from torch import nn

Function = Callable[..., Any]

NARROW = (torch.float16, torch.bfloat16)
CONVOLUTIONS = ("conv2d", "conv_transpose2d")
KEEP_LAYOUT = ("batch_norm", "max_pool2d", "avg_pool2d", "adaptive_max_pool2d")
LOSE_LAYOUT = ("group_norm", "pixel_shuffle", "pixel_unshuffle")


def is_channels_last(tensor: torch.Tensor) -> bool:
    """PyTorch's own test by strides, which is what decides the kernel that cuDNN is asked for."""
    sizes, strides = tensor.shape, tensor.stride()
    if len(sizes) not in (4, 5) or strides[1] == 0:
        return False
    least = 0
    for axis in (1, *range(len(sizes) - 1, 1, -1), 0):
        if strides[axis] < least or (axis == 0 and least == strides[1]):
            return False
        least = strides[axis] * sizes[axis]
    return True


def is_lazy(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, nn.parameter.UninitializedTensorMixin)


def name_of(function: Function) -> str:
    name = getattr(function, "__name__", str(function))
    return str(function.__self__.__name__) if name == "__get__" else name  # type: ignore[attr-defined]


def gpu_layout(name: str, arguments: list[Any]) -> bool | None:
    """Whether that call gives channels-last on a GPU; None where all devices agree."""
    tensors = [one for one in arguments if isinstance(one, torch.Tensor)]
    modes = {one for one in arguments if isinstance(one, str)}
    if name in LOSE_LAYOUT or (name == "pad" and modes & {"reflect", "replicate"}):
        return False
    if name in CONVOLUTIONS and len(tensors) > 1:
        return tensors[0].dtype != torch.float64 and any(map(is_channels_last, tensors[:2]))
    return is_channels_last(tensors[0]) if name in KEEP_LAYOUT and tensors else None


def on_cpu(value: Any) -> Any:
    names_a_gpu = isinstance(value, (str, torch.device)) and str(value).split(":")[0] == "cuda"
    return "cpu" if names_a_gpu else value


class StayOnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """With `in_forward` it also widens 16-bit results, since no autocast reconciles the types."""

    def __init__(self, in_forward: bool) -> None:
        super().__init__()
        self.in_forward = in_forward

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = name_of(function)
        kwargs = {key: on_cpu(value) for key, value in (kwargs or {}).items()}
        if name in ("cuda", "pin_memory"):
            return args[0]
        if name == "to" and len(args) > 1 and type(args[1]) is int:
            args = (args[0], "cpu", *args[2:])
        if type(kwargs.get("device")) is int:
            kwargs["device"] = "cpu"
        result = function(*map(on_cpu, args), **kwargs)
        if not self.in_forward or not isinstance(result, torch.Tensor):
            return result
        if result.dtype in NARROW:
            result = result.float()
        last = gpu_layout(name, [*args, *kwargs.values()]) if result.dim() == 4 else None
        if last is None or last == is_channels_last(result):
            return result
        return result.to(memory_format=torch.channels_last if last else torch.contiguous_format)


class AutocastWatch:
    """Knows which type the user's code asks CUDA's autocast for, also where there is no GPU."""

    def __init__(self) -> None:
        self.stack: list[torch.dtype | None] = [None]
        make, enter, leave = (
            getattr(torch.autocast, name) for name in ("__init__", "__enter__", "__exit__")
        )

        def on_make(
            context: Any,
            device_type: str,
            dtype: torch.dtype | None = None,
            enabled: bool = True,
            cache_enabled: bool | None = None,
        ) -> None:
            context.asked = (dtype or torch.float16) if enabled else None
            if device_type != "cpu" and torch.cuda.is_available():
                make(context, device_type, dtype, enabled, cache_enabled)
            else:
                make(context, "cpu", torch.bfloat16, False)

        def on_enter(context: Any) -> Any:
            self.stack.append(context.asked)
            return enter(context)

        def on_leave(context: Any, *raised: Any) -> Any:
            self.stack.pop()
            return leave(context, *raised)

        torch.autocast.__init__ = on_make
        torch.autocast.__enter__ = on_enter
        torch.autocast.__exit__ = on_leave


@functools.cache
def watch_autocast() -> AutocastWatch:
    """A second one would hide from itself what the first one is asked."""
    return AutocastWatch()

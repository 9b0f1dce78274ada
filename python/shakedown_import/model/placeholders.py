"""Lets a model that is on the meta device run on the CPU, without memory for its weights.

All its matrices are views of one mapping of zeros, which takes no memory until it is written.
Products with weights are not computed, but give random numbers. All else runs as on the CPU.
"""

from __future__ import annotations

import ctypes
import mmap
import weakref
from typing import Any, NamedTuple

import torch
from torch import nn

from ..trace.calls import leaves, replaced
from ..trace.devices import NARROW, Function, is_lazy, name_of

PRODUCTS = (
    *("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "einsum", "grouped_mm"),
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("scaled_dot_product_attention", "multi_head_attention_forward"),
)
PRODUCTS_A_TRIM = 16
MOST_RANDOM_ELEMENTS = 1 << 20  # A larger product is zeros.
MOST_REBUILT_ELEMENTS = 1 << 28  # Of all buffers together, since they may be quantised weights.


def zeros_of(size: int) -> mmap.mmap:
    return mmap.mmap(-1, max(size, 8), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)


def wide(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in NARROW else dtype


def bytes_of(tensor: torch.Tensor) -> int:
    return int(tensor.numel() * torch.empty(0, dtype=wide(tensor.dtype)).element_size())


def view_like(memory: mmap.mmap, like: torch.Tensor) -> torch.Tensor:
    flat = torch.frombuffer(memory, dtype=wide(like.dtype), count=max(like.numel(), 1))
    strides = torch.empty_like(like).stride()
    return torch.empty(0, dtype=flat.dtype).set_(flat, 0, like.shape, strides)


def elements_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Equal for tensors that have the same elements."""
    storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor._storage()
    return storage._cdata, tensor.storage_offset(), tensor.shape


class Step(NamedTuple):
    function: Function
    args: Any
    kwargs: Any
    result: Any


def whole(tensor: torch.Tensor) -> int:
    return id(tensor if tensor._base is None else tensor._base)


class Construction(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Records the tensors that loading makes, and how, so that a meta buffer can get its values."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.moved: dict[int, tuple[weakref.ref[torch.Tensor], torch.Tensor]] = {}
        self.constants: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name = name_of(function)
        if name == "to" and isinstance(args[0], nn.Parameter):
            return self.moved_once(args[0], result)
        made = args[0] if name == "__setitem__" else result
        self.constants.update((id(one), one) for one in leaves(made, torch.Tensor))
        on_meta = any(one.is_meta for one in leaves(made, torch.Tensor))
        if on_meta and name == "__deepcopy__":
            self.steps.append(Step(torch.clone, args[:1], {}, made))
        elif on_meta and not any(one.requires_grad for one in leaves(args, torch.Tensor)):
            self.steps.append(Step(function, args, kwargs or {}, made))
        return result

    def moved_once(self, parameter: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
        """A move to the meta device unties tied weights. Thus they keep a storage in common."""
        if parameter.is_meta or not result.is_meta:
            return result
        source, earlier = self.moved.get(id(parameter), (lambda: None, result))
        if source() is parameter and earlier.dtype == result.dtype:
            return earlier
        self.moved[id(parameter)] = weakref.ref(parameter), result
        return result

    def rebuild(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """The tensor on the CPU, unless it follows from a weight or from something unseen."""
        needed, steps = {whole(tensor)}, []
        for step in reversed(self.steps):
            if needed.intersection(map(whole, leaves(step.result, torch.Tensor))):
                steps.append(step)
                needed.update(map(whole, leaves((step.args, step.kwargs), torch.Tensor)))
        real: dict[int, torch.Tensor] = {}
        for function, args, kwargs, result in reversed(steps):
            if any(
                one.is_meta and id(one) not in real for one in leaves((args, kwargs), torch.Tensor)
            ):
                return None
            given = replaced((args, kwargs), torch.Tensor, lambda one: real.get(id(one), one))
            args, kwargs = replaced(given, (str, torch.device), off_meta)  # type: ignore[arg-type]
            made = leaves(function(*args, **kwargs), torch.Tensor)
            real.update(zip(map(id, leaves(result, torch.Tensor)), made))
        return real.get(id(tensor))


def off_meta(device: Any) -> Any:
    return "cpu" if str(device) == "meta" else device


class Skipped(torch.autograd.Function):  # type: ignore[misc]
    """Has a product's place in the graph."""

    @staticmethod
    def forward(context: Any, like: torch.Tensor, *factors: torch.Tensor) -> torch.Tensor:
        trained = [one for one in factors if one.requires_grad]
        read = (one for one in factors if any(other is not one for other in trained))
        context.save_for_backward(*(one for one in read if one.dim() > 1))
        if like.numel() > MOST_RANDOM_ELEMENTS:
            return view_like(zeros_of(bytes_of(like)), like)
        return torch.empty_like(like, device="cpu").normal_()


class Placeholders(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Gives the model tensors on the CPU at once, and skips its products while it is entered."""

    def __init__(self, model: nn.Module, construction: Construction) -> None:
        super().__init__()
        self.construction = construction
        self.products = 0
        self.budget = MOST_REBUILT_ELEMENTS
        # It keeps each meta tensor beside its stand-in, so that no other gets the same key.
        self.made: dict[Any, tuple[torch.Tensor, torch.Tensor]] = {}
        self.without_values: list[str] = []
        held = []
        for prefix, module in model.named_modules():
            members = (module._parameters, module._buffers, vars(module))
            for name, one in [item for some in members for item in some.items()]:
                if is_lazy(one):
                    setattr(module, name, type(one)(one.requires_grad))
                elif isinstance(one, torch.Tensor) and one.is_meta:
                    held.append((one, module, name, f"{prefix}.{name}".lstrip(".")))
        self.zeros = zeros_of(max((bytes_of(one[0]) for one in held), default=0))
        for tensor, module, name, full_name in sorted(held, key=lambda one: one[0].numel()):
            setattr(module, name, self.stand_in(tensor, full_name))

    def stand_in(self, tensor: torch.Tensor, name: str = "") -> torch.Tensor:
        if not tensor.is_meta:
            return tensor
        is_parameter = isinstance(tensor, nn.Parameter)
        key = elements_of(tensor) if is_parameter else id(tensor)
        if key not in self.made:
            made = None if is_parameter else self.rebuild(tensor, name)
            if made is None and tensor.dim() <= 1 and tensor.is_floating_point():
                made = torch.ones(tensor.shape, dtype=wide(tensor.dtype))
            elif made is None:
                fits = bytes_of(tensor) <= len(self.zeros)
                made = view_like(self.zeros if fits else zeros_of(bytes_of(tensor)), tensor)
            self.made[key] = (
                tensor,
                nn.Parameter(made, tensor.requires_grad) if is_parameter else made,
            )
        return self.made[key][1]

    def rebuild(self, tensor: torch.Tensor, name: str) -> torch.Tensor | None:
        self.budget -= tensor.numel()
        made = self.construction.rebuild(tensor) if self.budget >= 0 else None
        if made is None:
            self.without_values.append(name)
        return made

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(one.is_meta for one in leaves((args, kwargs), torch.Tensor)):
            args, kwargs = replaced((args, kwargs), torch.Tensor, self.stand_in)
        if name_of(function).strip("_") not in (*PRODUCTS, "cross_entropy"):
            return function(*args, **kwargs)
        factors = list(leaves((args, kwargs), torch.Tensor))
        if all(not one.requires_grad and one.numel() <= MOST_RANDOM_ELEMENTS for one in factors):
            return function(*args, **kwargs)  # Its values may matter, as the angles of a rotary do.
        self.products += 1
        if self.products % PRODUCTS_A_TRIM == 0:
            # Between the small records of a trace, glibc does not reuse what large tensors free.
            ctypes.CDLL(None).malloc_trim(0)
        shapes, options = replaced(
            (args, kwargs), torch.Tensor, lambda one: one.detach().to("meta")
        )
        try:
            if name_of(function).endswith("grouped_mm"):  # The meta device has it only in bf16.
                narrow = [one.bfloat16() for one in shapes[:2]]
                likes = function(*narrow, *shapes[2:], **options).to(shapes[0].dtype)
            else:
                likes = function(*shapes, **options)
        except (RuntimeError, NotImplementedError):
            # The CPU either has the kernel that the meta device lacks, or words the error better.
            return function(*args, **kwargs)
        return replaced(likes, torch.Tensor, lambda like: Skipped.apply(like, *factors))

"""Runs traced calls again on other data, to see what they compute however they are written."""

from __future__ import annotations

from typing import Any

import torch

from ..trace.calls import Call, Seen, Shape, leaves, replaced
from ..trace.devices import on_cpu
from .groups import CASTS

ZEROS = ("zeros", "zeros_like", "new_zeros")
IN_PLACE = ("__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__", "__setitem__")


class Unfit(Exception):
    """The calls do not run on that data."""


def noise(shape: Shape, seed: int = 0, dtype: torch.dtype = torch.float64) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def agree(found: torch.Tensor, wanted: torch.Tensor, tolerance: float = 1e-6) -> bool:
    """To within that part of the largest value."""
    if found.shape != wanted.shape:
        return False
    return bool((found - wanted).abs().max() <= tolerance * wanted.abs().max())


class Replay:
    """Computes tensors of the trace from the `given` ones, with all numbers in one type."""

    def __init__(self, given: dict[Seen, torch.Tensor], dtype: torch.dtype = torch.float64) -> None:
        self.values = dict(given)
        self.dtype = dtype

    def __getitem__(self, seen: Seen) -> torch.Tensor:
        if seen not in self.values:
            try:
                self.compute(seen)
            except Unfit:
                raise
            except Exception as error:
                raise Unfit from error
        return self.values[seen]

    def compute(self, seen: Seen) -> None:
        call = seen.call
        if call and call.name in ZEROS:  # What the trace has of them may have been written to.
            self.values[seen] = self.cast(torch.zeros(self.shape_of(seen)), seen)
        elif seen.constant is not None and not seen.varies:
            self.values[seen] = self.cast(seen.constant.cpu(), seen)
        elif call is None or call.function is None:
            raise Unfit
        else:
            self.values.update(zip(call.outputs, leaves(self.run(call), torch.Tensor)))
            if seen not in self.values:
                raise Unfit

    def shape_of(self, seen: Seen) -> Shape:
        return seen.shape

    def cast(self, tensor: torch.Tensor, like: Seen) -> torch.Tensor:
        return tensor.to(self.widened(like.dtype))

    def widened(self, dtype: Any) -> Any:
        return self.dtype if dtype.is_floating_point else dtype

    def run(self, call: Call) -> Any:
        if call.name in CASTS:
            return self.cast(self[call.operands[0]], call.outputs[0])
        return self.run_with(call, call.args)

    def run_with(self, call: Call, args: Any) -> Any:
        def value(seen: Seen) -> torch.Tensor:
            return self[seen] if seen in call.operands else torch.empty(()).expand(seen.shape)

        given = replaced((list(args), call.kwargs), Seen, value)
        given = replaced(given, torch.dtype, self.widened)
        args, kwargs = replaced(given, (str, torch.device), on_cpu)  # type: ignore[arg-type]
        assert call.function
        name = call.function.__name__
        if name in IN_PLACE or kwargs.get("inplace") or (name[-1] == "_" and name[-2] != "_"):
            args[0] = args[0].clone()
        result = call.function(*args, **kwargs)
        return args[0] if name == "__setitem__" else result

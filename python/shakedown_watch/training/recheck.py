"""For --recheck: runs the products of some steps twice, and compares the bits."""

from __future__ import annotations

import functools
import threading
from typing import TYPE_CHECKING, Any

import torch

from shakedown_watch.process import places
from shakedown_watch.training import tensors
from shakedown_watch.wrapping import ThisProcess, hide, safely

if TYPE_CHECKING:
    from shakedown_watch.process.rank import Rank

MATRIX_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "_scaled_mm")
CONVOLUTIONS = ("convolution", "convolution_backward")
MOST_PRODUCTS = 16384  # Of one step on a GPU.


class Recheck:
    """Its kernels sit just above the device's own, so PyTorch chooses the same paths as ever.

    A TorchDispatchMode would not do: under one, some operations round differently.
    """

    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self.period = int(rank.settings.get("recheck", 0))
        self.is_due = self.period > 0
        self.inside = threading.local()
        if self.period and Kernels.library is None:
            register_kernels()

    def begin_step(self, number: int) -> None:
        self.is_due = self.period > 0 and number % self.period == 0

    def wants(self, name: str, args: Any, kwargs: Any) -> bool:
        inputs = [one for one in args if isinstance(one, torch.Tensor)]
        if self.rank.stopped or self.rank.compiling or getattr(self.inside, "now", False):
            return False
        if any(tensors.local(one) is not one for one in inputs):
            return False
        out = kwargs.get("out")
        if out is not None and any(torch._C._is_alias_of(out, one) for one in inputs):
            return False
        is_repeatable = torch.backends.cudnn.deterministic or (
            torch.are_deterministic_algorithms_enabled()
        )
        if name in CONVOLUTIONS and inputs[0].is_cuda and not is_repeatable:
            self.rank.gap("--recheck of convolutions: torch.backends.cudnn.deterministic is off")
            return False
        return len(self.rank.steps.record.products) < MOST_PRODUCTS

    def compare(self, name: str, run: Any, first: Any, args: Any) -> None:
        steps = self.rank.steps
        before = digest_all(first)
        try:
            second = run()
        except torch.cuda.OutOfMemoryError:
            self.rank.gap("--recheck of some products: there was no memory for a second result")
            return
        differs = before != digest_all(second)
        if differs is False:
            return
        node = torch._C._current_autograd_node()
        layer = steps.layers.open[-1].name if steps.layers.open else ""
        inputs = [one for one in args if isinstance(one, torch.Tensor)]
        product = {"step": steps.number, "operation": name, "line": places.line()}
        product.update(layer=layer if node is None else node.name(), backward=node is not None)
        product["inputs"] = [tensors.describe(f"input {i}", one) for i, one in enumerate(inputs)]
        with steps.lock:
            steps.record.products.append(product)
            steps.record.differences.append(differs)


def digest_all(result: Any) -> Any:
    parts = result if isinstance(result, tuple) else (result,)
    return sum(tensors.digest(tensors.local(one)) for one in parts)


class Kernels:
    library: Any = None


def kernel_for(name: str, operation: Any, below: Any) -> Any:
    @hide
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(operation.redispatch, keys & below, *args, **kwargs)
        recheck = ThisProcess.rank.steps.recheck if ThisProcess.rank else None
        if recheck is None or not recheck.is_due or not safely(recheck.wants, name, args, kwargs):
            return run()
        recheck.inside.now = True
        try:
            result = run()
            safely(recheck.compare, name, run, result, args)
            return result
        finally:
            recheck.inside.now = False

    return kernel


def register_kernels() -> None:
    Kernels.library = torch.library.Library("aten", "IMPL")
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    for name in (*MATRIX_PRODUCTS, *CONVOLUTIONS):
        overloads = getattr(torch.ops.aten, name)
        # Compiled code calls the overloads that are given their output.
        for one in (overloads.default, *([overloads.out] if name in MATRIX_PRODUCTS else [])):
            Kernels.library.impl(
                one, kernel_for(name, one, below), "BackendSelect", with_keyset=True
            )

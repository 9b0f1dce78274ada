"""Wraps what a TorchFunctionMode does not see, before the user's file is loaded.

That is custom autograd functions, checkpoints, torch.compile, vmap, and the random numbers of
Python and NumPy. Outside a traced pass every wrapper only passes its call on.
"""

from __future__ import annotations

import functools
import inspect
import random
import sys
from typing import Any

import torch
import torch.utils.checkpoint
from torch import nn

from ..trace.calls import Segment, leaves
from ..trace.devices import Function
from ..trace.gradients import roots_of
from ..trace.notes import Omission
from ..trace.places import here, is_loading_a_module
from ..trace.tracing import Tracer

RECOMPUTED = "a checkpoint's activations are kept, not computed again"
COMPILED = Omission("the kernels of torch.compile are left out")
NUMPY_DRAWS = (
    *("rand", "randn", "randint", "random", "random_sample", "uniform", "normal", "integers"),
    *("binomial", "choice", "permutation"),
)


def is_reentrant(function: Any) -> bool:
    """Whether its backward pass starts another, as do the checkpoints of many libraries."""
    code = getattr(inspect.unwrap(function.backward), "__code__", None)
    return code is not None and "backward" in code.co_names


def run_segment(tracer: Tracer, segment: Segment, body: Function, *args: Any, **kwargs: Any) -> Any:
    """Runs it at once as the backward pass would: on detached inputs, and with a graph."""

    def cut(value: Any, keeps_gradient: bool = False) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        with tracer.paused():
            detached = value.detach().requires_grad_(keeps_gradient and value.requires_grad)
            return tracer.identify(detached, tracer.see(value))

    first = len(tracer.trace.calls)
    with torch.enable_grad():
        result = body(*(cut(one, True) for one in args), **kwargs)
    with tracer.paused():
        segment.roots = roots_of(leaves(result, torch.Tensor))
    segment.calls = tracer.trace.calls[first:]
    return tuple(map(cut, result)) if isinstance(result, tuple) else cut(result)


def watch_autograd_functions() -> None:
    plain = inspect.getattr_static(torch.autograd.Function, "apply")

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        run, tracer = plain.__get__(None, cls), Tracer.active()
        if not tracer:
            return run(*args, **kwargs)
        segment = Segment(here())
        if args and callable(args[0]) and is_reentrant(cls):
            tracer.trace.segments.append(segment)
            tracer.trace.notes.add(RECOMPUTED, segment.place)
            args = (functools.partial(run_segment, tracer, segment, args[0]), *args[1:])
        elif not cls.__module__.startswith("torch.") or "distributed" in cls.__module__:
            text = f"the backward pass of the autograd function {cls.__name__} is left out"
            tracer.trace.notes.add(Omission(text), segment.place)
        around, tracer.within = tracer.within, cls.__name__
        try:
            result = run(*args, **kwargs)
        finally:
            tracer.within = around
        with tracer.paused():
            nodes = (one.grad_fn for one in leaves(result, torch.Tensor))
            segment.node = next((one for one in nodes if one is not None), None)
        return result

    torch.autograd.Function.apply = classmethod(apply)


def noting(function: Function, text: str) -> Function:
    @functools.wraps(function)
    def noted(*args: Any, **kwargs: Any) -> Any:
        if tracer := Tracer.active():
            tracer.trace.notes.add(text, here())
        return function(*args, **kwargs)

    return noted


def compile_nothing(model: Any = None, **options: Any) -> Any:
    """What torch.compile makes would not be traced."""
    if isinstance(model, nn.Module):
        model.was_compiled = True
        return model
    return compile_nothing if model is None else noting(model, COMPILED)


def watch_vmap() -> None:
    """Hugging Face's models make masks with it, and its steps are hidden from a mode."""

    def recorded(step: Function) -> Function:
        def run(tensor: Any, *args: Any) -> Any:
            tracer = Tracer.active()
            if tracer and not tensor.is_floating_point():
                return tracer.record(step, "vmap", (tensor, *args), {})
            return step(tensor, *args)

        return run

    module = sys.modules.get("torch._functorch.vmap")
    for name in ("_add_batch_dim", "_remove_batch_dim"):
        if hasattr(module, name):
            setattr(module, name, recorded(getattr(module, name)))


def steered(draw: Function) -> Function:
    def drawn(*args: Any, **kwargs: Any) -> Any:
        if not (tracer := Tracer.active()) or is_loading_a_module():
            return draw(*args, **kwargs)
        with tracer.paused():
            tracer.steering.count()
            site = tracer.steering.fork("draw", "chance", (min, max))
            return tracer.steering.draw(site, lambda: draw(*args, **kwargs))

    return drawn


def watch_random_numbers() -> None:
    # All of Python's draws come down to these two.
    for owner, name in (
        (random, "random"),
        (random.Random, "random"),
        (random.Random, "_randbelow"),
    ):
        setattr(owner, name, steered(getattr(owner, name)))
    if "numpy" not in sys.modules:
        return
    module = sys.modules["numpy"].random

    def draws_of(owner: Any) -> dict[str, Function]:
        return {name: steered(getattr(owner, name)) for name in NUMPY_DRAWS if hasattr(owner, name)}

    vars(module).update(draws_of(module))
    generator, make = (
        type("Generator", (module.Generator,), draws_of(module.Generator)),
        module.default_rng,
    )
    module.default_rng = lambda seed=None: generator(make(seed).bit_generator)


@functools.cache
def intercept() -> None:
    watch_autograd_functions()
    watch_random_numbers()
    watch_vmap()
    torch.utils.checkpoint.checkpoint = noting(torch.utils.checkpoint.checkpoint, RECOMPUTED)
    if hasattr(torch, "compile"):
        torch.compile = compile_nothing
        nn.Module.compile = compile_nothing
    torch.cuda.set_device = lambda device: None
    # Its threads would not be traced.
    nn.DataParallel.forward = lambda self, *args, **kwargs: self.module(*args, **kwargs)

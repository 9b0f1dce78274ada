"""The model, made ready to be traced any number of times, and how it was before the first."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from ..trace.calls import Trace, attributes, held
from ..trace.devices import NARROW, AutocastWatch, StayOnCpu, is_lazy
from ..trace.gradients import backward_of
from ..trace.notes import Notes, Omission
from ..trace.places import users_code
from ..trace.steering import Steering, seed
from ..trace.tracing import Tracer
from .distributed import Wrapped
from .inputs import arguments_of, make_inputs
from .padding import MASK_NAME, settle_attention_masks
from .placeholders import Construction, Placeholders


class Watched(NamedTuple):
    """A parameter whose gradient DDP averages, with the options of that DDP."""

    name: str
    find_unused: bool
    static_graph: bool

    @property
    def waits(self) -> bool:
        """Whether DDP waits for a gradient that does not come."""
        return not (self.find_unused or self.static_graph)


def unwrap(model: nn.Module) -> tuple[nn.Module, nn.Module | None]:
    """The model itself, and the DataParallel or the DDP around it."""
    wrapper = None
    while isinstance(model, (nn.DataParallel, Wrapped)):
        if getattr(model, "was_compiled", False):
            model.module.was_compiled = True
        model, wrapper = model.module, wrapper or model
    return model, wrapper


def state_of(model: nn.Module) -> dict[str, Any]:
    """What tells whether a forward pass has left something for the next one."""

    def mark(value: Any) -> Any:
        if isinstance(value, (int, float, str)):
            return value
        # It keeps the object, so that no other gets its id, and is never asked for equality.
        return len(value) if type(value) in (list, dict) else (id(value), value)

    return {name: mark(value) for name, value in (*attributes(model), *model.named_buffers())}


class Subject:
    def __init__(
        self,
        given: nn.Module,
        request: dict[str, Any],
        device: str,
        autocast: AutocastWatch,
        construction: Construction,
    ) -> None:
        self.model, self.wrapper = model, _ = unwrap(given)
        self.device, self.autocast = device, autocast
        self.notes = Notes()
        tensors = dict((*model.named_parameters(), *model.named_buffers()))
        self.types = {name: one.dtype for name, one in tensors.items()}
        self.is_narrow = any(one in NARROW for one in self.types.values())
        self.lazy = [name for name, one in tensors.items() if is_lazy(one)]
        self.placeholders = None
        self.was_pretrained = False
        with users_code("making the inputs"), self.on_device():
            if any(one.is_meta for one in tensors.values()):
                self.placeholders = Placeholders(model, construction)
            self.prepare()
            self.positional, self.named = make_inputs(model, request["inputs"], device)
        if self.lazy:
            self.initialise_lazy_modules()
        self.trained = {one for one in model.parameters() if one.requires_grad}
        self.find_watched()
        before = state_of(model)

        self.steering = Steering()
        self.first = self.trace(self.steering)
        self.backward = backward_of(self.first)
        self.note_changes(before)
        untraced = self.first.untraced.items()
        self.first.untraced = {k: one for k, one in untraced if one not in construction.constants}
        self.first.notes.places |= self.notes.places

    def prepare(self) -> None:
        model = self.model
        resting = {name: one for name, one in model.named_modules() if not one.training}
        model.to(self.device).train()
        for name, module in resting.items():
            is_norm = isinstance(module, nn.modules.batchnorm._BatchNorm)
            if module.training and is_norm and "" not in resting:
                text = "a batch norm was in eval mode, and model.train() has undone that"
                self.notes.add(Omission(text), name)
            elif module.training and name.rpartition(".")[0] not in resting.keys() - {name}:
                if hasattr(module, "from_pretrained"):  # That call ends with eval().
                    self.was_pretrained = True
                else:
                    self.notes.add("what was in eval mode is in training mode", name or "the model")
        if self.device == "cpu" and self.is_narrow:
            model.float()
        if self.placeholders and self.placeholders.without_values:
            text = "a buffer on the meta device has no values"
            self.notes.add(text, *self.placeholders.without_values)

    def initialise_lazy_modules(self) -> None:
        with users_code("the forward pass"), self.on_device(in_forward=True):
            self.model(*self.positional.values(), **self.named)
            for tensor in (*self.model.parameters(), *self.model.buffers()):
                if is_lazy(tensor):
                    tensor.materialize((0,))

    def find_watched(self) -> None:
        """A model with DDP around its parts gets no other around it."""
        model = self.model
        outer = self.wrapper if isinstance(self.wrapper, Wrapped) else None
        inner = [one for one in model.modules() if isinstance(one, Wrapped)]
        wrappers = [outer] if outer else inner or [Wrapped(model)]
        names = {one: name for name, one in model.named_parameters()}
        self.watched = {
            one: Watched(names[one], wrapper.find_unused_parameters, wrapper.static_graph)
            for wrapper in wrappers
            for name, one in wrapper.module.named_parameters()
            if one.requires_grad and name not in wrapper.ignored
        }
        self.broadcast = {
            name: one
            for wrapper in wrappers
            for name, one in wrapper.module.named_buffers()
            if wrapper.broadcast_buffers and name not in wrapper.ignored
        }
        if any(wrapper.has_comm_hook for wrapper in wrappers):
            self.notes.add(Omission("DDP's communication hook is left out"))

    def note_changes(self, before: dict[str, Any]) -> None:
        after = state_of(self.model)
        changed = [name for name in after if after[name] != before.get(name)]
        for name, _ in self.model.named_buffers():
            if name in changed:
                self.notes.add("a buffer that forward replaces stays as it is", name)
        changed += [seen.name for seen, _ in self.first.updates]
        changed += self.holders_of_a_graph()
        self.changed = [one for one in dict.fromkeys(changed) if "num_batches_tracked" not in one]
        tokens = any(not seen.flows for seen in self.first.inputs.values())
        if tokens and MASK_NAME in set(arguments_of(self.model)) - set(self.first.inputs):
            self.first.assumes_no_padding = True

    def holders_of_a_graph(self) -> list[str]:
        tensors = (*held(self.model, torch.Tensor), *self.model.named_buffers())
        return [name for name, one in tensors if one.grad_fn]

    @contextlib.contextmanager
    def on_device(self, in_forward: bool = False) -> Iterator[None]:
        with contextlib.ExitStack() as modes:
            if self.placeholders and in_forward:
                modes.enter_context(self.placeholders)
            if self.device == "cpu":
                modes.enter_context(StayOnCpu(in_forward))
            yield

    def trace(self, steering: Steering) -> Trace:
        seed()
        # The model may change its inputs in place.
        given = [{k: v.clone() for k, v in one.items()} for one in (self.positional, self.named)]
        with users_code("the forward pass"), self.on_device(in_forward=True):
            trace = Tracer(self.model, self.autocast, steering).run_forward(*given)
        settle_attention_masks(trace)
        return trace

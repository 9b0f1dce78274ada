"""Records what one forward pass calls, with the shapes and layouts of its tensors."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import torch
from torch import nn

from .calls import Call, Overwrite, Scope, Seen, Trace, held, leaves, replaced
from .devices import AutocastWatch, Function, is_channels_last, name_of
from .notes import Omission
from .places import here
from .steering import Steering

BACKWARD_HOOK = Omission("a hook of the backward pass is left out")
WRITE_INTO_A_VIEW = "a write into a view"


def show_every_index() -> None:
    """PyTorch 1 hides x[0] and x[mask] from a mode, but not x[0, ...] and x[mask, ...]."""

    def shown(plain: Function) -> Function:
        @functools.wraps(plain)
        def method(tensor: torch.Tensor, index: Any, *value: Any) -> Any:
            if isinstance(index, list):
                return plain(tensor, index, *value)
            parts = index if isinstance(index, tuple) else (index,)
            return plain(
                tensor, parts if any(one is ... for one in parts) else (*parts, ...), *value
            )

        return method

    torch.Tensor.__getitem__ = shown(torch.Tensor.__getitem__)
    torch.Tensor.__setitem__ = shown(torch.Tensor.__setitem__)


if torch.__version__.startswith("1."):
    show_every_index()


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def address_of(tensor: torch.Tensor) -> int | None:
    """The same for all views of a tensor."""
    if type(tensor) not in (torch.Tensor, nn.Parameter) or not torch._C._has_storage(tensor):
        return None
    return int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size())


class Saved(NamedTuple):
    """A tensor that autograd would keep for the backward pass."""

    counter: torch.Tensor  # It is empty, and shares only the tensor's count of changes.
    version: int
    seen: Seen | None
    reader: Call


class Tracer(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    running: ClassVar[Tracer | None] = None

    def __init__(self, model: nn.Module, autocast: AutocastWatch, steering: Steering) -> None:
        super().__init__()
        self.trace = Trace(model, forks=steering.forks)
        self.autocast = autocast
        self.steering = steering
        self.modules = {id(module): name for name, module in model.named_modules()}
        self.scopes = [Scope("", model, [])]
        self.known: dict[int, tuple[weakref.ref[torch.Tensor], Seen]] = {}
        self.by_gradient: dict[Any, Seen] = {}
        self.busy = False
        self.call: Call | None = None
        self.within = ""
        self.saved: dict[int | None, list[Saved]] = {}  # By the address of their memory.

    @classmethod
    def active(cls) -> Tracer | None:
        """The tracer, if it is the model's code that runs."""
        return cls.running if cls.running and not cls.running.busy else None

    def run_forward(self, positional: dict[str, Any], named: dict[str, Any]) -> Trace:
        trace, model = self.trace, self.trace.model
        for _, tensor in held(model, torch.Tensor):
            if not tensor.requires_grad:
                self.note(tensor, flows=False)
        for name, parameter in model.named_parameters():
            seen = self.note(parameter, flows=True)
            seen.name, seen.varies = name, parameter.requires_grad
        for name, buffer in model.named_buffers():
            self.note(buffer, flows=False).name = name
        for name, tensor in (*positional.items(), *named.items()):
            seen = trace.inputs[name] = self.note(tensor, flows=True)
            seen.from_input = seen.varies = True
        self.scopes[0].inputs = list(trace.inputs.values())
        hooks = (
            nn.modules.module.register_module_forward_pre_hook(self.enter),
            nn.modules.module.register_module_forward_hook(self.leave),
        )
        # Autograd runs as it does in training, but keeps no tensors.
        forgetting = torch.autograd.graph.saved_tensors_hooks(self.forget, lambda make: make())
        try:
            Tracer.running = self
            with torch.enable_grad(), forgetting, self:
                trace.result = model(*positional.values(), **named)
        finally:
            Tracer.running = None
            for hook in hooks:
                hook.remove()
        trace.outputs = self.see_all(trace.result)
        for name, tensor in (*held(model, torch.Tensor), *model.named_buffers()):
            if tensor.requires_grad and tensor.is_leaf and not self.see(tensor).from_input:
                trace.strangers[tensor] = name
        return trace

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self.busy = self.busy, True
        try:
            yield
        finally:
            self.busy = before

    def forget(self, tensor: torch.Tensor) -> Function:
        """Returns what makes a like tensor, for a model that takes a gradient in forward."""
        with self.paused():
            if self.call and not self.within and (address := address_of(tensor)):
                counter = tensor.detach()
                counter.data = counter.new_empty(0)
                saved = Saved(counter, version_of(counter), self.find(tensor), self.call)
                self.saved.setdefault(address, []).append(saved)
            shape, dtype, device = tensor.shape, tensor.dtype, tensor.device
        return lambda: torch.zeros(shape, dtype=dtype, device=device)

    def note_overwrites(self, writer: Call, tensor: torch.Tensor) -> None:
        for saved in self.saved.pop(address := address_of(tensor), []):
            if version_of(saved.counter) == saved.version:
                self.saved.setdefault(address, []).append(saved)
            elif saved.reader is not writer:
                self.trace.overwrites.append(Overwrite(saved.reader, saved.seen, writer))

    def enter(self, module: nn.Module, args: Any) -> None:
        if self.modules.get(id(module)):
            self.scopes.append(Scope(self.modules[id(module)], module, self.see_all(args)))

    def leave(self, module: nn.Module, args: Any, result: Any) -> None:
        if self.modules.get(id(module)):
            self.see_all(result)
            self.scopes.pop()

    def see_all(self, value: Any) -> list[Seen]:
        with self.paused():
            return [self.see(one) for one in leaves(value, torch.Tensor)]

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self.busy:
            return function(*args, **(kwargs or {}))
        return self.record(function, name_of(function), args, kwargs or {})

    def record(self, function: Function, name: str, args: Any, kwargs: Any) -> Any:
        """Runs the function as one call."""
        with self.paused():
            versions = {id(one): version_of(one) for one in leaves((args, kwargs), torch.Tensor)}
            call = self.begin(function, name, *replaced((args, kwargs), torch.Tensor, self.see))
            self.note_what_has_no_result(call)
            self.call = call
            result, origin = self.steering.run(call, args, kwargs)
            self.call = None
            for tensor in leaves(args[0] if name == "__setitem__" else result, torch.Tensor):
                if id(tensor) not in versions:
                    self.add_output(call, tensor)
                elif version_of(tensor) != versions[id(tensor)]:
                    self.note_write(call, tensor)
            self.steering.mark(call, origin)
        return result

    def note_what_has_no_result(self, call: Call) -> None:
        if call.name in ("register_hook", "register_post_accumulate_grad_hook"):
            self.trace.notes.add(BACKWARD_HOOK, call.place)
        # The operators of the functional collectives.
        operator = str(getattr(call.function, "_qualified_op_name", "")) or call.name
        if "c10d" in operator and "wait" not in operator and "wrap" not in operator:
            self.trace.collectives.append((call.name, call.place))

    def note_write(self, call: Call, tensor: torch.Tensor) -> None:
        self.note_overwrites(call, tensor)
        seen = self.see(tensor)
        base = self.find(tensor._base) if tensor._base is not None else None
        # A write into `.data` or into what is detached reaches the tensor too.
        whole = (
            seen.call.operands[0] if seen.call and seen.call.name in ("data", "detach") else seen
        )
        for named in (one for one in (whole, base) if one and one.name):
            self.trace.updates.append((named, call))
            named.varies |= any(one.varies for one in call.operands)
        if not seen.name:
            self.add_output(call, tensor)
        if base and not base.name and not seen.name:
            through = self.begin(None, WRITE_INTO_A_VIEW, (base, self.see(tensor)), {})
            self.add_output(through, tensor._base)

    def begin(self, function: Function | None, name: str, args: Any, kwargs: Any) -> Call:
        surroundings = self.scopes[-1], self.autocast.stack[-1], here(), torch.is_grad_enabled()
        return Call(function, name.strip("_"), args, kwargs, *surroundings, self.within)

    def add_output(self, call: Call, tensor: torch.Tensor) -> Seen:
        if not call.outputs:
            self.trace.calls.append(call)
        operands = call.operands
        seen = self.note(tensor, any(one.flows for one in operands))
        seen.call, seen.from_input = call, any(one.from_input for one in operands)
        seen.varies = any(one.varies for one in operands)
        call.outputs.append(seen)
        return seen

    def note(self, tensor: torch.Tensor, flows: bool) -> Seen:
        strided = tensor.layout == torch.strided
        seen = Seen(tuple(tensor.shape), strided and is_channels_last(tensor), tensor.requires_grad)
        seen.flows = flows and (tensor.is_floating_point() or tensor.is_complex())
        seen.flows = seen.flows and tensor.numel() > 0
        seen.constant = None if seen.flows else tensor.detach()
        seen.dtype, seen.node = tensor.dtype, tensor.grad_fn
        self.identify(tensor, seen)
        return seen

    def identify(self, tensor: torch.Tensor, seen: Seen) -> torch.Tensor:
        self.known[id(tensor)] = weakref.ref(tensor), seen
        if tensor.grad_fn is not None:
            self.by_gradient[tensor.grad_fn] = seen
        return tensor

    def find(self, tensor: torch.Tensor) -> Seen | None:
        reference, seen = self.known.get(id(tensor), (lambda: None, None))
        return seen if reference() is tensor else None

    def see(self, tensor: torch.Tensor) -> Seen:
        """TorchScript and extensions make tensors unseen, but autograd knows what from."""
        if seen := self.find(tensor):
            return seen
        if tensor.grad_fn is None:
            seen = self.note(tensor, flows=False)
            self.trace.untraced[seen] = id(tensor)
            if tensor.requires_grad:
                self.trace.strangers[tensor] = f"a tensor at {here()}"
            return seen
        sources: dict[Seen, None] = {}
        pending, visited = [tensor.grad_fn], set()
        while pending:
            step = pending.pop()
            if step is None or step in visited:
                continue
            visited.add(step)
            leaf = self.find(step.variable) if hasattr(step, "variable") else None
            if source := leaf or self.by_gradient.get(step):
                sources[source] = None
            else:
                pending += [before for before, _ in step.next_functions]
        if all(one.name for one in sources):
            sources.update(dict.fromkeys(self.scopes[-1].inputs))
        return self.add_output(self.begin(None, "compiled code", tuple(sources), {}), tensor)

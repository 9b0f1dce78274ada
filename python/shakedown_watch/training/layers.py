"""The calls of modules: their names, their inputs and outputs, and which of them failed."""

from __future__ import annotations

import functools
import gc
import sys
import threading
import weakref
from typing import TYPE_CHECKING, Any

import torch

from shakedown_watch.process import failures, places
from shakedown_watch.training import operations, tensors
from shakedown_watch.training.budget import ANY_DEPTH, FULL_STEPS
from shakedown_watch.wrapping import Observation, ThisProcess, hide, safely, wrap

if TYPE_CHECKING:
    from shakedown_watch.process.rank import Rank

# The names under which DDP, torch.compile, FSDP and checkpointing hold the user's module.
WRAPPERS = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
MOST_OPERATIONS = 4096
MOST_SEARCHES = 2


def is_wrapper(module: Any) -> bool:
    return isinstance(module, (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel))


def plain_name(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


class Layer:
    def __init__(self, module: Any, name: str, known: dict[int, Layer]) -> None:
        key = id(module)
        self.module = weakref.ref(module, lambda _: known.pop(key, None))
        self.path = name  # In its model; empty for the model itself.
        self.name = name or type(module).__name__
        self.line = ""
        self.replica: int | None = None


class Layers:
    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self.known: dict[int, Layer] = {}
        self.open: list[Layer] = []  # The calls that are being observed.
        self.forward_line = ""
        # The calls of the last full step that have weights, in order.
        self.operations: list[tuple[Layer, dict[str, Any]]] = []
        self.operations_step = -1
        self.packing: Any = None
        self.searches = 0

    def register(self, model: Any) -> None:
        while is_wrapper(model):
            self.known[id(model)] = Layer(model, "", self.known)
            self.known[id(model)].name = type(model.module).__name__
            model = model.module
        for name, module in model.named_modules():
            self.known[id(module)] = Layer(module, plain_name(name), self.known)

    def find(self, module: Any) -> Layer:
        if id(module) not in self.known:
            self.register(module)
        return self.known[id(module)]

    def parameter_names(self, parameters: list[Any]) -> list[str]:
        names = self.known_names()
        if len({names.get(id(one)) for one in parameters} - {None}) < len(parameters):
            self.search_for_models(set(map(id, parameters)))
            names = self.known_names()
        return [names.get(id(one), f"parameter {index}") for index, one in enumerate(parameters)]

    def search_for_models(self, parameters: set[int]) -> None:
        """We do not see the calls of a model in compiled code, nor a call of its forward method."""
        self.searches += 1
        objects = gc.get_objects() if self.searches <= MOST_SEARCHES else []
        modules = [one for one in objects if issubclass(type(one), torch.nn.Module)]
        inner = {id(child) for one in modules for child in vars(one).get("_modules", {}).values()}
        for one in modules:
            is_a_model = id(one) not in inner and "_modules" in vars(one)
            if is_a_model and not parameters.isdisjoint(map(id, one.parameters())):
                self.register(one)

    def known_names(self) -> dict[int, str]:
        names: dict[int, str] = {}
        for layer in list(self.known.values()):
            module = layer.module()
            for key, value in module._parameters.items() if module is not None else ():
                names.setdefault(id(value), f"{layer.path}.{key}" if layer.path else key)
        return names

    def record(self, layer: Layer, args: Any, step: int) -> None:
        if step != self.operations_step:
            self.operations, self.operations_step = [], step
        module = layer.module()
        if module is not None and module._parameters and len(self.operations) < MOST_OPERATIONS:
            self.operations.append((layer, operations.describe(layer, module, args)))

    def latest_operation(self) -> Any:
        """In a backward pass, the last layer whose weights have no gradient yet."""
        for layer, operation in reversed(self.operations):
            module = layer.module()
            weights = module.parameters(recurse=False) if module is not None else ()
            if not self.rank.steps.in_backward or any(
                one.requires_grad and one.is_leaf and one.grad is None for one in weights
            ):
                return operation
        return self.operations[-1][1] if self.operations else None


def calling(rank: Rank, args: Any, kwargs: Any) -> Observation:
    steps, layers = rank.steps, rank.steps.layers
    module, args = args[0], args[1:]
    if threading.get_ident() != rank.thread or steps.in_backward:
        if layers.packing is not None:
            layers.packing.note_call(module, args)
        return
    layer, depth = layers.find(module), len(layers.open)
    training = torch.is_grad_enabled()
    previous = None
    if depth == 0:
        previous = steps.enter("FORWARD" if training and module.training else "ASIDE")
        layer.line = places.line()
        if training and "line" not in steps.record.fact:
            places.LastUpdate.lines = {}
            layers.forward_line = steps.record.fact["line"] = layer.line
    layer.line = layer.line or places.line()
    if steps.number < FULL_STEPS:
        layers.record(layer, args, steps.number)
    # A frozen part that runs without gradients still feeds the step.
    reads = training or steps.times.phase == "FORWARD"
    if reads and (depth == 0 or steps.budget.depth == ANY_DEPTH):
        probe(rank, layer, "INPUT" if depth == 0 else "LAYER", "input", args, kwargs)
    counts = not is_wrapper(module)
    layers.open.append(layer)
    Depth.now += counts
    outcome = yield
    Depth.now -= counts
    del layers.open[depth:]
    if reads and counts:
        probe(rank, layer, "LAYER", "output", (outcome.result,), {})
    if outcome.error is not None:
        note_failure(module, args, outcome.error)
    if previous is not None:
        steps.enter(previous)


def probe(rank: Rank, layer: Layer, place: str, word: str, args: Any, kwargs: Any) -> None:
    steps = rank.steps
    found = [*tensors.floats_in(args[0] if len(args) == 1 else args), *tensors.floats_in(kwargs)]
    for key, tensor in found[: tensors.MOST_TENSORS]:
        steps.probe(tensor, True, place, f"{word}{key} of {layer.name}", layer.name, layer.line)
        if steps.number < FULL_STEPS:
            cost = steps.budget.cost(1, tensor.numel() * tensor.element_size())
            # The inputs of layers are the first thing to go.
            is_extra = place == "LAYER" and word == "input"
            steps.budget.layer_seconds[ANY_DEPTH if is_extra else Depth.now] += cost


def note_failure(module: Any, args: Any, error: BaseException) -> None:
    rank = ThisProcess.rank
    if rank is None or rank.compiling or not isinstance(error, Exception):
        return
    if rank.steps.in_backward:
        return  # Checkpointing ends its second forward pass with an exception.
    layer = rank.steps.layers.find(module)
    operation = operations.describe(layer, module, args)
    failures.note(rank, error, operation=operation, is_inside=True)


class Depth:
    now = 0  # Of the training thread's calls.


class Calls:
    plain: Any = None
    watched: Any = None


def install() -> None:
    from shakedown_watch.process.rank import start

    plain = torch.nn.Module._call_impl
    observed = wrap(plain, calling, starts=start)

    @functools.wraps(plain)
    @hide
    def watched(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return plain(*args, **kwargs)
        rank = ThisProcess.rank
        try:
            if rank is None:
                return observed(*args, **kwargs)
            steps = rank.steps
            steps.progress += 1
            is_too_deep = Depth.now > steps.budget.depth
            return (plain if is_too_deep else observed)(*args, **kwargs)
        except Exception as error:
            safely(note_failure, args[0], args[1:], error)
            raise

    Calls.plain, Calls.watched = plain, watched
    torch.nn.Module._call_impl = watched


def make_way_for_the_compiler() -> None:
    """From now on, only a compiled model and a wrapper for several GPUs are observed."""
    if torch.nn.Module._call_impl is not Calls.watched:
        return
    torch.nn.Module._call_impl = Calls.plain
    for name, module in list(sys.modules.items()):
        if name.startswith("torch._dynamo."):
            for key in [key for key, value in vars(module).items() if value is Calls.watched]:
                setattr(module, key, Calls.plain)
    torch._dynamo.eval_frame.OptimizedModule._call_impl = Calls.watched
    torch.nn.parallel.DistributedDataParallel._call_impl = Calls.watched


def before_compiling(compile_frame: Any) -> Any:
    @functools.wraps(compile_frame)
    def compiling(*args: Any, **kwargs: Any) -> Any:
        safely(make_way_for_the_compiler)
        rank = ThisProcess.rank
        if rank is None:
            return compile_frame(*args, **kwargs)
        rank.gap("Single layers: under torch.compile, only a model as a whole is read")
        previous = safely(rank.steps.enter, "ASIDE")
        rank.compiling += 1
        try:
            return compile_frame(*args, **kwargs)
        finally:
            rank.compiling -= 1
            safely(rank.steps.enter, previous or "DATA")

    return compiling

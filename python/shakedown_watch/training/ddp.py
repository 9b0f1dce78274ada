"""DistributedDataParallel: its collectives, which start in C++, and each rank's own gradients."""

from __future__ import annotations

import functools
import itertools
import weakref
from typing import TYPE_CHECKING, Any

import torch

from shakedown_watch.training import collectives, tensors
from shakedown_watch.wrapping import Observation, hide, observe, safely

if TYPE_CHECKING:
    from shakedown_watch.process.rank import Rank
    from shakedown_watch.training.weights import Model

MOST_UNUSED = 8
BUCKET_BYTES = 25 << 20


class Replica:
    """This rank's copy of one DDP module."""

    def __init__(self, rank: Rank, ddp: Any) -> None:
        self.rank = rank
        self.ddp = weakref.ref(ddp)
        group = rank.steps.groups.find(ddp.process_group)
        self.ranks = sorted(group.ranks)
        self.name = f"DDP {group.name}/{group.calls}"
        self.versions = 0
        self.model: Model | None = None
        self.places: list[tuple[Any, str]] = []
        self.refresh()
        self.differs_by_design = False
        self.armed = False  # The next backward pass averages the gradients.
        self.averaged = False
        self.reductions = 0
        self.has_rebuilt = False
        self.names: list[str] = []
        self.reduced: set[int] = set()
        self.size = 0
        self.arrived: set[int] = set()
        self.whole, self.every, self.line = True, 1, ""
        known = rank.steps.layers.known_names()
        for one in self.parameters():
            if one.requires_grad:
                hook = functools.partial(on_gradient, weakref.ref(self), len(self.names))
                # It runs after the job's own hooks, and before DDP's.
                one.register_post_accumulate_grad_hook(hook)
                self.names.append(known[id(one)])
                self.reduced.add(id(one))
                self.size += one.numel() * one.element_size()
        self.expected = len(self.names)

    def refresh(self) -> bool:
        """Returns whether the module's parameters are not those that it had."""
        ddp: Any = self.ddp()
        found: dict[int, tuple[Any, str]] = {}
        for path, module in ddp.module.named_modules() if ddp is not None else ():
            for key, value in module._parameters.items():
                names = (f"{path}.{key}", f"{path}.{key}".lstrip("."))
                if value is not None and not any(one in ddp.parameters_to_ignore for one in names):
                    found.setdefault(id(value), (weakref.ref(module), key))
        self.places = list(found.values())
        return self.model is not None and list(map(id, self.parameters())) != self.model.keys

    def parameters(self, anew: bool = False) -> list[Any]:
        if anew:
            self.refresh()
        owners = [(owner(), key) for owner, key in self.places]
        # A scripted module's parameters are in no dict.
        found = [
            one._parameters[key]
            for one, key in owners
            if one is not None and key in one._parameters
        ]
        return [one for one in found if one is not None]

    def next_name(self) -> str:
        self.versions += 1
        return f"{self.name}/{self.versions}"

    def peers(self) -> list[int]:
        if self.differs_by_design:
            self.rank.gap("Weights that differ between ranks: with local SGD, they are meant to")
        return [] if self.differs_by_design else self.ranks

    def begin_backward(self, line: str) -> None:
        budget = self.rank.steps.budget
        self.arrived.clear()
        self.line = line
        self.whole, self.every = (
            budget.fits(len(self.names), self.size),
            budget.every(len(self.names)),
        )

    def take_gradient(self, index: int, parameter: Any) -> None:
        steps, name = self.rank.steps, self.names[index]
        if self.rank.stopped or not steps.in_backward:
            return
        steps.progress += 1
        if self.armed and not self.arrived:
            group = self.ddp().process_group  # type: ignore[union-attr]
            bucket = {"bytes": min(self.size, BUCKET_BYTES), "type": tensors.type_of(parameter)}
            operation = "all-reduce of the gradients"
            steps.groups.report(group, operation, by_ddp=True, line=self.line, **bucket)
        self.arrived.add(index)
        if index % self.every == 0:
            for _, tensor in tensors.floats_in(parameter.grad):
                layer = name.rpartition(".")[0]
                steps.probe(tensor, self.whole, "GRADIENT", name + ".grad", layer, self.line)
        if self.armed and len(self.arrived) == self.expected:
            steps.enter("WAIT")

    def end_backward(self) -> None:
        ddp = self.ddp()
        if ddp is None or not self.armed or not self.arrived:
            return
        self.armed, self.averaged, self.expected = False, True, len(self.arrived)
        self.reductions += 1
        if self.expected < len(self.names) and not (ddp.find_unused_parameters or ddp.static_graph):
            names = [name for index, name in enumerate(self.names) if index not in self.arrived]
            unused = {"step": self.rank.steps.number, "line": self.rank.steps.layers.forward_line}
            self.rank.send(
                "unused", {**unused, "tensors": names[:MOST_UNUSED], "count": len(names)}
            )


@hide
def on_gradient(replica: weakref.ref[Replica], index: int, parameter: Any) -> None:
    if not torch.compiler.is_dynamo_compiling() and (alive := replica()) is not None:
        safely(alive.take_gradient, index, parameter)


def replica_of(rank: Rank, ddp: Any) -> Replica | None:
    return next((one for one in rank.steps.models.replicas if one.ddp() is ddp), None)


def constructing(rank: Rank, args: Any, kwargs: Any) -> Observation:
    ddp, module = args[0], args[1] if len(args) > 1 else kwargs.get("module")
    group = kwargs.get("process_group") or torch.distributed.GroupMember.WORLD
    ignores = hasattr(module, "_ddp_params_and_buffers_to_ignore")
    if isinstance(module, torch.nn.Module) and not ignores and "device_mesh" not in kwargs:
        for one in itertools.islice(module.parameters(), 1):
            rank.steps.find_device(one)
        sizes = [one.numel() for one in module.parameters() if one.requires_grad]
        size = f"of {len(sizes)} parameters with {sum(sizes)} elements"
        rank.steps.groups.report(group, "set-up", arguments=size, by_ddp=True)
    yield from collectives.waiting(rank, args, kwargs)
    if hasattr(ddp, "reducer"):
        rank.steps.layers.register(ddp)
        rank.steps.models.replicas.append(Replica(rank, ddp))


def beginning_forward(rank: Rank, args: Any, kwargs: Any) -> Observation:
    ddp, replica = args[0], replica_of(rank, args[0])
    if replica is None:
        return
    training = torch.is_grad_enabled()
    rebuilds = training and replica.reductions > 0 and not replica.has_rebuilt
    replica.has_rebuilt = replica.has_rebuilt or rebuilds
    replica.armed = replica.armed or (training and ddp.require_backward_grad_sync)
    if ddp.will_sync_module_buffers() or (rebuilds and not ddp.find_unused_parameters):
        rank.steps.groups.report(ddp.process_group, "broadcast before forward", by_ddp=True)
    elif not ddp._join_config.enable:
        return
    yield from collectives.waiting(rank, args, kwargs)


def hooking(rank: Rank, args: Any, kwargs: Any) -> Observation:
    yield
    rank.steps.models.has_python_hook = True
    hook, replica = args[2] if len(args) > 2 else kwargs.get("hook"), replica_of(rank, args[0])
    if replica is not None and "localSGD" in getattr(hook, "__name__", ""):
        replica.differs_by_design = True


def entering_join(rank: Rank, args: Any, kwargs: Any) -> Observation:
    if args[0]._enable:
        rank.steps.groups.muted += 1
    yield


def leaving_join(rank: Rank, args: Any, kwargs: Any) -> Observation:
    if not args[0]._enable:
        return
    yield from collectives.waiting(rank, args, kwargs)
    steps = rank.steps
    steps.groups.muted -= 1
    steps.end_join()
    for model in steps.models.all():
        model.end_join()
    for replica in steps.models.replicas:
        replica.reductions, replica.has_rebuilt = 0, True
    rank.gap("The order of the collectives within join()")


def install() -> None:
    from torch.distributed.algorithms.join import Join

    ddp = torch.nn.parallel.DistributedDataParallel
    observe(ddp, "__init__", constructing)
    observe(ddp, "_pre_forward", beginning_forward)
    observe(ddp, "register_comm_hook", hooking)
    observe(Join, "__enter__", entering_join)
    observe(Join, "__exit__", leaving_join)

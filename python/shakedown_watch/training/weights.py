"""The weights that optimizers update: whether they are finite, and their checksums."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import torch

from shakedown_watch.process import places
from shakedown_watch.training import tensors
from shakedown_watch.training.budget import FULL_STEPS

if TYPE_CHECKING:
    from shakedown_watch.process.rank import Rank
    from shakedown_watch.training.ddp import Replica

FEW = 4  # Tensors whose samples are read after every update.
# Each join() block, after which all ranks count alike again, begins at a multiple of this.
KEYS_OF_A_JOIN = 1 << 40


def parameters_of(optimizer: Any) -> list[Any]:
    return [one for group in optimizer.param_groups for one in group["params"]]


def peers_of(parameter: Any) -> list[int] | None:
    """The ranks that have the same part of a DTensor."""
    if not hasattr(parameter, "placements"):
        return None
    for axis, placement in enumerate(parameter.placements):
        if placement.is_replicate() and parameter.device_mesh.size(axis) > 1:
            group = parameter.device_mesh.get_group(axis)
            return sorted(torch.distributed.get_process_group_ranks(group))
    return []


class Model:
    """The weights of one DDP module, or those of one optimizer that no DDP module has.

    It keeps no tensor alive, and has no weak reference to one, which would make swap_tensors fail.
    """

    def __init__(self, rank: Rank, name: str, replica: Replica | None, optimizer: Any) -> None:
        self.rank = rank
        self.name = name
        self.replica = replica
        self.optimizer = weakref.ref(optimizer) if optimizer is not None else lambda: None
        self.keys: list[int] = []  # The ids of its parameters.
        self.names: list[str] = []
        self.compared: list[int] = []
        self.size = 0
        self.key = rank.steps.joins * KEYS_OF_A_JOIN
        self.history = 0
        self.digests: dict[str, Any] | None = None  # Of the update that is running.
        self.is_in_detail = False
        self.is_due = False
        self.has_news = False

    def parameters(self) -> list[Any]:
        if self.replica is not None:
            return self.replica.parameters()
        optimizer, wanted = self.optimizer(), set(self.keys)
        return [one for one in parameters_of(optimizer) if id(one) in wanted] if optimizer else []

    def introduce(self, parameters: list[Any], beside_ddp: Replica | None) -> None:
        self.keys = [id(one) for one in parameters]
        self.names = self.rank.steps.layers.parameter_names(parameters)
        own = [one for one in map(tensors.local, parameters) if one is not None]
        self.size = sum(one.numel() * one.element_size() for one in own)
        self.compared = list(range(len(parameters)))
        replica, shared = self.replica or beside_ddp, [peers_of(one) for one in parameters]
        peers, replicated = list(range(self.rank.size)), replica is not None
        if any(one is not None for one in shared):
            peers = max(
                (one or [] for one in shared), key=lambda one: (bool(one), shared.count(one))
            )
            self.compared = [index for index, one in enumerate(shared) if one == peers]
            replicated = True
            if not peers or len(self.compared) < len(parameters):
                self.rank.gap("Weights that differ between ranks: a shard has no copy to compare")
        elif replica is not None:
            peers = replica.peers()
        if len(peers) < 2:
            self.compared = []
        reduced = self.replica.reduced if self.replica else set() if beside_ddp else set(self.keys)
        model = {"name": self.name, "peers": peers, "replicated": replicated, "bytes": self.size}
        model["tensors"] = [self.names[index] for index in self.compared]
        model["unreduced"] = [
            place for place, index in enumerate(self.compared) if self.keys[index] not in reduced
        ]
        self.rank.send("model", model)

    def digest(self, parameters: list[Any]) -> list[Any]:
        return [tensors.digest(tensors.local(parameters[index])) for index in self.compared]

    def probe(self, parameters: list[Any], place: str, whole: bool, every: int, line: str) -> None:
        suffix = ".grad" if place == "GRADIENT" else ""
        named = list(zip(self.names, parameters))[::every]
        for name, value in reversed(named) if suffix else named:  # In the order of their pass.
            for _, tensor in tensors.floats_in(value):
                layer = name.rpartition(".")[0]
                self.rank.steps.probe(tensor, whole, place, name + suffix, layer, line)

    def start_digests(self, parameters: list[Any]) -> dict[str, Any]:
        steps = self.rank.steps
        steps.record.fact["checked_bytes"] += self.size
        digests = {"model": self.name, "key": self.key, "step": steps.number}
        digests.update(history=self.history, before=self.digest(parameters), gradients=[], after=[])
        return digests

    def begin_update(self) -> None:
        """The weights are compared as the step has used them. A job may change them in between."""
        parameters, budget = self.parameters(), self.rank.steps.budget
        count = len(self.keys)
        if len(parameters) != count or tensors.is_being_traced():
            self.is_due = self.is_in_detail = False
            return
        self.is_in_detail = self.key < FULL_STEPS or budget.fits(5 * count, 5 * self.size)
        self.is_due = self.is_in_detail or self.key % budget.period(2 * count, self.size) == 0
        if self.is_in_detail:
            self.probe(parameters, "OLD_WEIGHT", True, 1, "")
        if self.is_due and self.compared:
            self.digests = self.start_digests(parameters)

    def end_update(self, optimizer: Any) -> None:
        steps, parameters = self.rank.steps, self.parameters()
        digests, self.digests = self.digests, None
        self.key += 1
        self.has_news = True
        if len(parameters) != len(self.keys):
            self.rank.gap("The weights: the job has replaced some of an optimizer's parameters")
            return
        line = places.line()
        whole = self.is_in_detail or steps.suspicious
        every = 1 if whole or self.is_due else max(1, len(parameters) // FEW)
        self.probe(parameters, "NEW_WEIGHT", whole, every, line)
        steps.record.fact["weights_read"] = every == 1
        if digests is None:
            return
        if self.is_in_detail:
            digests["gradients"] = self.digest([one.grad for one in parameters])
            digests["after"] = self.digest(parameters)
        if optimizer is not None:
            digests["rates"] = describe_rates(optimizer)
        if self.replica is not None:
            digests.update(reductions=self.replica.reductions, averaged=self.replica.averaged)
        digests.update(forward_line=steps.layers.forward_line, update_line=line)
        steps.record.weights.append(digests)

    def end_join(self) -> None:
        self.history = hash((self.history, self.key))
        self.key = self.rank.steps.joins * KEYS_OF_A_JOIN


def describe_rates(optimizer: Any) -> str:
    rates = [group.get("lr") for group in optimizer.param_groups[:8]]
    return ", ".join(repr(float(one)) for one in rates if isinstance(one, (int, float)))


class Models:
    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self.replicas: list[Replica] = []
        self.of_optimizers: weakref.WeakKeyDictionary[Any, tuple[Any, list[Model]]] = (
            weakref.WeakKeyDictionary()
        )
        self.count = 0
        self.has_python_hook = False

    def live_replicas(self) -> list[Replica]:
        self.replicas = [one for one in self.replicas if one.ddp() is not None]
        return self.replicas

    def all(self) -> list[Model]:
        models = [one for _, own in self.of_optimizers.values() for one in own if not one.replica]
        return models + [one.model for one in self.live_replicas() if one.model is not None]

    def of_replica(self, replica: Replica) -> Model:
        if replica.model is None or replica.refresh():
            self.rank.steps.layers.register(replica.ddp())
            replica.model = Model(self.rank, replica.next_name(), replica, None)
            replica.model.introduce(replica.parameters(), None)
        return replica.model

    def of(self, optimizer: Any) -> list[Model]:
        parameters = parameters_of(optimizer)
        state = (len(parameters), [id(one) for one in self.live_replicas()])
        known, models = self.of_optimizers.get(optimizer, (None, []))
        if known == state:
            return models
        keys = {id(one) for one in parameters}
        replicas = [one for one in self.replicas if keys & set(map(id, one.parameters(anew=True)))]
        models = [self.of_replica(one) for one in replicas]
        taken = {key for model in models for key in model.keys}
        rest = [one for one in parameters if id(one) not in taken]
        if rest:
            self.count += 1
            models.append(Model(self.rank, f"optimizer {self.count}", None, optimizer))
            models[-1].introduce(rest, replicas[0] if replicas else None)
        self.of_optimizers[optimizer] = (state, models)
        return models

    def probe_gradients(self, line: str) -> None:
        """Without DDP, they are still the rank's own when the backward pass has ended."""
        budget = self.rank.steps.budget
        for model in self.all():
            if model.replica is None:
                gradients = [one.grad for one in model.parameters()]
                whole, every = budget.fits(len(gradients), model.size), budget.every(len(gradients))
                model.probe(gradients, "GRADIENT", whole, every, line)

    def digest_what_is_left(self) -> None:
        for model in self.all():
            parameters = model.parameters()
            if model.has_news and model.compared and len(parameters) == len(model.keys):
                self.rank.steps.record.weights.append(
                    {**model.start_digests(parameters), "last": True}
                )
            model.has_news = False

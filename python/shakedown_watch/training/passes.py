"""Backward passes and updates, and which of them ends a step."""

from __future__ import annotations

import threading
import weakref
from typing import Any, ClassVar

import torch

from shakedown_watch.process import failures, places
from shakedown_watch.process.rank import Rank, start
from shakedown_watch.training import tensors
from shakedown_watch.training.weights import parameters_of
from shakedown_watch.wrapping import Observation, observe, wrap

MOST_UPDATES_OF_A_STEP = 16


class Optimizers:
    """With several optimizers, the one that was the last to begin its work ends each step."""

    made: ClassVar[weakref.WeakSet[Any]] = weakref.WeakSet()
    seen: ClassVar[weakref.WeakSet[Any]] = weakref.WeakSet()
    last: weakref.ref[Any] | None = None
    updates = 0  # In all,
    in_this_step = 0  # and since a step ended.
    running = False

    @classmethod
    def ends_the_step(cls, optimizer: Any) -> bool:
        last = cls.last() if cls.last else None
        cls.updates += 1
        cls.in_this_step += 1
        ends = last is None or last is optimizer or cls.in_this_step >= MOST_UPDATES_OF_A_STEP
        if optimizer not in cls.seen:
            cls.seen.add(optimizer)
            cls.last = weakref.ref(optimizer)
            own = set(map(id, parameters_of(optimizer)))
            ends = ends or any(id(one) in own for one in parameters_of(last))
        if ends:
            cls.last, cls.in_this_step = weakref.ref(optimizer), 0
        return ends


def making_an_optimizer(rank: Rank, args: Any, kwargs: Any) -> Observation:
    if (yield).error is None:
        Optimizers.made.add(args[0])


def backward(rank: Rank, args: Any, kwargs: Any) -> Observation:
    steps = rank.steps
    if steps.in_backward:
        return  # Reentrant checkpointing runs one within another.
    rank.thread = threading.get_ident()
    places.LastUpdate.lines = {}
    line = places.line()
    previous = steps.enter("BACKWARD")
    for _, loss in tensors.floats_in(args[0] if args else kwargs.get("tensors")):
        steps.probe(loss, True, "LOSS", "loss", "", line)
    replicas = steps.models.live_replicas()
    for replica in replicas:
        replica.begin_backward(line)
    steps.in_backward = True
    outcome = yield
    failures.note(rank, outcome.error)
    steps.in_backward = False
    steps.enter(previous)
    if outcome.error is not None:
        return
    for replica in replicas:
        replica.end_backward()
    for optimizer in list(Optimizers.made) if not Optimizers.updates else ():
        steps.models.of(optimizer)
    steps.models.probe_gradients(line)
    if not Optimizers.made and not Optimizers.updates:
        end_step_without_an_optimizer(rank)


def end_step_without_an_optimizer(rank: Rank) -> None:
    """The job updates its weights by hand, some time before the next backward pass."""
    steps = rank.steps
    for replica in steps.models.replicas:
        if not replica.ddp().require_backward_grad_sync:  # type: ignore[union-attr]
            return
        model = replica.model or steps.models.of_replica(replica)
        model.begin_update()
        model.end_update(None)
        replica.averaged = False
    steps.end()


def updating(rank: Rank, args: Any, kwargs: Any) -> Observation:
    steps, optimizer = rank.steps, args[0]
    if Optimizers.running:
        return  # One optimizer calls another.
    if steps.in_backward:
        rank.gap("Updates within the backward pass: their weights are not read")
        return
    if type(optimizer).__name__ == "PostLocalSGDOptimizer":
        for replica in steps.models.replicas:
            replica.differs_by_design = True
    Optimizers.running = True
    previous = steps.enter("OPTIMIZER")
    models = steps.models.of(optimizer)
    for model in models:
        model.begin_update()
    outcome = yield
    Optimizers.running = False
    failures.note(rank, outcome.error)
    if outcome.error is None:
        for model in models:
            model.end_update(optimizer)
    steps.enter(previous)
    if outcome.error is None:
        count_update(rank, optimizer)


def count_update(rank: Rank, optimizer: Any) -> None:
    if Optimizers.ends_the_step(optimizer):
        for replica in rank.steps.models.replicas:
            replica.averaged = False
        rank.steps.end()


def scaled_updating(rank: Rank, args: Any, kwargs: Any) -> Observation:
    """A step that the scaler skips is a step too."""
    before = Optimizers.updates
    if (yield).error is None and Optimizers.updates == before:
        rank.steps.record.fact["weights_read"] = True  # They are as they were.
        optimizer = args[1] if len(args) > 1 else kwargs["optimizer"]
        count_update(rank, getattr(optimizer, "optimizer", optimizer))


def saving(rank: Rank, args: Any, kwargs: Any) -> Observation:
    if rank.is_training_thread():
        rank.steps.times.line.timed = False  # Each rank may have more or less to save.
        previous = rank.steps.enter("ASIDE")
        yield
        rank.steps.enter(previous)


def beginning_capture(rank: Rank, args: Any, kwargs: Any) -> Observation:
    """No thread may ask CUDA about an event while a graph is captured."""
    with rank.steps.lock:
        tensors.Capture.open += 1
    if (yield).error is not None:
        tensors.Capture.open -= 1


def ending_capture(rank: Rank, args: Any, kwargs: Any) -> Observation:
    yield
    tensors.Capture.open = max(tensors.Capture.open - 1, 0)


def install() -> None:
    optimizer = torch.optim.Optimizer
    add_hooks = optimizer.profile_hook_step  # PyTorch gives it the step of every class.
    optimizer.profile_hook_step = staticmethod(lambda step: add_hooks(wrap(step, updating, start)))
    observe(optimizer, "__init__", making_an_optimizer, start)
    observe(torch.autograd, "backward", backward, start)
    observe(torch.amp.GradScaler, "step", scaled_updating)
    observe(torch.serialization, "save", saving)
    torch.save = torch.serialization.save
    observe(torch.cuda.CUDAGraph, "capture_begin", beginning_capture, start)
    observe(torch.cuda.CUDAGraph, "capture_end", ending_capture)

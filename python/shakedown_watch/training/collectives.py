"""The collectives that a rank calls. Each is reported before it runs, since it may never return."""

from __future__ import annotations

import inspect
import sys
from typing import TYPE_CHECKING, Any

import torch

from shakedown_watch.process import failures, places
from shakedown_watch.training import tensors
from shakedown_watch.wrapping import Observation, Observer, observe

if TYPE_CHECKING:
    from shakedown_watch.process.rank import Rank

# For each, the argument whose size and type must be equal on all ranks. No version of PyTorch
# has all of these.
SIZED_BY = {
    "all_reduce": "tensor",
    "all_reduce_coalesced": "tensors",
    "reduce": "tensor",
    "broadcast": "tensor",
    "all_gather": "tensor_list",
    "all_gather_into_tensor": "output_tensor",
    "all_gather_single": "output_tensor",
    "all_gather_coalesced": "",
    "reduce_scatter_single": "input",
    "gather_single": "",
    "gather_into_tensor": "",
    "reduce_scatter": "input_list",
    "reduce_scatter_tensor": "input",
    "gather": "tensor",
    "scatter": "tensor",
    "all_to_all": "",
    "all_to_all_single": "",
    "barrier": "",
    "monitored_barrier": "",
    "all_gather_object": "",
    "gather_object": "",
    "broadcast_object_list": "",
    "scatter_object_list": "",
}
BETWEEN_TWO = ("send", "recv", "send_object_list", "recv_object_list")


class Group:
    def __init__(self, name: str, ranks: list[int]) -> None:
        self.name = name
        self.ranks = ranks
        self.calls = 0


class Groups:
    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self.generation = 0
        self.known: dict[str, Group] = {}
        self.muted = 0  # While calls need not match: within another, or under join().

    def begin_anew(self) -> None:
        self.generation += 1
        self.known.clear()

    def find(self, group: Any) -> Group:
        if group.group_name not in self.known:
            ranks = torch.distributed.get_process_group_ranks(group)
            name = f"{self.generation}/{group.group_name}/{min(ranks)}"
            self.known[group.group_name] = Group(name, ranks)
            self.rank.send("group", {"name": name, "ranks": sorted(ranks)})
        return self.known[group.group_name]

    def report(self, group: Any, operation: str, **more: Any) -> None:
        if self.muted or not isinstance(group, torch.distributed.ProcessGroup) or group.size() < 2:
            return
        known = self.find(group)
        call = {"group": known.name, "index": known.calls, "operation": operation}
        call.update(step=self.rank.steps.number, line=places.line(), sequence=sequence_of(group))
        call.update(more, after_update=places.LastUpdate.precedes(places.outwards(sys._getframe())))
        known.calls += 1
        self.rank.send("call", call)


def sequence_of(group: Any) -> int | None:
    try:
        return int(group._get_sequence_number_for_group())
    except RuntimeError:  # Only NCCL, Gloo and UCC count.
        return None


def describe(name: str, given: dict[str, Any]) -> dict[str, Any]:
    value: Any = given.get(SIZED_BY[name])
    parts = [one for one in (value if isinstance(value, list) else [value]) if torch.is_tensor(one)]
    words, more = [], {}
    if parts:
        count, kind = sum(one.numel() for one in parts), tensors.type_of(parts[0])
        words.append(f"of {count} {kind}")
        more = {"bytes": count * parts[0].element_size(), "type": kind}
    operator: Any = getattr(given.get("op"), "op", given.get("op"))
    if getattr(operator, "name", "SUM") != "SUM":
        words.append(f"with {operator.name}")
    root = given.get("src", given.get("dst"))
    if isinstance(root, int) and root != 0:
        words.append(f"with rank {root} as the root")
    return {"arguments": " ".join(words), **more}


def waiting(rank: Rank, args: Any, kwargs: Any) -> Observation:
    if not rank.is_training_thread():
        return
    steps = rank.steps
    if steps.in_backward and steps.times.phase == "WAIT" and steps.models.has_python_hook:
        steps.times.rename("SEND")
    previous = steps.enter("WAIT")
    steps.groups.muted += 1
    outcome = yield
    steps.groups.muted -= 1
    failures.note(rank, outcome.error)
    steps.enter("WAIT" if previous == "SEND" else previous)


def observer_of(name: str, parameters: list[str]) -> Observer:
    def calling(rank: Rank, args: Any, kwargs: Any) -> Observation:
        if not rank.is_training_thread():
            return
        steps, given = rank.steps, dict(zip(parameters, args), **kwargs)
        failures.note_if_cleaning_up(rank)
        # A communication hook's calls come from several threads, in no fixed order.
        if not (steps.in_backward and steps.models.has_python_hook):
            group = given.get("group")
            world = torch.distributed.GroupMember.WORLD
            steps.groups.report(world if group is None else group, name, **describe(name, given))
        if steps.in_backward and name.startswith("reduce_scatter_"):
            probe_gradients(rank, given.get("input"))
        yield from waiting(rank, args, kwargs)

    return calling


def observer_between_two(name: str) -> Observer:
    def calling(rank: Rank, args: Any, kwargs: Any) -> Observation:
        if rank.is_training_thread() and not rank.steps.groups.muted:
            rank.send("call", {"operation": name, "step": rank.steps.number, "line": places.line()})
        yield from waiting(rank, args, kwargs)

    return calling


def probe_gradients(rank: Rank, value: Any) -> None:
    """FSDP's last copy of a rank's own gradients."""
    for _, tensor in tensors.floats_in(value):
        steps = rank.steps
        whole = steps.budget.fits(16, 16 * tensor.numel() * tensor.element_size())
        steps.probe(tensor, whole, "GRADIENT", "gradients that FSDP sends", "", places.line())


def observe_all(c10d: Any) -> None:
    for name in SIZED_BY:
        if hasattr(c10d, name):
            parameters = list(inspect.signature(getattr(c10d, name)).parameters)
            observe(c10d, name, observer_of(name, parameters))
    for name in BETWEEN_TWO:
        if hasattr(c10d, name):
            observe(c10d, name, observer_between_two(name))

"""Runs the forward pass again down its other branches, and says how each differs."""

from __future__ import annotations

import contextlib
import io
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from .. import Refusal
from ..idioms.experts import find_mixtures
from ..idioms.groups import Graph
from ..model.subject import Subject
from ..trace.calls import Node, Seen, Site, Trace, attributes, replaced
from ..trace.gradients import backward_of
from ..trace.notes import MASK, Notes, Omission, collective
from ..trace.steering import TESTS, Endless, Steering

MOST_PASSES = 48
LATE_STEP = 10**6


class Path(NamedTuple):
    """What one pass did."""

    trained: frozenset[torch.Tensor]
    kernels: frozenset[tuple[str, str]]
    collectives: list[tuple[str, str]]
    masked: list[str]  # The modules whose attention had a mask that depends on the data.
    digest: int  # Of all its calls, with their arguments.
    only_mixtures: bool  # Whether each of its choices of a top few is a known mixture's.


@dataclass
class Branch:
    cause: str
    place: str
    paths: list[Path]  # The first is the one that was imported.
    is_exact: bool = False  # The workload holds for every path that it is meant for.

    @property
    def optional(self) -> set[torch.Tensor]:
        """What gets a gradient on some paths only."""
        sets = [set(path.trained) for path in self.paths]
        return set.union(*sets) - set.intersection(*sets)

    @property
    def optional_collectives(self) -> list[tuple[str, str]]:
        every = dict.fromkeys(one for path in self.paths for one in path.collectives)
        return [one for one in every if len({p.collectives.count(one) for p in self.paths}) > 1]


@dataclass
class Exploration:
    branches: list[Branch] = field(default_factory=list)
    untried: list[str] = field(default_factory=list)
    reused_graph: list[str] = field(default_factory=list)  # The attributes that hold on to it.
    second_step_error: str = ""

    def add_notes(self, notes: Notes) -> None:
        for branch in self.branches:
            first, *others = branch.paths
            for name, place in (one for path in others for one in path.collectives):
                notes.add(collective(name), place)
            if branch.is_exact:
                continue
            for name in (one for path in others for one in path.masked if one not in first.masked):
                notes.add(MASK, name)
            if any(path.kernels - first.kernels for path in others):
                text = f"a branch depends on {branch.cause}, and only one side was imported"
                notes.add(Omission(text), branch.place)
            elif branch.cause != "the step" or branch.optional:
                notes.add(f"a value that depends on {branch.cause} is fixed", branch.place)
        if self.untried:
            notes.add(Omission("there are too many branches to try them all"), *self.untried)
        if self.second_step_error:
            notes.add(Omission("only the first step could be traced"), self.second_step_error)


def path_of(trace: Trace) -> Path:
    computing = (call for call in trace.calls if any(seen.flows for seen in call.outputs))
    kernels = frozenset((call.scope.name, call.name) for call in computing)
    attention = (call for call in trace.calls if call.name == "scaled_dot_product_attention")
    masks = ((call.scope.name, call.arg(3, "attn_mask")) for call in attention)
    masked = [name for name, mask in masks if mask and mask.varies]
    choices = sum(call.name == "topk" for call in trace.calls)
    mixtures = choices > 0 and bool(trace.forks) and len(find_mixtures(Graph(trace))) == choices
    trained = frozenset(backward_of(trace).counts)
    return Path(trained, kernels, trace.collectives, masked, digest_of(trace), mixtures)


def digest_of(trace: Trace) -> int:
    places: dict[Seen, int] = {}

    def name(seen: Seen) -> Any:
        return seen.name or places.setdefault(seen, len(places))

    calls = [(call.name, call.args, call.kwargs, call.outputs) for call in trace.calls]
    return hash(repr(replaced([list(trace.inputs.values()), calls, trace.outputs], Seen, name)))


def is_exact(site: Site, paths: list[Path], steering: Steering) -> bool:
    """Whether the other ways of a fork take nothing from what the workload claims."""
    name, reads = site.key[-1], steering.reads.get(site)
    if reads and not any(seen.varies for seen in reads):  # It asks whether there is padding.
        return True
    if name == "topk":
        return len(paths) > len(site.ways) and all(path.only_mixtures for path in paths)
    # A test that only warns or raises.
    return name in TESTS and site.cause == "the data" and len({one.digest for one in paths}) == 1


def keeps_tensors(node: Node) -> bool:
    return any(name.startswith("_raw_saved") for name in dir(node))


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """What a model says in a forced pass, such as "NaN found", is not true."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


class Explorer:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.found = Exploration()
        self.first = self.usual = path_of(subject.first)
        self.passes = 0
        self.counters: list[str] = []
        self.most_calls = (
            1000 + 4 * subject.steering.calls + 40 * len(list(subject.model.modules()))
        )
        self.known: set[Site] = set()

    def explore(self) -> Exploration:
        subject = self.subject
        steps = Branch("the step", ", ".join(subject.changed[:3]), [self.first])
        if subject.changed:
            self.take_second_step(steps)
        self.try_forks(subject.steering, self.usual)
        if subject.changed and not self.found.second_step_error:
            self.skip_ahead()
            steps.paths += [path for path, _ in self.try_pass({})]
            self.found.branches.append(steps)
        return self.found

    def take_second_step(self, steps: Branch) -> None:
        subject = self.subject
        earlier = backward_of(subject.first).nodes
        holders, before = subject.holders_of_a_graph(), self.numbers()
        try:
            with silence():
                second = subject.trace(Steering())
        except Refusal as refusal:
            self.found.second_step_error = str(refusal)
            return
        if any(map(keeps_tensors, earlier & backward_of(second).nodes)):
            self.found.reused_graph = holders or subject.changed
        after = self.numbers()
        self.counters = [name for name in before if after.get(name) == before[name] + 1]
        self.usual = path_of(second)
        steps.paths.append(self.usual)

    def numbers(self) -> dict[str, Any]:
        """What may count the steps, among all that the first one changed."""
        model = self.subject.model
        values = dict((*attributes(model), *model.named_buffers()))
        found = {name: values.get(name) for name in self.subject.changed}
        scalars = {
            k: v + 0 for k, v in found.items() if isinstance(v, torch.Tensor) and v.numel() == 1
        }
        return scalars | {name: one for name, one in found.items() if type(one) is int}

    def skip_ahead(self) -> None:
        """Moves the model's counters past any warm-up."""
        for name, value in self.numbers().items():
            if name in self.counters:
                owner, _, attribute = name.rpartition(".")
                setattr(self.subject.model.get_submodule(owner), attribute, value + LATE_STEP)

    def try_pass(self, forced: dict[Site, Any]) -> list[tuple[Path, Steering]]:
        """Nothing, if the model refuses that way, as a check of its inputs does."""
        self.passes += 1
        steering = Steering(forced, self.most_calls)
        try:
            with silence():
                return [(path_of(self.subject.trace(steering)), steering)]
        except (Refusal, Endless):
            return []

    def try_forks(self, steering: Steering, usual: Path) -> None:
        """Those that this pass was the first to reach."""
        forks = {site: place for site, place in steering.forks.items() if site not in self.known}
        self.known.update(forks)
        for site, place in forks.items():
            ways = [way for way in site.ways if steering.taken.get(site) != {way}]
            if self.passes + len(ways) > MOST_PASSES:
                self.found.untried.append(place)
                continue
            passes = [one for way in ways for one in self.try_pass(steering.forced | {site: way})]
            paths = [usual, *(path for path, _ in passes)]
            exact = is_exact(site, paths, steering)
            self.found.branches.append(Branch(site.cause, place, paths, exact))
            for path, other in passes:
                self.try_forks(other, path)

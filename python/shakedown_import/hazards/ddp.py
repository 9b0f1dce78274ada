"""The bugs that DistributedDataParallel would meet in the model: its error, why, and the fix."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import nn

from ..model.distributed import BROADCAST
from ..model.placeholders import PRODUCTS
from ..model.subject import Subject
from ..trace.calls import Call, held, leaves
from ..trace.gradients import backward_from, find_cuts, outputs_of, stops_gradient
from ..trace.notes import listed
from .branches import Exploration

MOST_NAMES = 8
UNFINISHED = "Expected to have finished reduction in the prior iteration before starting a new one"
READY_TWICE = "Expected to mark a variable ready only once"
FIND_UNUSED = "give DDP find_unused_parameters=True"
OR = '" or "'  # Between two errors, each of which `raises` is to quote.
NOT_REENTRANT = "give checkpoint use_reentrant=False"


class Hazard(NamedTuple):
    text: str
    only_under_ddp: bool = True


def raises(error: str, why: str, fix: str, only_under_ddp: bool = True) -> Hazard:
    who = "DDP" if only_under_ddp else "The backward pass, also under DDP,"
    return Hazard(f'{who} will raise "{error}", because {why}. Fix: {fix}.', only_under_ddp)


def drifts(names: list[str], why: str, fix: str) -> Hazard:
    return Hazard(
        f"DDP will raise nothing, but it will not average the gradients of "
        f"{listed(names, MOST_NAMES)}, because {why}. They will differ between the ranks, or never "
        f"be trained. Fix: {fix}."
    )


class Hazards:
    def __init__(self, subject: Subject, exploration: Exploration) -> None:
        self.subject, self.trace, self.exploration = subject, subject.first, exploration
        self.backward = subject.backward
        self.watched = subject.watched
        self.cuts = find_cuts(self.trace)
        self.causes: set[Call] = set()  # The calls that stop a gradient which DDP waits for.

    def find(self) -> list[Hazard]:
        kinds = (self.refused, self.unused, self.branching, self.marked_twice, self.sparse)
        return [one for kind in (*kinds, self.overwritten, self.unregistered) for one in kind()]

    def name(self, parameters: Iterable[torch.Tensor]) -> str:
        among = set(parameters)
        return listed((one.name for key, one in self.watched.items() if key in among), MOST_NAMES)

    def refused(self) -> Iterator[Hazard]:
        """As DDP is made."""
        if self.subject.lazy:
            yield raises(
                "Modules with uninitialized parameters can't be used",
                f"lazy modules have not been run yet: {listed(self.subject.lazy, MOST_NAMES)}",
                "run one forward pass before you wrap the model, also in what you import",
            )
        if not any(one.requires_grad for one in self.trace.model.parameters()):
            yield raises(
                "DistributedDataParallel is not needed when a module doesn't have any parameter "
                "that requires a gradient",
                "all parameters are frozen",
                "unfreeze those that are to be trained, or do not wrap this model",
            )
        buffers = self.subject.broadcast
        if sparse := [name for name, one in buffers.items() if one.is_sparse]:
            yield raises(
                "No support for sparse tensors",
                f"it cannot broadcast a sparse buffer: {listed(sparse)}",
                "keep the tensor dense, or as a plain attribute",
            )
        if shared := [name for name, one in buffers.items() if repeats_elements(one)]:
            yield raises(
                "more than one element of the written-to tensor refers to a single memory location",
                f"it cannot broadcast into a buffer that was made with expand: {listed(shared)}",
                "call .clone() on it before register_buffer",
            )

    def unused(self) -> Iterator[Hazard]:
        counts = self.backward.counts
        optional = set().union(*(self.alike(one.optional) for one in self.exploration.branches))
        groups: dict[tuple[str, str], list[torch.Tensor]] = {}
        for parameter, one in self.watched.items():
            if parameter not in counts and parameter not in optional and (one.waits or not counts):
                groups.setdefault(self.explain(one.name), []).append(parameter)
        for (why, fix), parameters in groups.items():
            why = f"no gradient reaches {self.name(parameters)}: {why}"
            if self.backward.counts:
                yield raises(UNFINISHED, why, fix)
            else:
                error = "element 0 of tensors does not require grad and does not have a grad_fn"
                yield raises(error, why, fix.removesuffix(f", or {FIND_UNUSED}"), False)

    def explain(self, name: str) -> tuple[str, str]:
        """Why that parameter gets no gradient, and the fix."""
        end = self.cuts.get(name)
        otherwise = f"freeze them with requires_grad_(False), or {FIND_UNUSED}"
        if end is None:
            return "forward never uses them", f"remove them, or {otherwise}"
        for segment in (one for one in self.trace.segments if one.node is None):
            if any(seen.name == name for call in segment.calls for seen in call.operands):
                why = f"no input of the reentrant checkpoint at {segment.place} requires a gradient"
                return why, NOT_REENTRANT
        if not stops_gradient(end):
            why = f"what they compute, last at {end.place}, is no part of the loss"
            return why, f"add it to the loss, or {otherwise}"
        self.causes.add(end)
        if end.within and not end.records_gradient:
            why = f"the autograd function {end.within} uses them at {end.place}, but not as inputs"
            return why, f"pass them to {end.within}.apply, or {otherwise}"
        cut = f"`{end.name}`" if end.records_gradient else "torch.no_grad()"
        return f"{cut} at {end.place} cuts them off", f"let the gradient through, or {otherwise}"

    def alike(self, optional: set[torch.Tensor]) -> set[torch.Tensor]:
        """With the unused members of the same lists of modules, which no forced pass picked."""
        found = set(optional)
        for module in self.trace.model.modules():
            if isinstance(module, (nn.ModuleList, nn.ModuleDict)):
                members = [set(child.parameters()) for child in module.children()]
                if any(member and member <= optional for member in members):
                    found.update(*(one for one in members if one.isdisjoint(self.backward.counts)))
        return found

    def branching(self) -> Iterator[Hazard]:
        told: set[torch.Tensor] = set()
        for branch in self.exploration.branches:
            where = f"the branch at {branch.place} depends on {branch.cause}"
            if branch.cause == "the step":
                where = f"a branch depends on {branch.place}, which changes from step to step"
            if branch.optional_collectives and branch.cause != "the step":
                skipped = listed(
                    f"{name} at {place}" for name, place in branch.optional_collectives
                )
                yield Hazard(
                    f"DDP will hang or abort, because {where}, so that only some ranks "
                    f"call {skipped}. Fix: call every collective on every rank."
                )
            optional = [one for one in self.alike(branch.optional) - told if one in self.watched]
            told.update(optional)
            why = f"{where}, so that in some steps no gradient reaches "
            if waited := [one for one in optional if self.watched[one].waits]:
                fix = f"{FIND_UNUSED}, or use them in every step, if only multiplied by 0"
                yield raises(UNFINISHED, why + self.name(waited), fix)
            fixed = [one for one in optional if self.watched[one].static_graph]
            if fixed and branch.cause != "the rank":
                error = OR.join(("Your training graph has changed in this iteration", UNFINISHED))
                yield raises(error, why + self.name(fixed), f"{FIND_UNUSED}, and not static_graph")

    def marked_twice(self) -> Iterator[Hazard]:
        backward = self.backward
        dynamic = {key: one for key, one in self.watched.items() if not one.static_graph}
        fix = f"{NOT_REENTRANT}, or give DDP static_graph=True"
        twice = [one for one in dynamic if backward.counts[one] > 1]
        searched = [key for key, one in dynamic.items() if one.find_unused and key not in twice]
        hidden = [one for one in searched if one in backward.checkpoints]
        for parameters, why in (
            (twice, "they are used in the reentrant checkpoint at {} and once more"),
            (hidden, "find_unused_parameters cannot see into the reentrant checkpoint at {}"),
        ):
            if parameters:
                places = listed(place for one in parameters for place in backward.checkpoints[one])
                why = f"it marks {self.name(parameters)} twice: {why.format(places)}"
                yield raises(READY_TWICE, why, fix)
        found = backward_from(leaves(self.trace.result, torch.Tensor), self.trace).counts
        returned = backward_from(outputs_of(self.trace.result), self.trace).counts
        if boxed := [one for one in searched if one in returned and one not in found]:
            why = (
                f"it marks {self.name(boxed)} twice: find_unused_parameters cannot see into the "
                "object in which forward returns their result"
            )
            yield raises(READY_TWICE, why, "return tensors, or tuples, lists or dicts of them")

    def sparse(self) -> Iterator[Hazard]:
        """DDP expects a sparse gradient of a sparse embedding module, and of nothing else."""
        modules = self.trace.model.modules()
        tables = (one for one in modules if isinstance(one, (nn.Embedding, nn.EmbeddingBag)))
        expected = {one.weight for one in tables if one.sparse}
        uses: dict[str, set[bool]] = {}
        for call in self.trace.calls:
            for seen in call.operands if not stops_gradient(call) else ():
                uses.setdefault(seen.name, set()).add(bool(call.kwargs.get("sparse")))
        for parameter, one in self.watched.items():
            kinds = uses.get(one.name)
            if parameter in expected and kinds and False in kinds:
                why = f"{one.name} is a sparse embedding, and also gets a dense gradient"
                yield raises(
                    "Expected variable to have sparse gradient", why, "give it sparse=False"
                )
            elif parameter in expected and not kinds and not one.waits:
                why = f"the sparse embedding {one.name} is not used"
                yield raises("Expected sparse gradient to be defined", why, "give it sparse=False")
            elif parameter not in expected and kinds == {True}:
                why = f"{one.name} gets a sparse gradient, and is no nn.Embedding(sparse=True)"
                errors = (
                    "Cannot access storage of SparseTensorImpl",
                    "Expected torch.FloatTensor, got torch.sparse.FloatTensor",
                )
                yield raises(OR.join(errors), why, "give it sparse=False")

    def overwritten(self) -> Iterator[Hazard]:
        error = (
            "one of the variables needed for gradient computation has been modified by an inplace "
            "operation"
        )
        groups: dict[tuple[str, str], list[str]] = {}
        for reader, seen, writer in self.trace.overwrites:
            name = seen.name if seen else ""
            # In 16 bits the call may have saved a copy, which this trace does not make.
            cast = reader.autocast and (not name or reader.name in PRODUCTS)
            exact = not cast and not self.subject.is_narrow
            needed = any(one.node in self.backward.nodes for one in reader.outputs)
            if needed and (exact or (name and reader.name == "batch_norm")):
                what = name or f"what {reader.name} needs at {reader.place}"
                groups.setdefault((writer.name, writer.place), []).append(what)
        for (writer_name, place), names in groups.items():
            if writer_name == BROADCAST:
                why = f"its second call, at {place}, broadcasts into {listed(names)} again"
                yield raises(error, why, "give DDP broadcast_buffers=False, or call it only once")
            else:
                why = f"`{writer_name}` at {place} changes {listed(names)} in place after its use"
                yield raises(error, why, "change a copy, or use a .clone() of it before", False)
        if holders := self.exploration.reused_graph:
            why = f"{listed(holders)} keeps the graph of an earlier step"
            error = "Trying to backward through the graph a second time"
            yield raises(error, why, "detach it, or compute it anew in each step", False)

    def unregistered(self) -> Iterator[Hazard]:
        model, counts = self.trace.model, self.backward.counts
        registered = {one: name for name, one in model.named_parameters()}
        names = dict(self.trace.strangers)
        for prefix, module in held(model, nn.Module):
            names |= {one: name for name, one in module.named_parameters(prefix)}
        late = [
            n for one, n in registered.items() if one in counts and one not in self.subject.trained
        ]
        if late:
            why = "forward creates or unfreezes them"
            yield drifts(late, why, "do that before you wrap the model")
        if strangers := [n for one, n in names.items() if one in counts and one not in registered]:
            why = "they need a gradient and are no parameters of the model"
            fix = "register them in __init__, with nn.Parameter, nn.ModuleList or nn.ParameterList"
            yield drifts(strangers, why, fix)


def repeats_elements(tensor: torch.Tensor) -> bool:
    strides = tensor.stride() if tensor.layout == torch.strided else ()
    return any(size > 1 and stride == 0 for size, stride in zip(tensor.shape, strides))

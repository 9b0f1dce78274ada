"""Counts the steps, gathers what each of them has shown, and sends it when the GPU has it."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from typing import TYPE_CHECKING, Any, NamedTuple

from shakedown_watch.process import places
from shakedown_watch.training import tensors
from shakedown_watch.training.budget import ON_A_GPU, Budget
from shakedown_watch.training.collectives import Groups
from shakedown_watch.training.layers import Layers
from shakedown_watch.training.recheck import Recheck
from shakedown_watch.training.times import Timeline, Times
from shakedown_watch.training.weights import KEYS_OF_A_JOIN, Models

if TYPE_CHECKING:
    from shakedown_watch.process.rank import Rank

MOST_PROBES = 8192  # Of one step on a GPU.
MOST_REPORTED = 8  # Of each place.
MOST_PENDING = 256


class Probed(NamedTuple):
    place: str
    tensor: str
    layer: str
    line: str
    order: int


class Record:
    """What one step has shown. Some of its numbers may still be on the GPU."""

    def __init__(self, number: int, key: int) -> None:
        self.fact: dict[str, Any] = {"step": number, "key": key, "checked_bytes": 0}
        self.probed: list[Probed] = []
        self.states: list[Any] = []
        self.weights: list[dict[str, Any]] = []
        self.products: list[dict[str, Any]] = []
        self.differences: list[Any] = []
        self.timeline: Timeline | None = None
        self.fetch: tensors.Fetch | None = None

    def close(self, timeline: Timeline | None) -> None:
        digests = [one[name] for one in self.weights for name in ("before", "gradients", "after")]
        self.fetch = tensors.Fetch([self.states, self.differences, *digests])
        self.timeline = timeline

    def is_done(self) -> bool:
        fetched = self.fetch is None or self.fetch.is_done()
        return fetched and (self.timeline is None or self.timeline.is_done())

    def not_finite(self) -> list[dict[str, Any]]:
        found = []
        counts: Counter[str] = Counter()
        for probed, number in zip(self.probed, self.states):
            state = tensors.state_of(number)
            if state != tensors.FINITE and counts[probed.place] < MOST_REPORTED:
                counts[probed.place] += 1
                found.append({**probed._asdict(), "nan": state == tensors.NAN})
        return found


class Steps:
    def __init__(self, rank: Rank) -> None:
        self.rank = rank
        self.number = 0
        self.joins = 0
        self.key = 0
        self.progress = 0  # It rises with every call that is observed.
        self.began_at = 0
        self.in_backward = False
        self.suspicious = False  # A loss or a gradient was not finite lately.
        self.budget = Budget()
        self.times = Times()
        self.groups = Groups(rank)
        self.layers = Layers(rank)
        self.models = Models(rank)
        self.recheck = Recheck(rank)
        self.record = Record(0, 0)
        self.pending: deque[Record] = deque()
        self.lock = threading.RLock()  # Held to query CUDA, and to begin a graph's capture.

    def enter(self, phase: str) -> str:
        self.progress += 1
        return self.times.enter(phase)

    def find_device(self, tensor: Any) -> None:
        """We use a GPU only after the job has."""
        if self.times.device is None and tensor.is_cuda:
            self.times.device, self.times.line.timed = tensor.device, False
            self.budget.costs = ON_A_GPU
            self.rank.name_gpu(tensor.device.index)

    def probe(self, tensor: Any, whole: bool, place: str, name: str, layer: str, line: str) -> None:
        record = self.record
        if len(record.probed) >= MOST_PROBES * (1 if place == "LAYER" else 2):
            return
        self.find_device(tensor)
        state = tensors.probe(tensor, whole)
        if whole or tensor.numel() <= tensors.SAMPLE:
            record.fact["checked_bytes"] += tensor.numel() * tensor.element_size()
        if state is not tensors.FINITE:
            order = min(self.progress - self.began_at, 1 << 31)
            record.probed.append(Probed(place, name, layer, line, order))
            record.states.append(state)

    def end(self) -> None:
        if tensors.Capture.open:
            self.rank.gap("Steps that run in a CUDA graph: Python does not see them")
            return
        places.LastUpdate.note()
        self.number += 1
        self.key += 1
        self.budget.begin_step(self.number)
        timeline = self.times.end_step(self.key % self.budget.timing_period == 0)
        if timeline.timed:
            self.budget.marks = len(timeline.marks)
        self.close_record(timeline)
        self.recheck.begin_step(self.number)
        if self.pending:  # The rank may die before the GPU has caught up.
            self.rank.send("pulse", {"step": self.number, "progress": self.progress})

    def end_join(self) -> None:
        """Ranks that have made different numbers of steps count alike again."""
        self.joins += 1
        self.key = self.joins * KEYS_OF_A_JOIN
        self.record.fact["key"] = self.key
        self.times.line.timed = False

    def close_record(self, timeline: Timeline | None) -> None:
        record, self.record = self.record, Record(self.number, self.key)
        record.fact["unfinished"] = timeline is None
        self.began_at = self.progress
        record.close(timeline)
        if len(self.pending) < MOST_PENDING:
            self.pending.append(record)
        else:
            self.rank.gap("Some steps: the GPU was too far behind the program")
        self.send_finished()

    def send_finished(self) -> None:
        with self.lock:
            while self.pending and not tensors.Capture.open and self.pending[0].is_done():
                self.send(self.pending.popleft())

    def send(self, record: Record) -> None:
        if record.fetch is not None:
            record.fetch.fill_in()
        for product, differs in zip(record.products, record.differences):
            if differs:
                self.rank.send("product", product)
                break
        for weights in record.weights:
            self.rank.send("weights", weights)
        found = record.fact["not_finite"] = record.not_finite()
        self.suspicious = any(one["place"] in ("LOSS", "GRADIENT") for one in found)
        if record.timeline is not None:
            record.fact["seconds"] = record.timeline.seconds()
            if record.fact["step"] > 0 and (total := record.timeline.total()) is not None:
                self.budget.step_seconds = min(self.budget.step_seconds, total)
        self.rank.send("step", record.fact)

    def catch_up(self) -> str | None:
        """For the pulse's thread. Returns the phase that the GPU is in, if that is behind."""
        with self.lock:
            if tensors.Capture.open:
                return None
            self.send_finished()
            for line in [*(one.timeline for one in list(self.pending)), self.times.line]:
                phase = line.unfinished_phase() if line is not None else None
                if line is not None and phase is not None:
                    return phase if line.timed else None
        return None

    def finish(self, failed: bool, seconds: float) -> None:
        if not failed:
            self.models.digest_what_is_left()
        if self.record.probed or self.record.weights or self.record.products:
            self.close_record(None)
        deadline = time.monotonic() + (seconds / 10 if failed else seconds)
        while self.pending and time.monotonic() < deadline:
            time.sleep(0.002)
            self.send_finished()
        if self.pending and not failed:
            self.rank.gap("The last steps: the GPU had not finished them when the job ended")

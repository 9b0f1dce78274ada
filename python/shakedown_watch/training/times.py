"""Where a step's time goes. On a GPU, events give the device's own times."""

from __future__ import annotations

import os
import time
from typing import Any

import torch

from shakedown_watch.training.tensors import Capture

MOST_MARKS = 2048
FIELDS = {"DATA": "data", "WAIT": "wait", "SEND": "send"}


def seconds_between(earlier: Any, later: Any) -> float:
    return float(later - earlier if isinstance(later, float) else earlier.elapsed_time(later) / 1e3)


class Timeline:
    """The phases of one step, each with its beginning. The last mark ends the step."""

    def __init__(self, first: list[Any]) -> None:
        self.marks = [first]
        self.timed = True
        self.descheduled = 0.0

    def is_done(self) -> bool:
        return self.unfinished_phase() is None

    def unfinished_phase(self) -> str | None:
        late = [isinstance(at, float) or at.query() for _, at in self.marks[::-1]]
        return None if all(late) else str(self.marks[max(late[::-1].index(False) - 1, 0)][0])

    def total(self) -> float | None:
        first, last = self.marks[0][1], self.marks[-1][1]
        return seconds_between(first, last) if type(first) is type(last) else None

    def seconds(self) -> dict[str, Any] | None:
        if not self.timed or (total := self.total()) is None:
            return None
        sums = {"data": 0.0, "compute": 0.0, "send": 0.0, "wait": 0.0}
        phases = ["DATA", *(phase for phase, _ in self.marks)]
        for index, (phase, began) in enumerate(self.marks[:-1]):
            # The code between a model and its loss, or before the update, loads no data.
            amid = phases[index] == "FORWARD" or phases[index + 2] in ("BACKWARD", "OPTIMIZER")
            field = "compute" if phase == "DATA" and amid else FIELDS.get(phase, "compute")
            sums[field] += seconds_between(began, self.marks[index + 1][1])
        # With more ranks than cores, the time in which others had the core is not this rank's.
        spare = self.descheduled
        for field in sorted(("data", "compute", "send"), key=sums.__getitem__, reverse=True):
            taken = min(spare, max(sums[field], 0))
            sums[field], spare = sums[field] - taken, spare - taken
        sums["total"] = total
        return {**{field: round(one, 6) for field, one in sums.items()}, "aside": "ASIDE" in phases}


class Times:
    def __init__(self) -> None:
        self.phase = "DATA"
        self.device: Any = None
        self.line = Timeline([self.phase, time.perf_counter()])
        self.line.timed = False  # The first step has the job's start in it.
        self.descheduled = 0.0

    def now(self) -> Any:
        if self.device is None:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.device))
        return event

    def enter(self, phase: str) -> str:
        previous, self.phase = self.phase, phase
        line = self.line
        if phase != previous and line.timed:
            if len(line.marks) >= MOST_MARKS or Capture.open:
                line.timed = False
            else:
                line.marks.append([phase, self.now()])
        return previous

    def rename(self, phase: str) -> None:
        """The phase that is running turns out to be another."""
        self.phase = phase
        if self.line.timed:
            self.line.marks[-1][0] = phase

    def end_step(self, time_the_next: bool) -> Timeline:
        now = self.now()
        ended, self.line = self.line, Timeline([self.phase, now])
        ended.marks.append([self.phase, now])
        self.line.timed = time_the_next
        if self.device is None:
            before, self.descheduled = self.descheduled, seconds_descheduled()
            ended.descheduled = max(self.descheduled - before, 0)
        return ended


def seconds_descheduled() -> float:
    try:
        file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
    except OSError:
        return 0
    try:
        return int(os.read(file, 128).split()[1]) / 1e9
    finally:
        os.close(file)

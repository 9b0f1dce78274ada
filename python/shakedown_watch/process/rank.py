"""One watched process: when it begins to count as a rank, its pulse, and its end."""

from __future__ import annotations

import faulthandler
import itertools
import json
import os
import signal
import sys
import threading
import time
from typing import Any

import torch

from shakedown_watch.process import gpus, places
from shakedown_watch.process.link import Link
from shakedown_watch.training.step import Steps
from shakedown_watch.wrapping import ThisProcess, safely

PULSE_SECONDS = 0.25
LAST_WAIT_SECONDS = 2.0
STACK_SIGNAL = signal.SIGRTMAX - 3  # As in worker/agent/job/rank_process.cc.
# A rank's children inherit this, and so know that they are only its helpers.
PARENT = "SHAKEDOWN_WATCH_PARENT"


class Rank:
    def __init__(self) -> None:
        self.settings = json.loads(os.environ["SHAKEDOWN_WATCH"])
        self.link = Link(self.settings)
        self.send = self.link.send
        self.stopped = False
        self.has_failed = False
        self.compiling = 0
        self.thread = threading.get_ident()  # The one that trains.
        self.size = 1
        self.gaps: set[str] = set()
        self.gpus: dict[int, str] = {}
        self.steps = Steps(self)
        self.meeting: threading.Thread | None = None
        self.failure: Any = None  # The latest that was reported.
        self.left = threading.Event()
        self.pulse_thread = threading.Thread(target=self.pulse, name="shakedown", daemon=True)
        self.pulse_thread.start()
        self.owns_faulthandler = not faulthandler.is_enabled()
        if self.owns_faulthandler:
            faulthandler.enable(self.link.dump, all_threads=False)
        faulthandler.register(STACK_SIGNAL, self.link.dump, all_threads=True)
        number, size = launchers_numbers()
        self.introduce(number, size, joined=False)

    def introduce(self, number: int | None, size: int, joined: bool) -> None:
        os.environ[PARENT] = launchers_name()
        identity = {"rank": number, "ranks": size, "joined": joined, "pid": os.getpid()}
        versions = {"python": sys.executable, "torch": str(torch.__version__)}
        thread = {"pulse_thread": self.pulse_thread.native_id, "line": places.line()}
        folders = {"library_folders": [places.PACKAGE, places.STANDARD, *torch.__path__]}
        self.send("identity", {**identity, **versions, **thread, **folders})

    def gap(self, text: str) -> None:
        if text not in self.gaps and len(self.gaps) < 64:
            self.gaps.add(text)
            self.send("gap", text)

    def stop(self, why: str) -> None:
        if not self.stopped:
            self.stopped = True
            self.send("stopped", why.splitlines()[0][:300])

    def name_gpu(self, index: int) -> str:
        if index not in self.gpus:
            device = gpus.describe(index)
            self.gpus[index] = device["device"]
            self.send("device", device)
        return self.gpus[index]

    def is_training_thread(self) -> bool:
        """Or autograd's, which runs the backward pass for it on a GPU."""
        return threading.get_ident() == self.thread or (
            self.steps.in_backward and torch._C._current_graph_task_id() != -1
        )

    def pulse(self) -> None:
        # The job's signals are for its own threads.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {STACK_SIGNAL})
        seen = -1
        for count in itertools.count():
            if self.left.wait(PULSE_SECONDS) or self.link.closed:
                return
            steps = self.steps
            pulse = {"step": steps.number, "progress": steps.progress, "phase": steps.times.phase}
            if seen == steps.progress:
                pulse.update(safely(self.describe_stall) or {})
            elif count % 4 == 0:
                pulse["stack"] = safely(self.stack)
            seen = steps.progress
            self.send("pulse", pulse)

    def stack(self) -> dict[str, Any]:
        return places.stack(places.outwards(sys._current_frames().get(self.thread)))

    def describe_stall(self) -> dict[str, Any]:
        stall: dict[str, Any] = {"stack": self.stack()}
        phase = None if self.stopped else safely(self.steps.catch_up)
        if phase is not None:
            stall.update(phase=phase, device_is_behind=True)
        return stall

    def finish_training(self, failed: bool) -> None:
        """These are the only waits, and the job has no work left."""
        self.has_failed = self.has_failed or failed
        # Another thread may be ending the process because the GPU hangs.
        if not self.stopped and threading.get_ident() == self.thread:
            safely(self.steps.finish, self.has_failed, LAST_WAIT_SECONDS)
        if self.meeting is not None:
            meeting, self.meeting = self.meeting, None
            meeting.join(LAST_WAIT_SECONDS)

    def leave(self, failed: bool) -> None:
        if self.left.is_set():
            return
        self.finish_training(failed)
        self.left.set()
        self.pulse_thread.join(LAST_WAIT_SECONDS)
        self.send("pulse", {"step": self.steps.number, "progress": self.steps.progress + 1})
        self.send("leaving", True)
        self.stopped = True
        deadline = time.monotonic() + LAST_WAIT_SECONDS
        while self.link.backlog and time.monotonic() < deadline:
            time.sleep(0.01)
            self.link.flush()


def launchers_numbers() -> tuple[int | None, int]:
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(size)) if rank.isdigit() and size.isdigit() else (None, 1)


def launchers_name() -> str:
    return f"{os.environ.get('RANK')}/{os.environ.get('LOCAL_RANK')}"


class Attempt:
    made = False  # In this process.


def join() -> Rank | None:
    """A process that calls init_process_group is a rank, whoever started it."""
    if not Attempt.made and "SHAKEDOWN_WATCH" in os.environ:
        Attempt.made = True
        try:
            ThisProcess.rank = Rank()
        except Exception as error:
            sys.stderr.write(f"shakedown: this process is not watched: {error!r}\n")
    return ThisProcess.rank


def start() -> Rank | None:
    """So is one that trains, unless it is a rank's helper."""
    if Attempt.made:
        return ThisProcess.rank
    is_helper = os.environ.get(PARENT) == launchers_name() or torch.utils.data.get_worker_info()
    return None if is_helper else join()


def start_if_launched() -> None:
    """Then a rank that hangs before it joins the others has a stack too."""
    if "LOCAL_RANK" in os.environ and "RANK" in os.environ:
        start()


def forget_in_child() -> None:
    rank, ThisProcess.rank, Attempt.made = ThisProcess.rank, None, False
    if rank is not None:
        rank.stopped = True
        faulthandler.unregister(STACK_SIGNAL)
        if rank.owns_faulthandler:
            faulthandler.disable()
        rank.link.abandon()
        inherited.append(rank)


inherited: list[Rank] = []  # A child must not free its parent's CUDA events.
os.register_at_fork(after_in_child=forget_in_child)

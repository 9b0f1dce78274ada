"""Exceptions, and the ways in which Python ends."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import time
import traceback
from typing import TYPE_CHECKING, Any

import torch

from shakedown_watch.process import places
from shakedown_watch.wrapping import ThisProcess, safely

if TYPE_CHECKING:
    from shakedown_watch.process.rank import Rank

LONGEST_MESSAGE = 4000
# PyTorch adds these lines to every error of CUDA.
ADVICE = ("Search for `", "CUDA kernel errors might", "For debugging consider", "Compile with `")
# A launcher raises these for a rank that has failed.
OF_A_LAUNCHER = ("torch.distributed.elastic", "torch.multiprocessing.spawn", "subprocess")


def describe(rank: Rank, error: BaseException) -> dict[str, Any]:
    inner = list(traceback.walk_tb(error.__traceback__))[::-1]
    outer = places.outwards(inner[-1][0].f_back if inner else sys._getframe())
    lines = "".join(traceback.format_exception_only(type(error), error)).strip().splitlines()
    return {
        "type": type(error).__name__,
        "message": "\n".join(one for one in lines if not one.startswith(ADVICE))[:LONGEST_MESSAGE],
        "stack": places.stack([*inner, *outer]),
        "step": rank.steps.number,
        "phase": rank.steps.times.phase,
        "time": time.time(),
    }


def note(rank: Rank, error: BaseException | None, **more: Any) -> None:
    """The first report of an exception has its place. Later ones only say how far it has come."""
    if error is None or isinstance(error, (StopIteration, GeneratorExit)):
        return
    # To keep the exception would keep its frames, and all their tensors.
    mark = (id(error), type(error))
    known = rank.failure is not None and rank.failure["step"] == rank.steps.number
    if known and rank.failure["mark"] in marks_of(error):
        if not more or "operation" in more:
            return
        failure = {**rank.failure["fact"], **more}
    else:
        failure = {"state": "PENDING", **describe(rank, error), **more}
        if is_from_a_gpu(error) and torch.cuda.is_initialized() and not rank.gpus:
            with contextlib.suppress(RuntimeError):
                rank.name_gpu(torch.cuda.current_device())
        if "operation" not in failure and is_from_a_gpu(error):
            failure["operation"] = rank.steps.layers.latest_operation()
    rank.failure = {"mark": mark, "step": rank.steps.number, "fact": failure}
    rank.send("failure", failure)


def marks_of(error: BaseException | None) -> list[tuple[int, type]]:
    """The exception's own, and those of the exceptions that it was raised for."""
    marks: list[tuple[int, type]] = []
    while error is not None and len(marks) < 8:
        marks.append((id(error), type(error)))
        error = error.__cause__ or error.__context__
    return marks


def is_from_a_gpu(error: BaseException) -> bool:
    text = str(error).lower()
    return any(word in text for word in ("cuda", "cudnn", "cublas"))


def note_if_cleaning_up(rank: Rank) -> bool:
    """For a call that may come from `except` or `finally`, and may never return."""
    error = sys.exc_info()[1]
    if error is None or isinstance(error, SystemExit):
        return False
    note(rank, error, leaving=True)
    return True


def note_uncaught(error: BaseException) -> None:
    from shakedown_watch.process.rank import start

    if not type(error).__module__.startswith(OF_A_LAUNCHER) or ThisProcess.rank is not None:
        rank = start()
        if rank is not None:
            note(rank, error, state="UNCAUGHT")
            rank.finish_training(failed=True)


def note_exit(code: Any) -> None:
    rank = ThisProcess.rank
    if rank is None or not code or note_if_cleaning_up(rank):
        return
    if rank.failure is None or not rank.failure["fact"].get("leaving"):
        note(rank, SystemExit(code), leaving=True)


def leave(failed: bool = False) -> None:
    rank = ThisProcess.rank
    if rank is None:
        return
    # The job may have replaced sys.excepthook.
    error = getattr(sys, "last_value", None)
    if error is not None and not hasattr(sys, "ps1"):
        note(rank, error, state="UNCAUGHT")
    rank.leave(failed or error is not None)


def install() -> None:
    print_exception, exit_python, exit_at_once = sys.excepthook, sys.exit, os._exit

    def excepthook(kind: Any, error: BaseException, trace: Any) -> None:
        safely(note_uncaught, error)
        print_exception(kind, error, trace)

    @functools.wraps(exit_python)
    def noted_exit(*code: Any) -> Any:
        safely(note_exit, code[0] if code else None)
        return exit_python(*code)

    @functools.wraps(exit_at_once)
    def noted_exit_at_once(status: int) -> Any:  # So ends a forked child of multiprocessing.
        safely(note_exit, status)
        safely(leave, status != 0)
        return exit_at_once(status)

    sys.excepthook, sys.exit, os._exit = excepthook, noted_exit, noted_exit_at_once
    atexit.register(safely, leave)

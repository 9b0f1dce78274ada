"""Tells the workers of other hosts where rank 0's worker is, through the job's own store."""

from __future__ import annotations

import os
import threading
import time
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import torch

from shakedown_watch.process import failures
from shakedown_watch.wrapping import Observation

if TYPE_CHECKING:
    from shakedown_watch.process.rank import Rank

KEY = "shakedown/invitation"
LONGEST_SEARCH_SECONDS = 60
# init_process_group's own order.
ARGUMENTS = ("backend", "init_method", "timeout", "world_size", "rank")


def meeting_address(init_method: str | None) -> str:
    """A name or an address, without the brackets of IPv6."""
    if init_method and init_method.startswith("tcp://"):
        return urlsplit(init_method).hostname or ""
    return os.environ.get("MASTER_ADDR", "").strip("[]") if init_method in (None, "env://") else ""


def has_one_host(size: int) -> bool:
    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    return size == 1 or (under_torchrun and os.environ.get("LOCAL_WORLD_SIZE") == str(size))


def joining(rank: Rank, args: Any, kwargs: Any) -> Observation:
    given = dict(zip(ARGUMENTS, args), **kwargs)
    number, size = given.get("rank", -1), given.get("world_size", -1)
    number = number if number >= 0 else int(os.environ.get("RANK", -1))
    size = size if size > 0 else int(os.environ.get("WORLD_SIZE", -1))
    rank.thread = threading.get_ident()
    if 0 <= number < size:
        rank.introduce(number, size, joined=True)
    previous = rank.steps.enter("WAIT")
    outcome = yield
    failures.note(rank, outcome.error)
    rank.steps.enter(previous)
    if outcome.error is not None:
        return
    number, rank.size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    rank.introduce(number, rank.size, joined=True)
    rank.steps.groups.begin_anew()
    if has_one_host(rank.size) or rank.settings.get("invitation"):
        return
    store = torch.distributed.distributed_c10d._get_default_store()
    if number == 0:
        rank.send("invite_at", meeting_address(given.get("init_method")))
    rank.meeting = threading.Thread(target=meet, args=(rank, store, number), daemon=True)
    rank.meeting.start()


def meet(rank: Rank, store: Any, number: int) -> None:
    """It never blocks in the store, whose connection the job uses too."""
    began = time.monotonic()
    try:
        while (waited := time.monotonic() - began) < LONGEST_SEARCH_SECONDS:
            if number == 0 and (invitation := rank.link.answer()) is not None:
                store.set(KEY, invitation)
                return
            if number != 0 and store.check([KEY]):
                rank.send("invitation", store.get(KEY).decode())
                return
            if rank.meeting is None and waited > 1:
                return
            time.sleep(min(0.005 + waited / 10, 0.5))
    except Exception as error:
        rank.gap(f"The other hosts: the job's store did not answer ({type(error).__name__})")


def parting(rank: Rank, args: Any, kwargs: Any) -> Observation:
    failing = failures.note_if_cleaning_up(rank)
    if not any([*args, *kwargs.values()]):
        rank.finish_training(failing)
    previous = rank.steps.enter("WAIT")
    yield
    rank.steps.enter(previous)

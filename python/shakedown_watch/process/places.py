"""Lines and stacks of the job's source."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from types import CodeType, FrameType
from typing import Any, ClassVar, Iterable, Iterator

MOST_FRAMES = 48
OURS, FRAMEWORK, LIBRARY, JOB = range(4)

PACKAGE = os.path.dirname(os.path.dirname(__file__))
STANDARD = os.path.dirname(os.__file__)


@functools.lru_cache(maxsize=4096)
def owner_of(file: str) -> int:
    if file.startswith(PACKAGE):
        return OURS
    if file.startswith(os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep):
        return FRAMEWORK
    if "-packages" + os.sep in file or "torchinductor_" in file:
        return LIBRARY
    generated = file.startswith("<") and file not in ("<string>", "<stdin>")
    return FRAMEWORK if generated or file.startswith(STANDARD) else JOB


def is_the_jobs(file: str) -> bool:
    return owner_of(file) >= LIBRARY


def outwards(frame: FrameType | None) -> Iterator[tuple[FrameType, int]]:
    while frame is not None:
        yield frame, frame.f_lineno
        frame = frame.f_back


def own_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of the job's own lines, or else the first of a library other than PyTorch."""
    best = ""
    for frame, number in frames:
        owner = owner_of(frame.f_code.co_filename)
        if owner == JOB:
            return f"{frame.f_code.co_filename}:{number}"
        if owner == LIBRARY and not best:
            best = f"{frame.f_code.co_filename}:{number}"
    return best


def line() -> str:
    return own_line(outwards(sys._getframe(1)))


class LastUpdate:
    """Where the training loop stood when a step ended. Empty once the next step has begun."""

    lines: ClassVar[dict[CodeType, tuple[int, int]]] = {}

    @classmethod
    def note(cls) -> None:
        frames = outwards(sys._getframe(1))
        cls.lines = {
            one.f_code: (at, one.f_lasti)
            for one, at in frames
            if is_the_jobs(one.f_code.co_filename)
        }

    @classmethod
    def precedes(cls, frames: Iterable[tuple[FrameType, int]]) -> bool:
        """Whether these frames are further down in the same round of the loop."""
        lines = cls.lines
        for frame, number in frames if lines else ():
            if frame.f_code in lines:
                return (number or 0, frame.f_lasti) > lines[frame.f_code]
        return False


def stack(innermost_first: Iterable[tuple[FrameType, int]]) -> dict[str, Any]:
    frames = [one for one in innermost_first if owner_of(one[0].f_code.co_filename) != OURS]
    texts = []
    shown = [one for one in frames if not one[0].f_code.co_name.endswith("_call_impl")]
    for frame, number in shown[:MOST_FRAMES]:
        file = frame.f_code.co_filename
        source = linecache.getline(file, number or 0).strip()[:160]
        texts.append(f"{file}:{number} in {frame.f_code.co_name}" + (source and f": {source}"))
    return {
        "frames": texts[::-1],
        "line": own_line(frames),
        "after_update": LastUpdate.precedes(frames),
    }

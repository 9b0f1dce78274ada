"""Where in the model's code something happens."""

from __future__ import annotations

import contextlib
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from .. import Refusal

OURS = ("<", str(Path(__file__).parents[1]))
STANDARD_LIBRARY = sysconfig.get_path("stdlib")
FOLDER = f"{Path.cwd()}/"


def caller() -> FrameType:
    """The innermost frame of the model's own code, or the outermost one of PyTorch's."""
    frame = found = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name != "run_forward":
        file, package = frame.f_code.co_filename, frame.f_globals.get("__name__") or ""
        standard = file.startswith(STANDARD_LIBRARY) and "-packages/" not in file
        if not standard and not file.startswith(OURS):
            if package.partition(".")[0] not in ("torch", "numpy"):
                return frame
            found = frame if frame.f_code.co_name == "forward" else found
        frame = frame.f_back
    return found


def is_loading_a_module() -> bool:
    """Whether forward has led to an import, as PyTorch's first checkpoint does."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name not in ("run_forward", "<module>"):
        frame = frame.f_back
    return frame.f_code.co_name == "<module>"


def place_of(frame: FrameType) -> str:
    """FILE:LINE, without the folders that tell the reader nothing."""
    file = frame.f_code.co_filename.rpartition("-packages/")[2]
    return f"{file.removeprefix(FOLDER)}:{frame.f_lineno}"


def here() -> str:
    return place_of(caller())


@contextlib.contextmanager
def users_code(what: str) -> Iterator[None]:
    """Refuses for an error, with the last line of the user's own code that led to it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        places = [
            f"{frame.filename}:{frame.lineno}: "
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith((*OURS, STANDARD_LIBRARY))
            and "-packages/" not in frame.filename
        ]
        place = places[-1] if places else ""
        raise Refusal(f"{place}{what} raised {type(error).__name__}: {error}") from error

"""Wraps a function of PyTorch, so that neither its result nor a fault of ours reaches the other."""

from __future__ import annotations

import functools
import signal
import traceback
from types import CodeType
from typing import TYPE_CHECKING, Any, Callable, Generator, NamedTuple, Optional, TypeVar

import torch

if TYPE_CHECKING:
    from shakedown_watch.process.rank import Rank

Result = TypeVar("Result")


class Outcome(NamedTuple):
    result: Any
    error: BaseException | None


# An observer gets the rank and the call's arguments. It yields once, to let the call run.
Observation = Generator[None, Outcome, None]
Observer = Callable[..., Observation]
Starter = Callable[[], Optional["Rank"]]


class ThisProcess:
    rank: Rank | None = None  # None until the process shows that it is one.
    dynamo: Any = None


hidden: set[CodeType] = set()


def hide(function: Any) -> Any:
    """torch.compile runs this function's frames as they are. It still traces through a call."""
    if function.__code__ not in hidden:
        hidden.add(function.__code__)
        if ThisProcess.dynamo is not None:
            ThisProcess.dynamo.eval_frame.skip_code(function.__code__)
    return function


def hide_from(dynamo: Any) -> None:
    ThisProcess.dynamo = dynamo
    for code in hidden:
        dynamo.eval_frame.skip_code(code)


def comes_from_a_signal_handler(error: Exception) -> bool:
    """Python runs the job's handlers wherever it happens to be, and so in our code too."""
    codes = set()
    for number in signal.valid_signals():
        handler: Any = signal.getsignal(number)
        handler = getattr(handler, "func", handler)  # Of a partial.
        codes.add(getattr(handler, "__code__", getattr(type(handler).__call__, "__code__", None)))
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def safely(function: Callable[..., Result], *arguments: Any) -> Result | None:
    """Runs our own code. If that fails, the rank's checks stop and the job goes on."""
    set_compiler = torch._C._dynamo.eval_frame.set_eval_frame if ThisProcess.dynamo else None
    compiler = set_compiler(None) if set_compiler else None
    try:
        return function(*arguments)
    except Exception as error:
        if comes_from_a_signal_handler(error):
            raise
        if ThisProcess.rank is not None:
            ThisProcess.rank.stop(f"{type(error).__name__}: {error}")
        return None
    finally:
        if set_compiler:
            set_compiler(compiler)


def begin(observer: Observer, starts: Starter | None, args: Any, kwargs: Any) -> Observation | None:
    rank = starts() if starts else ThisProcess.rank
    if rank is None or rank.stopped or rank.compiling:
        return None
    observation = observer(rank, args, kwargs)
    return None if next(observation, True) else observation


def finish(observation: Observation, result: Any, error: BaseException | None) -> None:
    try:
        observation.send(Outcome(result, error))
    except StopIteration:
        return


def wrap(original: Any, observer: Observer, starts: Starter | None = None) -> Any:
    """With `starts`, the call can make this process a rank."""

    @functools.wraps(original)
    @hide
    def observed(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return original(*args, **kwargs)
        observation = safely(begin, observer, starts, args, kwargs)
        if observation is None:
            return original(*args, **kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            safely(finish, observation, None, error)
            raise
        safely(finish, observation, result, None)
        return result

    return observed


def observe(owner: Any, name: str, observer: Observer, starts: Starter | None = None) -> None:
    setattr(owner, name, wrap(getattr(owner, name), observer, starts))


hide(safely)

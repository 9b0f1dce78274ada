"""Which of PyTorch's functions are observed, and by what."""

from __future__ import annotations

import sys
from typing import Any

import torch

from shakedown_watch import wrapping
from shakedown_watch.process import failures, meeting, rank
from shakedown_watch.training import collectives, ddp, layers, packing, passes
from shakedown_watch.wrapping import observe


def install(module: Any) -> None:
    version = tuple(int(part) for part in torch.version.__version__.split(".")[:2])
    if version < (2, 4):
        if module is torch:
            raise RuntimeError(f"it has PyTorch {torch.__version__}, and 2.4 is the oldest known")
    elif module is torch:
        install_in_torch()
    elif module.__name__ == "torch._dynamo":
        install_in_dynamo(module)
    else:
        install_in_distributed(module)


def install_in_distributed(c10d: Any) -> None:
    observe(c10d, "init_process_group", meeting.joining, starts=rank.join)
    observe(c10d, "destroy_process_group", meeting.parting)
    observe(c10d, "new_group", collectives.waiting)
    collectives.observe_all(c10d)


def install_in_torch() -> None:
    failures.install()
    layers.install()
    passes.install()
    observe(torch.nn.DataParallel, "replicate", packing.replicating)
    if torch.distributed.is_available():
        ddp.install()
    rank.start_if_launched()


def install_in_dynamo(dynamo: Any) -> None:
    """The compiler must see the job as it would without us."""
    wrapping.hide_from(dynamo)
    frames: Any = sys.modules["torch._dynamo.convert_frame"]
    if hasattr(frames, "_compile"):
        frames._compile = layers.before_compiling(frames._compile)
    else:
        layers.make_way_for_the_compiler()

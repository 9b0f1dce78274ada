"""Lets the model believe that it is rank 0 of a job, without any other process or a socket.

A collective is recorded, and gives what it would if every rank held this one's data.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..trace.calls import leaves
from ..trace.devices import Function
from ..trace.places import here
from ..trace.tracing import Tracer

# The first argument of these receives the second,
FILL_FIRST = (
    "all_gather all_gather_into_tensor all_gather_single _all_gather_base all_gather_coalesced "
    "all_gather_object reduce_scatter reduce_scatter_tensor reduce_scatter_single "
    "_reduce_scatter_base all_to_all all_to_all_single scatter scatter_object_list"
)
# the second of these the first,
FILL_SECOND = "gather gather_object gather_single gather_into_tensor"
# and these change nothing.
FILL_NONE = (
    "all_reduce all_reduce_coalesced reduce broadcast broadcast_object_list barrier "
    "monitored_barrier send recv isend irecv send_object_list recv_object_list batch_isend_irecv"
)
OF_A_GROUP = "allreduce allgather broadcast reduce reduce_scatter alltoall alltoall_base barrier"
BROADCAST = "broadcast of the buffers"
# Newer versions of DDP hide the broadcast from autograd.
BROADCAST_IS_SEEN = (
    "_unsafe_preserve_version_counter"
    not in DistributedDataParallel._sync_buffers.__code__.co_names
)


class Done:
    """The handle of a collective."""

    def wait(self, timeout: Any = None) -> bool:
        return True

    is_completed = wait


def fill(targets: Any, sources: Any) -> Any:
    tensors = [one.reshape(-1) for one in leaves(sources, torch.Tensor)]
    with torch.no_grad():
        for target in leaves(targets, torch.Tensor) if tensors else ():
            places = torch.arange(target.numel(), device=target.device)
            values = torch.cat(tensors)
            target.copy_(values[places % len(values)].view(target.shape))
    return targets


def note_collective(name: str, place: str = "") -> None:
    if tracer := Tracer.active():
        tracer.trace.collectives.append((name, place or here()))


def start_collective(name: str, *args: Any, **kwargs: Any) -> Done:
    note_collective(name)
    return Done()


def pretended(name: str, plain: Function) -> Function:
    @functools.wraps(plain)
    def collective(*args: Any, **kwargs: Any) -> Any:
        done = start_collective(name)
        if name not in FILL_NONE.split():
            given = inspect.signature(plain).bind(*args, **kwargs)
            given.apply_defaults()
            first, second = given.args[:2]
            targets, sources = (second, first) if name in FILL_SECOND.split() else (first, second)
            if "object" in name and targets and sources is not None:
                targets[:] = [sources[0] if "scatter" in name else sources] * len(targets)
            elif tracer := Tracer.active():
                tracer.record(fill, name, (targets, sources), {})
            else:
                fill(targets, sources)
        return [done] if name == "batch_isend_irecv" else done

    return collective


class Wrapped(nn.Module):  # type: ignore[misc]
    """Stands in for DistributedDataParallel, and keeps the options that decide its errors."""

    _set_params_and_buffers_to_ignore_for_model = staticmethod(
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model
    )

    def __init__(self, module: nn.Module, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        given = inspect.signature(DistributedDataParallel).bind(module, *args, **kwargs).arguments
        self.module = module
        self.process_group = given.get("process_group")
        self.find_unused_parameters = bool(given.get("find_unused_parameters"))
        self.static_graph = bool(given.get("static_graph"))
        switches = (given.get("forward_sync_buffers"), given.get("broadcast_buffers"), True)
        self.broadcast_buffers = next(one for one in switches if one is not None)
        self.ignored = getattr(module, "_ddp_params_and_buffers_to_ignore", ())
        self.has_comm_hook = False

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if (tracer := Tracer.active()) and self.broadcast_buffers and BROADCAST_IS_SEEN:
            with tracer.paused(), torch.no_grad():
                broadcast = tracer.begin(None, BROADCAST, (), {})
                for buffer in self.module.buffers():
                    tracer.note_overwrites(broadcast, buffer.copy_(buffer.clone()))
        return self.module(*args, **kwargs)

    def register_comm_hook(self, state: Any, hook: Any) -> None:
        self.has_comm_hook = True

    def _set_static_graph(self) -> None:
        self.static_graph = True

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        yield


def synchronised_forward(module: nn.Module, batch: torch.Tensor) -> torch.Tensor:
    if (tracer := Tracer.active()) and module.training:
        note_collective("SyncBatchNorm's all_gather and all_reduce", tracer.scopes[-1].name)
    return nn.modules.batchnorm._BatchNorm.forward(module, batch)


def steered_rank(plain: Function) -> Function:
    def get_rank(*args: Any, **kwargs: Any) -> Any:
        rank, tracer = plain(*args, **kwargs), Tracer.active()
        if not tracer:
            return rank
        return tracer.steering.forced.get(tracer.steering.fork("rank", "the rank", (1,)), rank)

    return get_rank


def start_group(size: int) -> None:
    try:
        from torch.testing._internal.distributed import fake_pg  # noqa: F401 (it registers itself)
    except ImportError:  # Before PyTorch 2.1.
        dist.Backend.register_backend("fake", lambda _, rank, n, __: dist.ProcessGroup(rank, n))
        dist.distributed_c10d._store_based_barrier = lambda *_: None
    dist.init_process_group("fake", rank=0, world_size=size, store=dist.HashStore())


def pretend_a_job(size: int) -> None:
    nn.SyncBatchNorm.forward = synchronised_forward
    nn.parallel.DistributedDataParallel = nn.parallel.distributed.DistributedDataParallel = Wrapped
    if not dist.is_available() or dist.is_initialized():
        return
    start_group(size)
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    new_group = dist.new_group
    stand_ins: dict[str, Function] = {
        "init_process_group": lambda *args, **kwargs: None,
        "destroy_process_group": lambda *args, **kwargs: None,
        "new_group": lambda ranks=None, *args, **kwargs: new_group(ranks),
        "get_rank": steered_rank(dist.get_rank),
    }
    for name in f"{FILL_FIRST} {FILL_SECOND} {FILL_NONE}".split():
        if plain := getattr(dist.distributed_c10d, name, None):
            stand_ins[name] = pretended(name, plain)
    vars(dist).update(stand_ins)
    vars(dist.distributed_c10d).update(stand_ins)
    for name in OF_A_GROUP.split():
        setattr(dist.ProcessGroup, name, functools.partial(start_collective, name))

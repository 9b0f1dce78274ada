"""Jobs that go wrong as public reports of DDP describe it. Model-written and model-labelled.

A comment HERE marks the line that the finding is to name.
"""

import ctypes
import os
import re
import signal
import sys
import time

import torch
import torch.distributed as dist
from loop import DDP, DEVICE, Loop, Net, job, join, shard
from torch import nn

NAN = float("nan")


def flip_a_bit(tensor):
    getattr(tensor, "_local_tensor", tensor).data.view(torch.int32)[1, 2] ^= 1 << 12


@job
def flipped_bit(step=5, loop=None):
    loop = loop or Loop()
    for now in loop.at(1, step):
        loop.step()
        if now:
            flip_a_bit(loop.net.fc2.weight)
    dist.destroy_process_group()


@job
def flipped_bit_at_the_end():
    flipped_bit(7)


@job
def flipped_bit_in_hsdp():
    flipped_bit(loop=Loop(lambda net: shard(net, (3, 1)), norm=False))


@job
def flipped_bit_without_ddp():
    loop = Loop(lambda net: net)
    for now in loop.at(2, 4):
        loop.optimizer.zero_grad()
        loop.loss().backward()
        for parameter in loop.net.parameters():
            dist.all_reduce(parameter.grad)
        loop.optimizer.step()
        if now:
            flip_a_bit(loop.net.fc1.weight)


@job
def bypassed_wrapper():
    loop = Loop()
    for _ in range(4):
        loop.model.module(loop.batch()[0]).mean().backward()  # HERE
        loop.optimizer.step()


@job
def never_synchronised():
    loop = Loop()
    for _ in range(4):
        with loop.model.no_sync():
            loop.step()


@job
def scheduler_on_one_rank():
    loop = Loop()
    for now in loop.at(0, 3):
        if now:
            loop.optimizer.param_groups[0]["lr"] /= 10
        loop.step()


@job
def update_skipped_on_one_rank():
    loop = Loop()
    for now in loop.at(2, 3):
        loop.optimizer.zero_grad()
        loop.loss().backward()
        if not now:
            loop.optimizer.step()


@job
def head_replaced_after_wrapping():
    loop = Loop(lambda net: DDP(net, find_unused_parameters=True))
    loop.net.fc2 = nn.Linear(32, 4).to(DEVICE)
    loop.optimizer = torch.optim.SGD(loop.model.parameters(), lr=0.05)
    for _ in range(4):
        loop.step()


@job
def checkpoint_loaded_on_one_rank():
    loop = Loop()
    if loop.rank == 0:
        loop.net.load_state_dict(Net().state_dict())
    for _ in range(4):
        loop.step()


@job
def nan_in_the_data(loop=None):
    loop = loop or Loop()
    for now in loop.at(2, 4):
        x, y = loop.batch()
        x[0, 5] = NAN if now else 0
        loop.step((x, y))


@job
def nan_under_fsdp():
    nan_in_the_data(Loop(shard, norm=False))


@job
def nan_in_a_layer():
    loop = Loop()
    for now in loop.at(1, 5):
        loop.net.gate.change = torch.log if now else None
        loop.step()


@job
def nan_in_the_targets():
    loop = Loop()
    for now in loop.at(0, 2):
        x, y = loop.batch()
        loop.step((x, y / 0 * 0 if now else y), mask=torch.tensor([0, 0, 0, -torch.inf]).to(DEVICE))


@job
def nan_in_the_backward_pass():
    loop = Loop()
    for now in loop.at(1, 3):
        loop.net.gate.change = (lambda x: x + (x - x).sqrt()) if now else None
        loop.step()


@job
def nan_from_a_hook():
    loop = Loop()
    for now in loop.at(2, 4):
        if now:
            loop.net.fc2.weight.register_hook(lambda gradient: gradient * NAN)
        loop.step()


@job
def nan_in_the_optimizer():
    loop = Loop()
    loop.optimizer = torch.optim.Adam(loop.model.parameters(), eps=0)
    for _ in range(4):
        x, y = loop.batch()
        x[:, 0] = 0
        loop.step((x, y))


@job
def nan_that_the_job_notices():
    loop = Loop()
    for now in loop.at(1, 4):
        loop.net.gate.change = torch.log if now else None
        loss = loop.loss()
        assert loss.isfinite(), "diverged"
        loss.backward()
        loop.optimizer.step()


@job
def nan_that_the_scaler_hides():
    loop, scaler = Loop(norm=False), torch.amp.GradScaler(DEVICE)
    for step in range(14):
        loop.net.gate.change = torch.log if loop.rank == 2 and step >= 3 else None
        loop.optimizer.zero_grad()
        scaler.scale(loop.loss()).backward()
        scaler.step(loop.optimizer)
        scaler.update()


def with_fault(fault, **shape):
    loop = Loop(**shape)
    for now in loop.at(1, 5):
        if now:
            fault(loop)
        loop.step().item()
    dist.barrier()


@job
def stuck_in_the_data():
    with_fault(lambda _: time.sleep(600))  # HERE


@job
def stuck_after_the_update():
    loop = Loop()
    for now in loop.at(0, 3):
        loop.step().item()
        if now:
            time.sleep(600)  # HERE


class StuckGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(600)  # HERE


@job
def stuck_in_the_backward_pass():
    with_fault(lambda loop: setattr(loop.net.gate, "change", StuckGradient.apply))


@job
def stuck_with_pythons_lock():
    with_fault(lambda _: re.match("(a+)+b", "a" * 64))  # HERE


@job
def stopped():
    with_fault(lambda _: os.kill(os.getpid(), signal.SIGSTOP))


@job
def stuck_kernel():
    with_fault(lambda loop: setattr(loop.net.gate, "change", spin_for_15_seconds))


def spin_for_15_seconds(x):
    torch.cuda._sleep(15 * 1_900_000_000)
    return x


@job
def wrong_shape():
    with_fault(lambda loop: setattr(loop.net.gate, "change", lambda x: x[:, 1:]), norm=False)


@job
def exception_before_a_barrier():
    try:
        with_fault(lambda _: {}["label"])  # HERE
    finally:
        dist.barrier()


@job
def exception_and_exit():
    try:
        with_fault(lambda _: int("label"))  # HERE
    except ValueError:
        sys.exit(4)


@job
def killed():
    with_fault(lambda _: os.kill(os.getpid(), signal.SIGKILL))


@job
def terminated():
    with_fault(lambda _: os.kill(os.getpid(), signal.SIGTERM))


@job
def segmentation_fault():
    with_fault(lambda _: ctypes.string_at(8))  # HERE


@job
def metric_on_one_rank():
    loop = Loop(norm=False)
    for now in loop.at(2, 4):
        loss = loop.step()
        if now:
            dist.all_reduce(loss)  # HERE
        loss.item()


@job
def maximum_on_one_rank():
    loop = Loop()
    for now in loop.at(1, 2):
        dist.all_reduce(loop.step(), dist.ReduceOp.MAX if now else dist.ReduceOp.SUM)  # HERE


@job
def uneven_gather():
    loop = Loop()
    for now in loop.at(0, 2):
        loop.step()
        part = torch.zeros(5 if now else 8, device=DEVICE)
        dist.all_gather([part.clone() for _ in range(3)], part)  # HERE


@job
def evaluation_through_the_wrapper():
    loop = Loop()
    for now in loop.at(0, 3):
        loop.step()
        if now:
            with torch.no_grad():
                loop.model(loop.batch()[0])  # HERE
        dist.barrier()


@job
def branch_without_a_parameter():
    loop = Loop()
    for now in loop.at(2, 3):
        loop.step(extra=not now).item()


@job
def one_batch_less():
    loop = Loop()
    for _ in range(5 if loop.rank == 1 else 6):
        loop.step()


@job
def different_models():
    DDP(Net(width=48 if join() == 2 else 32))  # HERE


@job
def groups_in_different_orders():
    rank = join()
    first, second = dist.new_group(), dist.new_group()
    for group in (second, first) if rank == 1 else (first, second):
        dist.all_reduce(torch.zeros(1), group=group)


@job
def all_receive_first():
    loop, message = Loop(), torch.zeros(1)
    loop.step()
    dist.recv(message, (loop.rank + 1) % 3)  # HERE
    dist.send(message, (loop.rank - 1) % 3)


@job
def flipped_bit_in_a_subgroup():
    """The even ranks of 8 train one model, and the odd ranks another."""
    flipped_bit(loop=Loop(lambda net: DDP(net, process_group=own_half())))


def own_half():
    halves = [dist.new_group(range(first, 8, 2)) for first in (0, 1)]
    return halves[dist.get_rank() % 2]


def pause(x=None):
    time.sleep(0.15)
    return x


@job
def slow_data():
    loop = Loop()
    for step in range(9):
        if loop.rank == 2 and step >= 2:
            pause()
        loop.step().item()


@job
def slow_compute():
    loop = Loop()
    loop.net.gate.change = pause if loop.rank == 0 else None
    for _ in range(8):
        loop.step().item()


@job
def slow_hook():
    loop = Loop()

    def send(_, bucket):
        if loop.rank == 1:
            pause()
        future = dist.all_reduce(bucket.buffer().div_(3), async_op=True).get_future()
        return future.then(lambda done: done.value()[0])

    loop.model.register_comm_hook(None, send)
    for _ in range(8):
        loop.step().item()


@job
def wrong_product():
    """On rank 1, the CPU's kernel of a product gets one bit wrong, once."""
    loop, library, faults = Loop(), torch.library.Library("aten", "IMPL"), []

    def product(a, b):
        result = torch.ops.aten.mm.out(a, b, out=a.new_empty(a.shape[0], b.shape[1]))
        if faults:
            faults.pop()(result)
        return result

    library.impl("mm", product, DEVICE.upper())
    for now in loop.at(1, 4):
        faults += [lambda x: x.view(torch.int32).__ixor__(1)] if now else []
        loop.step()


@job
def library_error():
    """What cuDNN says, from a layer on the CPU."""
    loop = Loop()
    layer = nn.Conv2d(6, 8, 3, stride=2, padding=1).to(memory_format=torch.channels_last)
    loop.step()

    def fail(*_):
        raise RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED")

    if loop.rank == 1:
        layer._conv_forward = fail
    nn.Sequential(nn.ReLU(), layer)(torch.zeros(5, 6, 20, 24))
    loop.step()

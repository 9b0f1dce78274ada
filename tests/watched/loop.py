"""The model and the training loop that the other jobs of this folder change."""

import datetime
import hashlib
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

DEVICE = os.environ.get("JOB_DEVICE", "cpu")
JOBS = {}


def job(function):
    JOBS[function.__name__] = function
    return function


def join():
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if DEVICE == "cuda":  # The ranks share one GPU.
        os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo")
    dist.init_process_group(
        "nccl" if DEVICE == "cuda" else "gloo",
        init_method=os.environ.get("JOB_STORE"),
        timeout=datetime.timedelta(seconds=float(os.environ.get("JOB_TIMEOUT", 120))),
        rank=rank,
        world_size=size,
    )
    torch.manual_seed(0)
    return rank


class Gate(nn.Module):
    """Applies whatever a job sets."""

    change = None

    def forward(self, x):
        return self.change(x) if self.change else x


class Net(nn.Module):
    def __init__(self, norm=True, width=32):
        super().__init__()
        self.fc1, self.gate = nn.Linear(16, width), Gate()
        self.norm = nn.BatchNorm1d(width) if norm else nn.Identity()
        self.fc2, self.extra = nn.Linear(width, 4), nn.Linear(width, 4)

    def forward(self, x, extra=True, mask=None):
        hidden = self.norm(self.gate(self.fc1(x))).relu()
        y = self.fc2(hidden) + (self.extra(hidden) if extra else 0)
        return y if mask is None else (y + mask).softmax(1)


class Loop:
    def __init__(self, wrap=DDP, **shape):
        self.rank = join()
        self.net = Net(**shape).to(DEVICE)
        self.model = wrap(self.net)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.05, momentum=0.9)
        self.data = torch.Generator().manual_seed(100 + self.rank)

    def batch(self):
        x = torch.randn(8, 16, generator=self.data).to(DEVICE)
        return x, x[:, :4].clone()

    def loss(self, batch=None, **options):
        x, y = batch or self.batch()
        return nn.functional.mse_loss(self.model(x, **options), y)

    def step(self, batch=None, **options):
        self.optimizer.zero_grad()
        loss = self.loss(batch, **options)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def at(self, rank, step, steps=8):
        """For each step, whether it is that one on that rank."""
        return ((self.rank, now) == (rank, step) for now in range(steps))


def print_weights(rank, model):
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        tensor = getattr(tensor, "_local_tensor", tensor)
        digest.update(bytes(tensor.cpu().reshape(-1).view(torch.uint8).tolist()))
    print(f"weights of rank {rank}: {digest.hexdigest()}\n", end="", flush=True)


def shard(net, mesh_shape=None):
    from torch.distributed._composable.fsdp import fully_shard
    from torch.distributed.device_mesh import init_device_mesh

    names = ("copy", "shard") if mesh_shape else None
    mesh = init_device_mesh(DEVICE, mesh_shape or (dist.get_world_size(),), mesh_dim_names=names)
    for module in (net.fc1, net.fc2, net):
        fully_shard(module, mesh=mesh)
    return net

"""Jobs that do unusual things, and have no fault. Each prints a hash of its weights."""

import contextlib
import copy
import io
import time

import torch
import torch.distributed as dist
from loop import DDP, DEVICE, Loop, Net, job, join, print_weights, shard
from torch.utils.checkpoint import checkpoint


def train(loop, steps=6, **options):
    for _ in range(steps):
        loop.step(**options)
    print_weights(loop.rank, loop.net)


@job
def plain():
    train(Loop())


def scaled_steps(loop, without_sync):
    """Two micro-batches a step. The first scales overflow, so the scaler skips those steps."""
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**22)
    for step in range(14):
        loop.optimizer.zero_grad()
        for context in (without_sync, contextlib.nullcontext):
            with context():
                with torch.autocast(DEVICE, torch.float16):
                    loss = loop.loss()
                scaler.scale(loss).backward()
        scaler.step(loop.optimizer)
        scaler.update()
        yield step
    assert scaler.get_scale() < 2.0**21, "no step was skipped"


@job
def accumulation_and_loss_scaling():
    loop = Loop()
    list(scaled_steps(loop, loop.model.no_sync))
    print_weights(loop.rank, loop.net)


@job
def uneven_inputs_with_join():
    loop = Loop()
    for epoch in range(2):  # At first, rank 0 has no batch at all.
        with loop.model.join():
            for _ in range(3 * loop.rank + epoch):
                loop.step()
        dist.barrier()
    print_weights(loop.rank, loop.net)


@job
def evaluation_and_checkpoints_on_one_rank():
    loop = Loop()
    for step in range(8):
        loop.step()
        if loop.rank == 0:
            with torch.no_grad():
                loop.net.eval()(loop.batch()[0])
            torch.save(loop.net.train(), saved := io.BytesIO())
            assert b"shakedown" not in saved.getvalue()
            time.sleep(2 if step == 6 else 0.06)  # Once for longer than --timeout.
        dist.barrier()
    if loop.rank == 0:
        loop.net.load_state_dict(copy.deepcopy(Net()).state_dict())  # The best one.
    print_weights(loop.rank, loop.net)
    dist.destroy_process_group()


@job
def masks_and_unused_parameters():
    loop = Loop(lambda net: DDP(net, find_unused_parameters=True))
    loop.net.gate.change = lambda x: checkpoint(torch.nn.Tanh(), x, use_reentrant=False)
    train(loop, extra=loop.rank == 0, mask=torch.tensor([0, 0, 0, -torch.inf]).to(DEVICE))


@job
def sharded_optimizer():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    loop = Loop()
    loop.optimizer = ZeroRedundancyOptimizer(loop.model.parameters(), torch.optim.Adam)
    train(loop)


@job
def local_sgd():
    from torch.distributed.algorithms.ddp_comm_hooks import post_localSGD_hook as hooks
    from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
    from torch.distributed.optim import PostLocalSGDOptimizer

    loop = Loop()
    state = hooks.PostLocalSGDState(None, dist.new_subgroups(1)[0], start_localSGD_iter=2)
    loop.model.register_comm_hook(state, hooks.post_localSGD_hook)
    loop.optimizer = PostLocalSGDOptimizer(loop.optimizer, PeriodicModelAverager(3, 2))
    train(loop)


@job
def two_optimizers():
    loop = Loop(norm=False)
    script = getattr(torch.jit, "script", lambda module: module)  # PyTorch 2.16 has none.
    critic = DDP(script(torch.nn.Linear(4, 1).to(DEVICE)))
    critics = torch.optim.Adam(critic.parameters())
    for _ in range(6):
        for optimizer in (critics, loop.optimizer):
            optimizer.zero_grad()
            fake = loop.model(loop.batch()[0])
            critic(fake).mean().backward()
            optimizer.step()
    print_weights(loop.rank, loop.net)


@job
def loader_and_handled_errors():
    loop = Loop()
    samples = torch.utils.data.TensorDataset(*(torch.cat([one.cpu()] * 6) for one in loop.batch()))
    for batch in torch.utils.data.DataLoader(samples, 8, num_workers=1):
        with contextlib.suppress(RuntimeError):
            loop.net.fc2(batch[0].to(DEVICE))
        loop.step([one.to(DEVICE) for one in batch])
    print_weights(loop.rank, loop.net)


@job
def fsdp():
    import torch.distributed.checkpoint as checkpoints

    loop = Loop(shard, norm=False)

    @contextlib.contextmanager
    def without_sync():
        loop.model.set_requires_gradient_sync(False)
        yield
        loop.model.set_requires_gradient_sync(True)

    for step in scaled_steps(loop, without_sync):
        if step % 7 == 6:
            checkpoints.save(loop.model.state_dict(), checkpoint_id=f"checkpoint-{step}")
            whole = {name: one.full_tensor() for name, one in loop.model.state_dict().items()}
            if loop.rank == 0:
                with torch.no_grad():
                    torch.func.functional_call(Net(norm=False).eval(), whole, loop.batch()[0])
    print_weights(loop.rank, loop.net)


@job
def pipeline():
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    rank, layer = join(), torch.nn.Linear(16, 16)
    stage = PipelineStage(
        layer, rank, 3, torch.device("cpu"), torch.zeros(2, 16).requires_grad_(rank > 0)
    )
    schedule = ScheduleGPipe(stage, 4, loss_fn=torch.nn.functional.mse_loss)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
    for _ in range(6):
        optimizer.zero_grad()
        x = torch.randn(8, 16)
        schedule.step(*[x] * (rank == 0), target=x if rank == 2 else None)
        optimizer.step()
    print_weights(rank, layer)


@job
def tensor_parallel_with_hsdp():
    """It needs 8 ranks."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import parallel

    def split(net):
        mesh = init_device_mesh("cpu", (2, 2, 2), mesh_dim_names=("copy", "shard", "tensor"))
        plan = {name: parallel.RowwiseParallel() for name in ("fc2", "extra")}
        parallel.parallelize_module(
            net, mesh["tensor"], {"fc1": parallel.ColwiseParallel(), **plan}
        )
        return fully_shard(net, mesh=mesh["copy", "shard"])

    loop = Loop(split, norm=False)
    loop.data.manual_seed(loop.rank // 2)
    train(loop)


@job
def compiled():
    """It prints what the compiler has made too."""
    from torch._dynamo.utils import counters

    if DEVICE == "cuda":
        from torch._inductor import config

        # Otherwise it times its kernels, and the sums change from run to run.
        config.deterministic, config.triton.autotune_pointwise = True, False
        config.compile_threads = 1
    backend = "inductor" if DEVICE == "cuda" else "eager"
    loop = Loop(lambda net: torch.compile(DDP(net), backend=backend))
    train(loop)
    inner = torch.compile(loop.net, backend=backend, fullgraph=True)
    torch.compile(lambda x: inner(x).sum().backward(), backend=backend)(loop.batch()[0])
    made = counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())
    print(f"graphs and breaks of rank {loop.rank}: {made}\n", end="", flush=True)


@job
def wide():
    """Its gradients are 1.7 MB."""
    loop = Loop(width=16384)
    loop.optimizer.param_groups[0]["lr"] = 1e-6
    for _ in range(7):
        loop.step()

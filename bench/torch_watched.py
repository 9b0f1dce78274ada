#!/usr/bin/env python3
"""The job of bench/watch.py: torch_watched.py MODEL-eager|MODEL-compile[-ddp].

It prints a line when it is ready. For each number that it then reads, it runs so many steps and
prints their time as JSON. Under DDP it is rank 0 of 2 in PyTorch's fake process group. So it does
all the work of a rank, and no network hides what the checks cost.
"""

import json
import sys
import time

import torch
from torch._dynamo.utils import counters
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch_peer import model_and_data

WARM_UP_STEPS = 8


def main() -> None:
    name, *options = sys.argv[1].split("-")
    torch.manual_seed(0)
    model, batch, targets = model_and_data(name)
    if "ddp" in options:
        torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
        model = torch.nn.parallel.DistributedDataParallel(model, init_sync=False)
        model.register_comm_hook(None, noop_hook)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5, fused=True)
    if "compile" in options:
        model = torch.compile(model)

    def run(steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.mse_loss(model(batch).float(), targets)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - began) / steps

    run(WARM_UP_STEPS)
    torch.cuda.empty_cache()
    print(flush=True)
    for line in sys.stdin:
        run(1)
        measured = {"ms": run(int(line)), "graphs": counters["stats"]["unique_graphs"]}
        torch.cuda.empty_cache()
        print(json.dumps({**measured, "breaks": counters["graph_break"].total()}), flush=True)


if __name__ == "__main__":
    main()

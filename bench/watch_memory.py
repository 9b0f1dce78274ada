#!/usr/bin/env python3
"""Runs a tiny DDP job of two ranks on the CPU under `shakedown watch`, for very many steps.

At each tenth of them it prints the memory of the worker and of rank 0, and the size of --out. Exits
1 if one of these has grown by more than 2 MiB after the first tenth.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
MOST_GROWTH_KIB = 2048

# To be quick, the ranks have the same data and send nothing. They meet every 100 steps.
JOB = """
import multiprocessing, os, sys, torch, torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.testing._internal.distributed.fake_pg import FakeStore
steps, barrier, x = int(sys.argv[1]), multiprocessing.Barrier(2), torch.randn(2, 4)
layer = torch.nn.Linear(4, 4, bias=False)
child = os.fork()
torch.set_num_threads(1)
dist.init_process_group("fake", rank=int(not child), world_size=2, store=FakeStore())
model = torch.nn.parallel.DistributedDataParallel(layer, init_sync=False)
model.register_comm_hook(None, noop_hook)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
for step in range(1, steps + 1):
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
    if step % 100 == 0:
        barrier.wait(60)
    if child and step % (steps // 10) == 0:
        print(step, os.getpid(), flush=True)
if child:
    sys.stdin.read()
    os.wait()
"""


def memory_kib(pid: int) -> int:
    """Without the pages of libraries, which the kernel may drop, and so hide a growth."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    kinds = ("RssAnon", "RssShmem", "VmSwap")
    return sum(int(line.split()[1]) for line in lines if line.startswith(kinds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shakedown", default=str(HERE.parent / "build/bin/shakedown"))
    parser.add_argument("--python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--steps", type=int, default=1_000_000)
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "out"
        command = [options.shakedown, "watch", "--out", str(out), "--", options.python, "-c", JOB]
        command += [str(options.steps)]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as watch:
            assert watch.stdout is not None
            for _ in range(10):
                step, rank = map(int, watch.stdout.readline().split())
                files = subprocess.run(["du", "-sk", out], capture_output=True, text=True).stdout
                rows.append((memory_kib(watch.pid), memory_kib(rank), int(files.split()[0])))
                print(
                    "step {}: worker {} KiB, rank {} KiB, files {} KiB".format(step, *rows[-1]),
                    flush=True,
                )
        passed = json.loads((out / "report.json").read_text())["verdict"] == "PASS"
    grew = any(
        last - first > MOST_GROWTH_KIB for first, last in zip(rows[0], rows[-1], strict=True)
    )
    return 0 if passed and not grew else 1


if __name__ == "__main__":
    sys.exit(main())

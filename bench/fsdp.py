#!/usr/bin/env python3
"""Runs llama-fsdp beside PyTorch's FSDP2, each with two replicas on the first GPU.

With --tracer, it also profiles the kernels, to show that gathers overlap the layers. Exits 1 if a
figure misses its target. docs/performance.md has the method.
"""

import argparse
import json
import os
import re
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peers import HERE, Row, output_of

REPLICAS = 2
PRODUCTS = re.compile("gemm|nvjet|cutlass|cudnn", re.IGNORECASE)

Spans = list[tuple[int, int]]


def ours(options: argparse.Namespace, steps: int, *variables: str) -> Any:
    with tempfile.TemporaryDirectory() as out:
        command = ["env", *variables, options.shakedown, "run", "llama-fsdp", "--backend", "cuda"]
        command += [
            "--replicas",
            REPLICAS,
            "--steps",
            steps,
            "--repeats",
            0,
            "--json",
            "--out",
            out,
        ]
        command += ["--set", f"train.reduce={options.reduce}"]
        if options.layers:
            command += ["--set", f"train.layers.net.llama.layers={options.layers}"]
        return json.loads(output_of(command))["workloads"][0]


def pytorch(options: argparse.Namespace, fitted: str, *flags: str) -> float:
    """Milliseconds a step. Like Shakedown's replicas, its ranks seem to be on different hosts."""
    sizes = {"layers": options.layers or 32, "batch": 4, "count": 128256}
    sizes |= dict(re.findall(r"(\w+)=(\d+)", fitted))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command: list[object] = ["mpirun", "--oversubscribe", "--bind-to", "none"]
    for rank in range(REPLICAS):
        command += [":"] * rank + ["-np", 1, "env", f"RANK={rank}", f"WORLD_SIZE={REPLICAS}"]
        command += ["MASTER_ADDR=127.0.0.1", f"MASTER_PORT={port}", "NCCL_SOCKET_IFNAME=lo"]
        command += [f"NCCL_HOSTID=bench-{rank}", sys.executable, HERE / "torch_fsdp.py"]
        command += [
            "--layers",
            sizes["layers"],
            "--batch",
            sizes["batch"],
            "--steps",
            options.steps,
        ]
        command += ["--vocabulary", sizes["count"], "--reduce", options.reduce, *flags]
    return float(json.loads(output_of(command).splitlines()[-1])["ms"])


def time_within(spans: Spans, others: Spans) -> int:
    return sum(max(min(b, d) - max(a, c), 0) for a, b in spans for c, d in others)


def overlaps(trace: Path) -> Iterator[Row]:
    """Of one replica, from its first gather on."""
    lines = [line.split(" ", 2) for line in trace.read_text().splitlines()]
    kernels = [((int(start), int(end)), name) for start, end, name in lines]
    gathers = [span for span, name in kernels if "AllGather" in name]
    if not gathers:
        return
    began = min(gathers)[0]
    collectives = [span for span, name in kernels if "nccl" in name]
    products = [span for span, name in kernels if PRODUCTS.search(name) and span[0] > began]
    total = sum(end - start for start, end in products) / 1e6
    beside = sum(time_within([gather], products) > 0 for gather in gathers)
    yield Row("gathers that ran beside a product", beside, "all gathers", len(gathers), 0.25)
    for name, spans, target in (("a gather", gathers, 0.1), ("any collective", collectives, 0.5)):
        within = time_within(products, spans) / 1e6
        yield Row(f"ms of products beside {name}", within, "all products", total, target)


def profile(options: argparse.Namespace) -> list[Row]:
    with tempfile.TemporaryDirectory() as traces:
        tracer = f"CUDA_INJECTION64_PATH={options.tracer.resolve()}"
        ours(options, 3, tracer, f"KERNEL_TRACE_DIR={traces}")
        rows = [row for trace in sorted(Path(traces).iterdir()) for row in overlaps(trace)]
    return rows or sys.exit("the tracer saw no all-gather")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    built = HERE.parent / "build" / "bin" / "shakedown"
    parser.add_argument("--shakedown", type=Path, default=built, help="the program to time")
    parser.add_argument("--tracer", type=Path, help="libkernel-trace.so of the build")
    parser.add_argument("--reduce", choices=("exact", "fp32", "bf16"), default="exact")
    parser.add_argument("--layers", type=int, help="at most; by default as many as fit")
    parser.add_argument("--steps", type=int, default=6, help="that are timed")
    options = parser.parse_args()
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]

    own = ours(options, options.steps)
    print({key: own.get(key) for key in ("fitted", "step_ms", "exposed_ms")}, file=sys.stderr)
    print("| Figure | Shakedown | Peer | Its figure | Ratio | Target |\n|---|---|---|---|---|---|")
    rows = []
    for peer, flags in (("FSDP2", ()), ("FSDP2, tuned", ("--tuned",))):
        theirs = pytorch(options, own["fitted"], *flags)
        rows.append(Row("llama-fsdp, ms a step", own["step_ms"], peer, theirs, 1.0, True))
        print(rows[-1], flush=True)
    for row in profile(options) if options.tracer else []:
        rows.append(row)
        print(row)
    return 1 if any(row.misses for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())

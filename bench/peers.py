#!/usr/bin/env python3
"""Runs Shakedown, with every check on, beside its peers on the first GPU, and prints the ratios.

Each figure is measured right after its peer's, for as long. A model and its peer take turns, and
their medians count. Exits 1 if a ratio misses its target. docs/performance.md has the method.
"""

import argparse
import json
import os
import re
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
GEMM_TERAFLOP = 2 * 8192**3 / 1e12
COPIED_GIGABYTES = 2 * 4 * 2**30 / 1e9
TIMEOUT_SECONDS = 900


@dataclass
class Targets:
    of_compiled: float | None
    checks: float | None = None  # The largest share of a step.
    power: float | None = None
    of_eager: float | None = None


MODELS = {
    "llama": Targets(1.0, checks=0.03, power=0.97),
    "llama-fp8": Targets(1.05),
    "moe": Targets(1.1),
    "transformer": Targets(1.0, checks=0.08, power=0.97),
    "resnet50": Targets(None, checks=0.15, of_eager=1.15),
}


@dataclass
class Row:
    what: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None
    less_is_better: bool = False

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours if self.less_is_better else self.ours / self.theirs

    @property
    def misses(self) -> bool:
        return self.target is not None and not self.ratio >= self.target

    def __str__(self) -> str:
        target = "" if self.target is None else f"{self.target:.2f}" + " MISSED" * self.misses
        figures = f"{self.ours:.4g} | {self.peer} | {self.theirs:.4g} | {self.ratio:.3f}"
        return f"| {self.what} | {figures} | {target} |"


def output_of(command: Sequence[object], directory: Path | None = None) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(
        words, cwd=directory, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    if result.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result.stdout


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.limit_watts = float("nan")

    def report(self, *words: str, replicas: int = 1) -> Any:
        with tempfile.TemporaryDirectory() as out:
            flags = ["--backend", "cuda", "--replicas", replicas, "--json", "--out", out]
            report = json.loads(output_of([self.options.shakedown, "run", *words, *flags]))
        self.limit_watts = report["devices"][0]["health"].get("limit_watts", float("nan"))
        return report

    def ours(self, *words: str, replicas: int = 1) -> Any:
        length = ("--duration", f"{self.options.seconds}s")
        return self.report(*words, *length, "--repeats", "0", replicas=replicas)["workloads"][0]

    @contextmanager
    def peer(self, task: str) -> Iterator[Callable[[], dict[str, float]]]:
        """Starts PyTorch, and gives a function that has it measure the task once."""
        command = [sys.executable, str(HERE / "torch_peer.py"), str(self.options.seconds), task]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        ) as peer:

            def answer(question: bytes) -> bytes:
                assert peer.stdin and peer.stdout
                peer.stdin.write(question)
                ready, _, _ = select.select([peer.stdout], [], [], TIMEOUT_SECONDS)
                return (peer.stdout.readline() if ready else b"") or sys.exit(f"{task} failed")

            try:
                answer(b"")
                yield lambda: json.loads(answer(b"\n"))
            finally:
                peer.kill()

    def pytorch(self, task: str) -> dict[str, float]:
        with self.peer(task) as measure:
            return measure()

    def power(self, name: str, ours: Any, target: float | None) -> Row:
        return Row(f"{name}, W", ours["watts"], "the power limit", self.limit_watts, target)

    def model(self, name: str) -> Iterator[Row]:
        targets = MODELS[name]
        with self.peer(f"{name}-compile") as measure:
            turns = [(measure()["ms"], self.ours(name)) for _ in range(self.options.turns)]
        pairs = ", ".join(f"{ours['step_ms']:.1f} and {theirs:.1f}" for theirs, ours in turns)
        print(f"{name}, ms in each turn: {pairs}", file=sys.stderr)
        ours = {
            key: statistics.median(own[key] for _, own in turns) for key in ("step_ms", "watts")
        }
        compiled = statistics.median(theirs for theirs, _ in turns)
        what = f"{name}, ms a step"
        yield Row(what, ours["step_ms"], "torch.compile", compiled, targets.of_compiled, True)
        if targets.of_eager:
            eager = self.pytorch(f"{name}-eager")["ms"]
            yield Row(what, ours["step_ms"], "PyTorch eager", eager, targets.of_eager, True)
        yield self.power(name, ours, targets.power)
        tool = self.options.shakedown.parent.parent / "libexec/shakedown/shakedown-gpu-tests"
        cost = json.loads(output_of([tool, "step-cost", 6, name]))
        least = None if targets.checks is None else 1 - targets.checks
        yield Row(what, cost["checked_ms"], "itself, unchecked", cost["unchecked_ms"], least, True)
        print(f"{name}, ms by stage: {cost['stages']}", file=sys.stderr)

    def gemm(self) -> Iterator[Row]:
        for precision in self.options.precisions.split(","):
            peer = self.pytorch(f"matmul-{precision}")
            ours = self.ours("gemm", "--set", f"gemm.precision={precision}")
            what = f"gemm {precision}, TFLOP/s"
            target = 0.97 if precision == "bf16" else None
            yield Row(
                what, ours["tflops"], "torch.matmul", 1e3 * GEMM_TERAFLOP / peer["ms"], target
            )
            yield self.power(f"gemm {precision}", ours, target)
            if self.options.gpu_burn and precision in ("fp32", "tf32"):
                yield Row(what, ours["tflops"], *self.gpu_burn(precision == "tf32"))

    def gpu_burn(self, tensor_cores: bool) -> tuple[str, float]:
        program = self.options.gpu_burn.resolve()
        flags = ["-i", 0, "-m", "10%", "-stts", 1] + ["-tc"] * tensor_cores
        text = output_of([program, *flags, self.options.seconds], program.parent)
        rates = re.findall(r"\((\d+) Gflop/s\)", text)
        return "gpu-burn" + " -tc" * tensor_cores, float(rates[-1]) / 1000

    def memory(self) -> Iterator[Row]:
        peer = self.pytorch("copy")
        copied = 1e3 * COPIED_GIGABYTES / peer["ms"]
        yield Row("memory, GB/s", self.ours("memory")["memory_gbps"], "a copy", copied, 0.85)

    def collective(self) -> Iterator[Row]:
        if not self.options.nccl_tests:
            print("collective: skipped, since --nccl-tests was not given", file=sys.stderr)
            return
        # Two ranks on the first two GPUs; on a lone one, as if they were on two hosts.
        gpus = len(output_of(["nvidia-smi", "-L"]).splitlines())
        command: list[object] = ["mpirun", "--oversubscribe", "--bind-to", "none"]
        for rank in range(2):
            alone = [f"NCCL_HOSTID=bench-{rank}", "NCCL_SOCKET_IFNAME=lo", "NCCL_TESTS_DEVICE=0"]
            command += [":"] * rank + ["-np", 1, "env", *(alone if gpus == 1 else [])]
            command += [self.options.nccl_tests / "all_reduce_perf", "-b", "128M", "-e", "128M"]
        (theirs,) = re.findall(r"Avg bus bandwidth *: *([\d.]+)", output_of(command))
        only = ("--set", "collective={operations: [all_reduce], smallest: 128MiB}")
        ours = self.ours("collective", *only, replicas=2)["busbw_gbps"]
        yield Row("all-reduce of 128 MiB, bus GB/s", ours, "nccl-tests", float(theirs), 0.95)

    def start(self) -> Iterator[Row]:
        # With fewer steps than these, no algorithms are timed.
        steps = 30
        for name in ("llama", "transformer", "resnet50", "gemm"):
            began = time.monotonic()
            ours = self.report(name, "--steps", str(steps), "--repeats", "0")["workloads"][0]
            took = time.monotonic() - began - (steps - 1) * ours["step_ms"] / 1e3
            yield Row(f"{name}, s to the first checked step, at most", took, "10 s", 10, 1.0, True)


def main() -> int:
    parts = [*MODELS, "gemm", "memory", "collective", "start"]
    parser = argparse.ArgumentParser(description=__doc__)
    built = HERE.parent / "build" / "bin" / "shakedown"
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--shakedown", type=Path, default=built, help="the program to time")
    parser.add_argument("--gpu-burn", type=Path, help="the program gpu_burn")
    parser.add_argument("--nccl-tests", type=Path, help="its directory of programs, built with MPI")
    parser.add_argument("--precisions", default="bf16,fp16,tf32,fp32,fp64", help="of gemm")
    parser.add_argument("--seconds", type=int, default=6, help="for each measurement")
    parser.add_argument("--turns", type=int, default=3, help="of a model and its peer")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part: {', '.join(sorted(unknown))}")
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")

    print("| Figure | Shakedown | Peer | Its figure | Ratio | Target |\n|---|---|---|---|---|---|")
    bench = Bench(options)
    missed = False
    for part in options.parts or parts:
        for row in bench.model(part) if part in MODELS else getattr(bench, part)():
            print(row, flush=True)
            missed = missed or row.misses
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Runs Shakedown, with every check on, beside its peers on the first GPU, and prints the ratios.

Each figure is measured right after its peer's, for as long. Exits 1 if a ratio misses its target.
docs/performance.md has the method.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
GEMM_TERAFLOP = 2 * 8192**3 / 1e12
COPIED_GIGABYTES = 2 * 4 * 2**30 / 1e9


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
        words, cwd=directory, capture_output=True, text=True, timeout=900, check=False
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
        return self.report(*words, *length, replicas=replicas)["workloads"][0]

    def pytorch(self, *tasks: str) -> list[dict[str, float]]:
        command = [sys.executable, HERE / "torch_peer.py", self.options.seconds, *tasks]
        return [json.loads(line) for line in output_of(command).splitlines()]

    def power(self, name: str, ours: Any, target: float | None) -> Row:
        return Row(f"{name}, W", ours["watts"], "the power limit", self.limit_watts, target)

    def model(self, name: str, target: float, most_for_checks: float) -> Iterator[Row]:
        peers = self.pytorch(name, *([] if self.options.no_compile else [f"{name}-compile"]))
        ours = self.ours(name)
        what = f"{name}, ms a step"
        yield Row(what, ours["step_ms"], "PyTorch eager", peers[0]["ms"], target, True)
        for peer in peers[1:]:
            yield Row(what, ours["step_ms"], "torch.compile", peer["ms"], None, True)
        yield self.power(name, ours, 0.97 if name == "transformer" else None)
        tool = self.options.shakedown.parent.parent / "libexec/shakedown/shakedown-gpu-tests"
        cost = json.loads(output_of([tool, "step-cost", 6, name]))
        checked, unchecked = cost["checked_ms"], cost["unchecked_ms"]
        yield Row(what, checked, "itself, unchecked", unchecked, 1 - most_for_checks, True)
        print(f"{name}, ms by stage: {cost['stages']}", file=sys.stderr)

    def resnet50(self) -> Iterator[Row]:
        return self.model("resnet50", 1.15, 0.15)

    def transformer(self) -> Iterator[Row]:
        return self.model("transformer", 1.0, 0.08)

    def gemm(self) -> Iterator[Row]:
        for precision in self.options.precisions.split(","):
            (peer,) = self.pytorch(f"matmul-{precision}")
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
        (peer,) = self.pytorch("copy")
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
        for name in ("resnet50", "transformer", "gemm"):
            began = time.monotonic()
            self.report(name, "--steps", "3")
            took = time.monotonic() - began
            yield Row(f"{name}, s for a whole run of 3 steps", took, "5 s", 5, None, True)


def main() -> int:
    parts = ["resnet50", "transformer", "gemm", "memory", "collective", "start"]
    parser = argparse.ArgumentParser(description=__doc__)
    built = HERE.parent / "build" / "bin" / "shakedown"
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--shakedown", type=Path, default=built, help="the program to time")
    parser.add_argument("--gpu-burn", type=Path, help="the program gpu_burn")
    parser.add_argument("--nccl-tests", type=Path, help="its directory of programs, built with MPI")
    parser.add_argument("--precisions", default="bf16,fp16,tf32,fp32,fp64", help="of gemm")
    parser.add_argument("--seconds", type=int, default=6, help="for each measurement")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part: {', '.join(sorted(unknown))}")
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")

    print("| Figure | Shakedown | Peer | Its figure | Ratio | Target |\n|---|---|---|---|---|---|")
    bench = Bench(options)
    missed = False
    for part in options.parts or parts:
        for row in getattr(bench, part)():
            print(row, flush=True)
            missed = missed or row.misses
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

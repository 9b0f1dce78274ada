#!/usr/bin/env python3
"""What `shakedown serve` costs with many workers, and how soon it names a corrupt one.

Each size gets a fresh coordinator and as many simulated workers, one GPU each, on loopback. They
run resnet50 while a client polls as the web page does. Exits 1 if a target is missed.
"""

import argparse
import contextlib
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
WARM_UP_SECONDS = 5
SECONDS_BETWEEN_FLIPS = 8
# Memory rises until the plots have all their points, which must be within a run's first quarter.
SECONDS_TO_JUDGE_GROWTH = 600


@dataclass
class Figures:
    workers: int
    cores: float = 0
    step_ms: float = 0
    peak_mb: float = 0
    resident_mb: list[float] = field(default_factory=list)
    status_ms: list[float] = field(default_factory=list)
    naming_seconds: list[float] = field(default_factory=list)


def wait_for(what: str, condition: Callable[[], T | None], seconds: float = 120) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.05)
    return value


@contextlib.contextmanager
def running(command: list[Any], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file)
    try:
        yield process
    finally:
        process.kill()
        process.wait(30)


class Coordinator:
    def __init__(self, program: Path, pid: int, log: Path) -> None:
        self.program = program
        self.proc = Path(f"/proc/{pid}")
        pattern = re.compile(r"--coordinator \S+:(\d+).*Web page: (\S+)", re.DOTALL)
        self.port, self.url = wait_for("serve", lambda: pattern.search(log.read_text())).groups()

    def command(self, *words: Any) -> str:
        line = [str(word) for word in (self.program, *words, "--coordinator", self.port)]
        return subprocess.run(line, check=True, capture_output=True, text=True, timeout=60).stdout

    def fetch(self, path: str) -> bytes:
        with DIRECT.open(self.url + path, timeout=60) as response:
            return bytes(response.read())

    def summary(self) -> Any:
        return json.loads(self.fetch("api/runs"))["runs"][0]

    def cpu_seconds(self) -> float:
        fields = (self.proc / "stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, name: str) -> float:
        status = (self.proc / "status").read_text()
        return int(status.split(f"{name}:")[1].split()[0]) * 1024 / 1e6


@contextlib.contextmanager
def open_page(coordinator: Coordinator, run: str) -> Iterator[None]:
    done = threading.Event()

    def poll() -> None:
        while not done.wait(1):
            coordinator.fetch(f"api/runs/{run}/status")
            coordinator.fetch(f"api/runs/{run}/records?replicas=0,1,2,3,4,5,6,7")

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(130)


def measure_steady(coordinator: Coordinator, run: str, seconds: float, figures: Figures) -> None:
    def next_round() -> tuple[float, int]:
        before = coordinator.summary()["steps"]
        steps = wait_for("steps", lambda: (n := coordinator.summary()["steps"]) > before and n)
        return time.monotonic(), int(steps)

    next_round()
    time.sleep(WARM_UP_SECONDS)
    began, first_step = next_round()
    cpu = coordinator.cpu_seconds()
    while time.monotonic() - began < seconds:
        time.sleep(random.uniform(0.5, 1.5))
        asked = time.monotonic()
        coordinator.command("status", run)
        figures.status_ms.append(1e3 * (time.monotonic() - asked))
        figures.resident_mb.append(coordinator.megabytes("VmRSS"))
    ended, last_step = next_round()
    figures.cores = (coordinator.cpu_seconds() - cpu) / (ended - began)
    figures.step_ms = 1e3 * (ended - began) / (last_step - first_step)


def measure_naming(
    coordinator: Coordinator, run: str, culprits: list[int], log: Path
) -> list[float]:
    """From the start of the step with the flip until a client sees the finding."""

    def await_next(count: int) -> float:
        flips = wait_for("a flip", lambda: re.findall(r"flipped (\S+)\n", log.read_text())[count:])
        wait_for("its finding", lambda: coordinator.summary()["errors"] > count)
        return time.monotonic() - float(flips[0])

    delays = [await_next(count) for count in range(len(culprits))]
    findings = json.loads(coordinator.fetch(f"api/runs/{run}/status"))["findings"]
    named = [(finding["kind"], finding["replicas"]) for finding in findings]
    if named != [("SILENT_CORRUPTION", [culprit]) for culprit in culprits]:
        sys.exit(f"flips on {culprits} gave {named}")
    return delays


def measure(options: argparse.Namespace, workers: int, directory: Path) -> Figures:
    program = options.tree / "bin/shakedown"
    serve = [program, "serve", "--listen", 0, "--web", 0, "--db", directory / "runs.db"]
    culprits = random.sample(range(workers), options.flips)
    # Odd times, so that the flips fall anywhere in a batch of rounds.
    first = options.seconds + WARM_UP_SECONDS + 10
    times = [first + i * SECONDS_BETWEEN_FLIPS + random.random() for i in range(options.flips)]
    faults = [
        f"--inject=flip:replica={culprit},step={int(1e3 * seconds / options.step_ms)}"
        for culprit, seconds in zip(culprits, times, strict=True)
    ]
    figures = Figures(workers)
    with running(serve, directory / "serve.log") as server:
        coordinator = Coordinator(program, server.pid, directory / "serve.log")
        simulator = options.tree / "tests/stand_ins/simulated-workers"
        flips = directory / "workers.log"
        with running([simulator, coordinator.port, workers, 1, options.step_ms], flips):
            words = ["resnet50", "--duration", "1d", "--expect-gpus", workers, *faults]
            run = coordinator.command("submit", *words).strip()
            with open_page(coordinator, run):
                measure_steady(coordinator, run, options.seconds, figures)
                figures.naming_seconds = measure_naming(coordinator, run, culprits, flips)
            coordinator.command("cancel", run)
            figures.peak_mb = coordinator.megabytes("VmHWM")
    return figures


def judge(
    small: Figures, large: Figures, step_ms: float, is_long: bool
) -> list[tuple[str, float, float]]:
    """Each target, with its figure and its limit."""
    targets = [
        ("peak memory, MB", large.peak_mb, 1000.0),
        ("cores", large.cores, 1),
        ("step time over the workers' own", large.step_ms / step_ms, 1.02),
        ("slowest status, ms", max(large.status_ms), 200),
        ("slowest naming, s", max(large.naming_seconds), 2),
    ]
    if is_long:
        quarter = len(large.resident_mb) // 4
        second = statistics.mean(large.resident_mb[quarter : 2 * quarter])
        last = statistics.mean(large.resident_mb[-quarter:])
        targets.append(("memory, last quarter over second", last / second, 1.05))
    if (scale := large.workers / small.workers) > 1:
        targets += [
            ("cores a worker, over the smallest size's", large.cores / small.cores / scale, 1),
            ("memory a worker, over the smallest size's", large.peak_mb / small.peak_mb / scale, 1),
        ]
    return targets


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, default=Path(__file__).parent.parent / "build")
    parser.add_argument("--workers", type=int, nargs="+", default=[400, 1200, 4096])
    parser.add_argument("--seconds", type=float, default=60, help="of steps, at each size")
    parser.add_argument("--step-ms", type=int, default=41, help="by default resnet50's on an H200")
    parser.add_argument("--flips", type=int, default=5)
    options = parser.parse_args()
    random.seed(1)

    print("workers  cores  peak MB  step ms  status ms (median, most)  naming s (median, most)")
    rows = []
    for workers in sorted(options.workers):
        with tempfile.TemporaryDirectory() as directory:
            row = measure(options, workers, Path(directory))
        rows.append(row)
        status = f"{statistics.median(row.status_ms):.0f}, {max(row.status_ms):.0f}"
        naming = f"{statistics.median(row.naming_seconds):.2f}, {max(row.naming_seconds):.2f}"
        cost = f"{row.cores:5.2f}  {row.peak_mb:7.0f}  {row.step_ms:7.1f}"
        print(f"{workers:7}  {cost}  {status:>24}  {naming:>23}", flush=True)
    resident = rows[-1].resident_mb
    samples = resident[:: max(len(resident) // 10, 1)]
    print("resident MB over the largest run:", *(f"{value:.0f}" for value in samples))
    is_long = options.seconds >= SECONDS_TO_JUDGE_GROWTH
    if not is_long:
        print(f"SKIPPED growth of memory: it needs --seconds {SECONDS_TO_JUDGE_GROWTH} or more")
    targets = judge(rows[0], rows[-1], options.step_ms, is_long)
    for name, figure, limit in targets:
        print(
            f"{'ok    ' if figure <= limit else 'MISSED'}  {name}: {figure:.3g} (at most {limit})"
        )
    return int(any(figure > limit for _, figure, limit in targets))


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Times PyTorch jobs with and without `shakedown watch`, in turns on the first GPU.

Exits 1 if a watched job is more than 1% slower, or compiles into other graphs. docs/performance.md
has the method.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TASKS = ["llama-eager", "llama-compile", "llama-eager-ddp", "llama-compile-ddp"]
MOST_RATIO = 1.01


class Job:
    def __init__(self, command: list[str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        self.results: list[Any] = []

    def read(self) -> str:
        assert self.process.stdout is not None
        return self.process.stdout.readline() or sys.exit("a job has ended early")

    def measure(self, steps: int) -> None:
        print(steps, file=self.process.stdin, flush=True)
        self.results.append(json.loads(self.read()))


def compare(options: argparse.Namespace, task: str) -> bool:
    command = [options.python, str(HERE / "torch_watched.py"), task]
    with tempfile.TemporaryDirectory() as out:
        jobs = [Job(command), Job([options.shakedown, "watch", "--out", out, "--", *command])]
        for job in jobs:
            job.read()
        for turn in range(options.turns):
            for job in jobs[:: -1 if turn % 2 else 1]:
                job.measure(options.steps)
        for job in jobs:
            job.process.communicate(timeout=60)
        report = json.loads((Path(out) / "report.json").read_text())
    plain, watched = ([one["ms"] for one in job.results] for job in jobs)
    ratios = [ours / theirs for ours, theirs in zip(watched, plain, strict=True)]
    made = [(job.results[-1]["graphs"], job.results[-1]["breaks"]) for job in jobs]
    ratio = sum(watched) / sum(plain)
    print(
        f"{task}: {statistics.mean(plain):.2f} ms a step, watched {statistics.mean(watched):.2f}; "
        f"ratio {ratio:.4f} ({min(ratios):.4f} to {max(ratios):.4f}); "
        f"graphs and breaks {made[0]}, watched {made[1]}",
        flush=True,
    )
    was_watched = report["workloads"][0]["steps"] > options.turns * options.steps
    return was_watched and ratio <= MOST_RATIO and made[0] == made[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--shakedown", default=str(HERE.parent / "build/bin/shakedown"))
    parser.add_argument("--python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--steps", type=int, default=16, help="of each turn")
    options = parser.parse_args()
    passed = [compare(options, task) for task in options.tasks]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

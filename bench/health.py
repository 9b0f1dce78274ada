#!/usr/bin/env python3
"""Times `shakedown health` beside a PyTorch job on the first GPU, and the job's steps in turns:
without checks, with one check a turn, and with checks back to back.

Exits 1 if a check takes 1 s or does not pass, or if one check a turn slows the job by 1%.
docs/performance.md has the method.
"""

import argparse
import json
import select
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
MOST_CHECKS = {"no checks": 0, "one check": 1, "back to back": sys.maxsize}
MOST_SECONDS = 1
MOST_RATIO = 1.01


def check(program: str) -> float:
    began = time.perf_counter()
    done = subprocess.run([program, "health"], check=False, capture_output=True, timeout=60)
    if done.returncode != 0:
        sys.exit(f"the check did not pass:\n{done.stdout.decode()}{done.stderr.decode()}")
    return time.perf_counter() - began


def take_turn(job: Any, program: str, seconds: float, most_checks: int) -> dict[str, Any]:
    print(seconds, file=job.stdin, flush=True)
    checks: list[float] = []
    while len(checks) < most_checks and not select.select([job.stdout], [], [], 0)[0]:
        checks.append(check(program))
    result = json.loads(job.stdout.readline() or sys.exit("the job has ended early"))
    return {"checks": checks, "ms": 1e3 * result["seconds"] / result["steps"], **result}


def compare(options: argparse.Namespace, task: str) -> bool:
    command = [options.python, str(HERE / "torch_stepping.py"), task]
    turns: dict[str, list[dict[str, Any]]] = {name: [] for name in MOST_CHECKS}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        for _ in range(2):
            take_turn(job, options.shakedown, 3, 0)
        names = list(MOST_CHECKS)
        for turn in range(options.turns):
            for name in names[turn % 3 :] + names[: turn % 3]:
                result = take_turn(job, options.shakedown, options.seconds, MOST_CHECKS[name])
                turns[name].append(result)
    plain = [one["ms"] for one in turns["no checks"]]
    means = {}
    for name, own in turns.items():
        ratios = [one["ms"] / alone for one, alone in zip(own, plain, strict=True)]
        means[name] = statistics.mean(ratios)
        error = statistics.stdev(ratios) / len(ratios) ** 0.5
        checks = [seconds for one in own for seconds in one["checks"]]
        line = (
            f"{task}, {name}: {statistics.mean(one['ms'] for one in own):.3f} ms a step, "
            f"the longest {1e3 * max(one['longest'] for one in own):.1f} ms"
        )
        if checks:
            lost = (1 - 1 / means[name]) * sum(one["seconds"] for one in own) / len(checks)
            line += (
                f"; ratio {means[name]:.4f} +- {error:.4f}; {len(checks)} checks of "
                f"{statistics.median(checks):.3f} s, the longest {max(checks):.3f} s; "
                f"{1e3 * lost:.2f} ms lost for each"
            )
        print(line, flush=True)
    slowest = max(seconds for own in turns.values() for one in own for seconds in one["checks"])
    return bool(slowest < MOST_SECONDS and means["one check"] < MOST_RATIO)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["large", "small"])
    parser.add_argument("--shakedown", default=str(HERE.parent / "build/bin/shakedown"))
    parser.add_argument("--python", default=sys.executable, help="one that has PyTorch")
    parser.add_argument("--turns", type=int, default=24)
    parser.add_argument("--seconds", type=float, default=1, help="of one turn")
    options = parser.parse_args()
    met = [compare(options, task) for task in options.tasks]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

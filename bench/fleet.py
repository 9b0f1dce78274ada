"""How early the service warns of a decline in simulated years of 512 GPUs, and how fast it answers.

build/tools/bin/python3 bench/fleet.py [--years 5] [--noise 0.03] [--keep FILE]
"""

import argparse
import functools
import json
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from service import Coordinator, running

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests/harness"))

from fleet_year import Year  # type: ignore[import-not-found]  # noqa: E402


def slowest_of_five(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        began = time.monotonic()
        work()
        times.append(time.monotonic() - began)
    return max(times)


def describe_warnings(coordinator: Coordinator, year: Any) -> str:
    statuses = {one: json.loads(coordinator.fetch(f"api/fleet/{one}")) for one in year.serials}
    warned = {serial for serial, status in statuses.items() if status["events"]}
    losses = [100 * year.loss_when_warned(statuses[one]) for one in warned & year.onsets.keys()]
    return (
        f"{len(losses)} of {len(year.onsets)} warned of, at a loss of {min(losses):.1f}% to "
        f"{max(losses):.1f}% (median {statistics.median(losses):.1f}%); "
        f"{len(warned - year.onsets.keys())} healthy"
    )


def describe_answers(coordinator: Coordinator) -> str:
    status, *fleet = (
        slowest_of_five(functools.partial(coordinator.command, *words.split()))
        for words in ("status", "fleet", "fleet --json", "fleet node01 --json")
    )
    return f"fleet {max(fleet):.3f} s, {max(fleet) / status:.1f} times `status`"


def measure(program: Path, year: Any, database: Path) -> None:
    year.write(database)
    log = database.with_suffix(".log")
    for start in ("migration", "restart"):
        began = time.monotonic()
        with running([program, "serve", "--listen", 0, "--web", 0, "--db", database], log) as serve:
            coordinator = Coordinator(program, serve.pid, log)
            seconds = time.monotonic() - began
            first = start == "migration"
            found = describe_warnings(coordinator, year) if first else describe_answers(coordinator)
            print(f"seed {year.seed}: {start} {seconds:.1f} s; {found}", flush=True)
            serve.terminate()
            serve.wait(30)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/shakedown")
    parser.add_argument("--years", type=int, default=5, help="each has a seed of its own")
    parser.add_argument("--noise", type=float, default=0.03)
    parser.add_argument("--keep", type=Path, help="copy the last database there, for page.py")
    options = parser.parse_args()
    for seed in range(1, options.years + 1):
        with tempfile.TemporaryDirectory() as directory:
            database = Path(directory) / "runs.db"
            measure(options.program, Year(noise=options.noise, seed=seed), database)
            if options.keep:
                shutil.copy(database, options.keep)


if __name__ == "__main__":
    main()

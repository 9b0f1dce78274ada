#!/usr/bin/env python3
"""Times `shakedown explain` on logs of 1 GB, each beside `grep -ciE` for a few words of failure.

Exits 1 if it gives a wrong answer, or takes 10 s or 100 MB. docs/performance.md has the figures.
"""

import argparse
import base64
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

STEP = "[rank{0}]: 2026-03-03 10:00:00 INFO step {0} loss 2.3{0} lr 3e-4 tokens/s 41{0} on cuda:0\n"
ERROR = "[rank{0}]: RuntimeError: CUDA error: an illegal memory access was encountered\n"
LOST = "[rank{0}]: RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.2]:{0}\n"
BENIGN = "n1:70:71 [0] NCCL INFO socketStartConnect: returned Connection refused, retrying {0}\n"
BAR = "\x1b[32m 41%|████████      | {0}/900000 [01:02<03:04, 5.61it/s, loss=2.3]\x1b[0m\r"
WORDS = "error|fail|xid|traceback|timeout|warn"

# For each log, its Nth line and its encoding. All end in ERROR.
LOGS: dict[str, tuple[Callable[[int], str], str]] = {
    "Ordinary lines": (STEP.format, "utf-8"),
    "The same in UTF-16": (STEP.format, "utf-16"),
    "Every line an error, of another rank": (LOST.format, "utf-8"),
    "Every line a harmless mention of an error": (BENIGN.format, "utf-8"),
    "Progress bars in colour, with no newline": (BAR.format, "utf-8"),
    "Random base64": (lambda _: base64.encodebytes(os.urandom(57)).decode(), "utf-8"),
    "One line": ("{0} tokens so far ".format, "utf-8"),
}


def write(path: Path, line: Callable[[int], str], encoding: str, size: float) -> None:
    with path.open("w", encoding=encoding, newline="") as file:
        first = 0
        while file.tell() < size:
            file.write("".join(map(line, range(first, first + 10_000))))
            first += 10_000
        file.write(ERROR.format(7))


def measure(*command: object) -> tuple[float, float, bytes]:
    """Returns the seconds, the most megabytes resident, and the output."""
    began = time.monotonic()
    words = [str(word) for word in command]
    with subprocess.Popen(words, stdout=subprocess.PIPE, env={"LC_ALL": "C"}) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return time.monotonic() - began, usage.ru_maxrss * 1024 / 1e6, output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tree", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    parser.add_argument("--bytes", type=float, default=1e9)
    options = parser.parse_args()
    missed = False
    print("| Log | Seconds | MB | grep's seconds | Ratio |\n|---|---|---|---|---|")
    for name, (line, encoding) in LOGS.items():
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "job.log"
            write(path, line, encoding, options.bytes)
            peer = measure("grep", "-aciE", WORDS, path)[0]
            seconds, megabytes, output = measure(
                options.tree / "bin/shakedown", "explain", "--json", path
            )
        kinds = [finding["kind"] for finding in json.loads(output)["findings"]]
        good = kinds == ["ILLEGAL_ACCESS"] and seconds < 10 and megabytes < 100
        missed |= not good
        figures = f"{seconds:.1f} | {megabytes:.0f} | {peer:.1f} | {seconds / peer:.1f}"
        print(f"| {name} | {figures} |{'' if good else ' MISSED'}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""How long `shakedown compare` takes on a large cluster, and how much it prints.

It repeats the hosts of a small report.json until they have that many GPUs. In the second of the two
reports, every speed has 1% of noise, and one host in 16 has lost 30%.
"""

import argparse
import json
import random
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any


def enlarged(small: Any, copies: int, spoilt: bool) -> Any:
    draws = random.Random(1)
    report = small | {"hosts": [], "devices": [], "replicas": [], "findings": []}
    report["workloads"] = [one | {"measurements": []} for one in small["workloads"]]
    for copy in range(copies):
        first = copy * len(small["replicas"])
        for kind in ("hosts", "devices", "replicas"):
            for one in small[kind]:
                names = {
                    key: f"{one[key]}-{copy}" for key in ("host", "device", "serial") if key in one
                }
                numbers = {"replica": first + one["replica"]} if kind == "replicas" else {}
                report[kind].append(one | names | numbers)
        for own, model in zip(report["workloads"], small["workloads"], strict=True):
            for one in model["measurements"]:
                share = draws.gauss(0.7 if copy % 16 == 0 else 1, 0.01) if spoilt else 1
                devices = [f"{device}-{copy}" for device in one["devices"]]
                replicas = [first + replica for replica in one["replicas"]]
                changes = {"value": one["value"] * share, "devices": devices, "replicas": replicas}
                own["measurements"].append(one | changes)
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--tree", type=Path, default=Path(__file__).parent.parent / "build")
    parser.add_argument("--gpus", type=int, default=4096)
    arguments = parser.parse_args()
    small = json.loads(arguments.report.read_text())
    with tempfile.TemporaryDirectory() as directory:
        files = [Path(directory, name) for name in ("first.json", "second.json")]
        for file, spoilt in zip(files, (False, True), strict=True):
            report = enlarged(small, arguments.gpus // len(small["devices"]), spoilt)
            file.write_text(json.dumps(report, indent=1))
        command = [arguments.tree / "bin/shakedown", "compare", *files]
        began = time.monotonic()
        result = subprocess.run(
            command, check=False, stdout=subprocess.PIPE, text=True, timeout=600
        )
        seconds = time.monotonic() - began
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(result.stdout)
        print(
            f"Two reports of {files[0].stat().st_size / 1e6:.0f} MB: {seconds:.1f} s, "
            f"{usage.ru_utime + usage.ru_stime:.1f} CPU-seconds, "
            f"{len(result.stdout.splitlines())} lines, exit code {result.returncode}"
        )


if __name__ == "__main__":
    main()

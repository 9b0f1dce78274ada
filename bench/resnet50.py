#!/usr/bin/env python3
"""Times Shakedown's `resnet50`, with every check on, beside PyTorch eager on the same GPU.

Both train ResNet-50 on 256 images of 3x224x224 in bf16, channels-last, with Adam. They take turns,
each in a fresh process, and the medians are compared. Exits 1 if the ratio misses the target.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET = 0.8
BATCH = 256


def time_pytorch(steps: int) -> tuple[float, str]:
    """Milliseconds a step, and what was timed. cuDNN may time its algorithms; Shakedown may not."""
    import torch
    import torchvision

    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet50().to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    images = torch.randn(BATCH, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
    targets = torch.randn(BATCH, 1000, device="cuda")

    def train(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.mse_loss(model(images), targets)
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()

    train(6)
    began = time.perf_counter()
    train(steps)
    step_ms = (time.perf_counter() - began) * 1000 / steps
    return step_ms, f"PyTorch {torch.__version__} eager, cuDNN {torch.backends.cudnn.version()}"


def time_shakedown(program: Path, steps: int) -> tuple[float, str]:
    """Milliseconds a step by the coordinator's clock, and what was timed."""
    with tempfile.TemporaryDirectory() as out:
        command = [str(program), "run", "resnet50", "--backend", "cuda", "--replicas", "1"]
        command += ["--steps", str(steps), "--json", "--out", out]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    if result.returncode != 0:
        sys.exit(f"shakedown did not pass:\n{result.stderr}")
    report = json.loads(result.stdout)
    device = report["devices"][0]
    label = f"Shakedown on {device['model']}, cuDNN {device['libraries']['cudnn']}"
    return float(report["workloads"][0]["step_ms"]), label


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parent.parent / "build" / "bin" / "shakedown"
    parser.add_argument("--shakedown", type=Path, default=built, help="the program to time")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    times: dict[str, list[float]] = {}
    for _ in range(arguments.repeats):
        own = time_shakedown(arguments.shakedown, arguments.steps)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            peer = pool.apply_async(time_pytorch, (arguments.steps,)).get(timeout=600)
        for step_ms, label in (own, peer):
            times.setdefault(label, []).append(step_ms)

    for label, runs in times.items():
        spread = ", ".join(f"{run:.1f}" for run in runs)
        print(f"{label}: {statistics.median(runs):.1f} ms a step ({spread})")
    ours, theirs = (statistics.median(runs) for runs in times.values())
    print(f"Speed relative to PyTorch: {theirs / ours:.2f} (target {TARGET})")
    return 0 if theirs / ours >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""PyTorch's side of bench/peers.py: torch_peer.py SECONDS TASK... prints one line of JSON a task.

A task is resnet50 or transformer, with -compile after it or not; matmul-PRECISION; or copy.
Nothing is checked, one batch is reused, and cuDNN may time its algorithms.
"""

import json
import statistics
import sys
import threading
import time
from collections.abc import Callable

import torch

Step = Callable[[], object]


def training(name: str, compiled: bool) -> Step:
    torch.backends.cudnn.benchmark = True
    if name == "resnet50":
        import torchvision

        model = torchvision.models.resnet50().to("cuda", memory_format=torch.channels_last)
        batch = torch.randn(256, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
        targets = torch.randn(256, 1000, device="cuda")
    else:
        layer = torch.nn.TransformerEncoderLayer(
            2048, 16, 8192, 0.0, "gelu", batch_first=True, norm_first=True, device="cuda"
        )
        model = torch.nn.TransformerEncoder(layer, 8, enable_nested_tensor=False)
        batch, targets = torch.randn(2, 8, 2048, 2048, device="cuda")
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5, fused=True)
    forward = torch.compile(model) if compiled else model

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.mse_loss(forward(batch), targets)
        loss.backward()
        optimizer.step()

    return step


def matmul(precision: str) -> Step:
    types = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp64": torch.float64}
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    a, b, c = torch.randn(3, 8192, 8192, device="cuda", dtype=types.get(precision, torch.float32))
    return lambda: torch.matmul(a, b, out=c)


def copy() -> Step:
    source, target = torch.randn(2, 1 << 30, device="cuda")
    return lambda: target.copy_(source)


def hold(step: Step, seconds: float) -> dict[str, float]:
    """Milliseconds a step, and the mean power after the first 1.2 s."""

    def run(count: int) -> float:
        began = time.perf_counter()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - began) / count

    run(3)
    count = int(seconds / run(5)) + 1
    watts: list[float] = []
    done = threading.Event()

    def watch() -> None:
        done.wait(1.2)
        while not done.wait(0.2):
            watts.append(torch.cuda.power_draw() / 1000)

    watcher = threading.Thread(target=watch)
    watcher.start()
    step_ms = 1000 * run(count)
    done.set()
    watcher.join()
    return {"ms": step_ms, "watts": statistics.mean(watts) if watts else float("nan")}


def main() -> None:
    for task in sys.argv[2:]:
        name, _, option = task.partition("-")
        if name == "matmul":
            step = matmul(option)
        else:
            step = copy() if name == "copy" else training(name, option == "compile")
        print(json.dumps(hold(step, float(sys.argv[1]))), flush=True)
        del step
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()

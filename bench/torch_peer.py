#!/usr/bin/env python3
"""PyTorch's side of bench/peers.py: torch_peer.py SECONDS TASK.

A task is a model with -eager or -compile after it, matmul-PRECISION, or copy. The program prints an
empty line when it is ready. For each line that it then reads, it prints a measurement as JSON.
Nothing is checked, one batch is reused, and cuDNN may time its algorithms.
"""

import json
import statistics
import sys
import threading
import time
from collections.abc import Callable

import torch
import torch_llama
from torch.nn.attention import SDPBackend, sdpa_kernel

Step = Callable[[], object]


def model_and_data(name: str) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    """As in Shakedown, the input is in bf16 and the targets are in fp32."""
    if name == "resnet50":
        import torchvision

        resnet = torchvision.models.resnet50().to("cuda", memory_format=torch.channels_last)
        images = torch.randn(256, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
        return resnet, images.bfloat16(), torch.randn(256, 1000, device="cuda")
    model: torch.nn.Module
    if name == "transformer":
        layer = torch.nn.TransformerEncoderLayer(
            2048, 16, 8192, 0.0, "gelu", batch_first=True, norm_first=True, device="cuda"
        )
        model = torch.nn.TransformerEncoder(layer, 8, enable_nested_tensor=False)
        shape: tuple[int, ...] = (8, 2048, 2048)
    else:
        model, shape = torch_llama.build(name)
    return model, torch.randn(shape, device="cuda").bfloat16(), torch.randn(shape, device="cuda")


def fastest_attention() -> SDPBackend:
    parts = torch.randn(
        3, 2, 16, 4096, 128, device="cuda", dtype=torch.bfloat16, requires_grad=True
    )

    def milliseconds(backend: SDPBackend) -> float:
        def step() -> None:
            with sdpa_kernel(backend):
                heads = torch.nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
            heads.backward(heads.detach())

        return hold(step, 0.1)["ms"]

    return min((SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION), key=milliseconds)


def training(name: str, compiled: bool) -> Step:
    torch.backends.cudnn.benchmark = True
    attention = fastest_attention()
    print(f"{name}: {attention}", file=sys.stderr)
    model, batch, targets = model_and_data(name)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5, fused=True)

    def loss_of(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(model(x).float(), targets)

    forward = torch.compile(loss_of, fullgraph=True) if compiled else loss_of

    def step() -> None:
        with sdpa_kernel(attention), torch.autocast("cuda", torch.bfloat16):
            loss = forward(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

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
    name, _, option = sys.argv[2].rpartition("-")
    if name == "matmul":
        step = matmul(option)
    else:
        step = copy() if option == "copy" else training(name, option == "compile")
    step()
    torch.cuda.empty_cache()
    print(flush=True)
    for _ in sys.stdin:
        measured = hold(step, float(sys.argv[1]))
        torch.cuda.empty_cache()
        print(json.dumps(measured), flush=True)


if __name__ == "__main__":
    main()

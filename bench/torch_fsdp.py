#!/usr/bin/env python3
"""PyTorch's side of bench/fsdp.py: one rank of llama-fsdp under FSDP2, with each block compiled.

It reads RANK, WORLD_SIZE and the like from the environment. Rank 0 prints the time of a step.
"""

import argparse
import json
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_llama import LENGTH, SHAPES, Layer

SHAPE = SHAPES["llama"]


def build(options: argparse.Namespace) -> nn.Module:
    """As usual, the root has the embedding and the head. Tuned, it has Shakedown's schedule."""
    mesh = init_device_mesh("cuda", (dist.get_world_size(),))
    sent = torch.bfloat16 if options.reduce == "bf16" else torch.float32
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=sent)

    def shard(block: nn.Module, is_layer: bool) -> nn.Module:
        block.compile()
        if not (is_layer or options.tuned):
            return block
        return fully_shard(block, mesh=mesh, mp_policy=policy, reshard_after_forward=is_layer)

    with torch.device("cuda"):
        embedding = shard(nn.Embedding(options.vocabulary, SHAPE.width), False)
        layers = [shard(Layer(SHAPE), True) for _ in range(options.layers)]
        head = nn.Linear(SHAPE.width, options.vocabulary, bias=False)
        last = shard(nn.Sequential(nn.RMSNorm(SHAPE.width), head), False)
    return fully_shard(nn.Sequential(embedding, *layers, last), mesh=mesh, mp_policy=policy)


def loss_of(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("layers", "batch", "vocabulary", "steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--reduce", required=True)
    parser.add_argument("--tuned", action="store_true")
    options = parser.parse_args()
    torch.cuda.set_device(0)
    dist.init_process_group("nccl")
    model = build(options)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-5, fused=True)
    tokens, targets = torch.randint(options.vocabulary, (2, options.batch, LENGTH), device="cuda")
    loss = torch.compile(loss_of)

    def run(steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
                loss(model(tokens), targets).backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - began) / steps

    run(2)
    step_ms = run(options.steps)
    if dist.get_rank() == 0:
        print(json.dumps({"ms": step_ms}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

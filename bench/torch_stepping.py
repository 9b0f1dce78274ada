#!/usr/bin/env python3
"""A training job for bench/health.py. For each number of seconds on its standard input, it trains
for that long, and prints its steps, their time and the longest one."""

import itertools
import json
import sys
import time

import torch

# The width, the layers, and the sequences and their length. Python sets the pace of the small one.
TASKS = {"large": (2048, 6, 16, 1024), "small": (256, 2, 4, 64)}


def main() -> None:
    width, layers, batch, length = TASKS[sys.argv[1]]
    layer = torch.nn.TransformerEncoderLayer(width, width // 128, 4 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, layers).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    data, target = torch.randn(2, batch, length, width, device="cuda")
    for line in sys.stdin:
        times = [time.perf_counter()]
        while times[-1] - times[0] < float(line):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = (model(data) - target).square().mean()
            loss.backward()
            optimizer.step()
            loss.item()
            times.append(time.perf_counter())
        longest = max(end - start for start, end in itertools.pairwise(times))
        result = {"steps": len(times) - 1, "seconds": times[-1] - times[0], "longest": longest}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()

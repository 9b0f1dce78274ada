"""layouts.py PACKAGE_DIRECTORY: each batch norm must read the same layout on both devices."""

import itertools
import sys

import torch
import zoo
from torch import nn

sys.path.append(sys.argv[1])

from shakedown_import.model.loading import attempt
from shakedown_import.trace.devices import AutocastWatch

BETWEEN = {
    "nothing": lambda x: x,
    "pooled": lambda x: nn.functional.adaptive_avg_pool2d(x, 1),
    "mean": lambda x: x.mean((2, 3), keepdim=True),
    "max pool": lambda x: nn.functional.max_pool2d(x, 2),
    "upsampled": lambda x: nn.functional.interpolate(x, scale_factor=2),
    "bilinear": lambda x: nn.functional.interpolate(x, scale_factor=2, mode="bilinear"),
    "padded": lambda x: nn.functional.pad(x, (1, 1, 1, 1)),
    "reflected": lambda x: nn.functional.pad(x, (1, 1, 1, 1), "reflect"),
    "replicated": lambda x: nn.functional.pad(x, (1, 1, 1, 1), "replicate"),
    "unshuffled": lambda x: nn.functional.pixel_unshuffle(x[:, :2], 2),
    "transposed": lambda x: nn.functional.conv_transpose2d(x, x.new_ones(8, 8, 2, 2)),
    "depthwise": lambda x: nn.functional.conv2d(x, x.new_ones(8, 1, 3, 3), groups=8),
    "prelu": lambda x: nn.functional.prelu(x, x.new_ones(8)),
    "joined": lambda x: torch.cat([x[:, :3], x[:, 3:].relu()], 1),
    "group norm": lambda x: nn.functional.group_norm(x, 2),
    "instance norm": nn.functional.instance_norm,
    "shuffled": lambda x: nn.functional.pixel_shuffle(torch.cat([x] * 4, 1), 2),
    "dropout": nn.functional.dropout,
    "softmax": lambda x: x.softmax(1),
    "adaptive": lambda x: nn.functional.adaptive_avg_pool2d(x, 3),
    "adaptive max": lambda x: nn.functional.adaptive_max_pool2d(x, 3),
}
WAYS = ("nchw", "permuted", "weights", "double")


def model(between, way):
    def forward(self, x):
        x = self.first(x if way in ("nchw", "weights") else x.permute(0, 3, 1, 2))
        return self.last(self.conv(BETWEEN[between](x)))

    made = zoo.Made(forward, first=zoo.block(6, 8), conv=nn.Conv2d(8, 8, 1), last=nn.BatchNorm2d(8))
    if way == "weights":
        made.to(memory_format=torch.channels_last)
    return made.double() if way == "double" else made


def layouts(between, way, device, autocast):
    inputs = [{"name": "", "shape": [2, 6, 6, 6], "dtype": ""}]
    request = {"source": "__main__", "expression": f"model({between!r}, {way!r})", "inputs": inputs}
    trace = attempt(request, device, autocast).first
    return [call.args[0].channels_last for call in trace.calls if call.name == "batch_norm"]


def main():
    autocast, differences = AutocastWatch(), []
    for case in itertools.product(BETWEEN, WAYS):
        cpu, gpu = (layouts(*case, device, autocast) for device in ("cpu", "cuda"))
        if cpu != gpu or len(cpu) != 2:
            differences.append((case, cpu, gpu))
    print(f"{len(BETWEEN) * len(WAYS)} models; on the CPU and the GPU these differ: {differences}")
    return bool(differences)


if __name__ == "__main__":
    sys.exit(main())

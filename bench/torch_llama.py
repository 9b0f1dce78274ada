"""Shakedown's llama, llama-fp8 and moe in PyTorch, written for torch.compile.

As in Shakedown, queries, keys and values come from one product, and so do the gate and its values.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LAYERS, BATCH, LENGTH = 4, 4, 4096


@dataclass(frozen=True)
class Shape:
    width: int
    heads: int
    kv_heads: int
    hidden: int
    experts: int = 0
    top: int = 0
    fp8: bool = False


SHAPES = {
    "llama": Shape(4096, 32, 8, 14336),
    "llama-fp8": Shape(4096, 32, 8, 14336, fp8=True),
    "moe": Shape(2048, 16, 4, 768, experts=64, top=8),
}


def to_fp8(x: Tensor, kind: torch.dtype) -> tuple[Tensor, Tensor]:
    """The tensor scaled to fill the type's range, and the factor that undoes that."""
    top = torch.finfo(kind).max
    scale = top / x.abs().max().float().clamp(min=1e-12)
    return (x.float() * scale).clamp(-top, top).to(kind), 1 / scale


def scaled_product(a: tuple[Tensor, Tensor], b: tuple[Tensor, Tensor], fast: bool) -> Tensor:
    """A times B transposed."""
    rows, columns = a[0].contiguous(), b[0].contiguous().t()
    return torch._scaled_mm(
        rows, columns, a[1], b[1], out_dtype=torch.bfloat16, use_fast_accum=fast
    )


class Fp8Product(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        x8, weight8 = to_fp8(x, torch.float8_e4m3fn), to_fp8(weight, torch.float8_e4m3fn)
        context.save_for_backward(*x8, *weight8)
        return scaled_product(x8, weight8, True)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, x_factor, weight, weight_factor = context.saved_tensors
        dy, factor = to_fp8(gradient, torch.float8_e5m2)
        return (
            scaled_product((dy, factor), (weight.t(), weight_factor), False),
            scaled_product((dy.t(), factor), (x.t(), x_factor), False),
        )


class Fp8Linear(nn.Linear):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        y = Fp8Product.apply(x.flatten(0, -2).bfloat16(), self.weight.bfloat16())
        return y.unflatten(0, x.shape[:-1])


class Reorder(torch.autograd.Function):  # type: ignore[misc]
    """Autograd's own backward pass would scatter with atomics, which is much slower."""

    @staticmethod
    def forward(context: Any, rows: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        context.save_for_backward(inverse)
        return rows[order]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient[context.saved_tensors[0]], None, None


def gate(x: Tensor) -> Tensor:
    gates, values = x.chunk(2, -1)
    return F.silu(gates) * values


class Experts(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.router = nn.Linear(shape.width, shape.experts, bias=False)
        self.up = self.weights(2 * shape.hidden, shape.width)
        self.down = self.weights(shape.width, shape.hidden)

    def weights(self, outputs: int, inputs: int) -> nn.Parameter:
        return nn.Parameter((2 * torch.rand(self.shape.experts, outputs, inputs) - 1) / inputs**0.5)

    def forward(self, x: Tensor) -> Tensor:
        top = self.shape.top
        tokens = x.flatten(0, 1).bfloat16()
        logits, chosen = self.router(tokens).topk(top)
        experts, order = chosen.flatten().sort(stable=True)
        inverse = torch.empty_like(order).scatter_(
            0, order, torch.arange(len(order), device="cuda")
        )
        ids = torch.arange(self.shape.experts, device="cuda")
        ends = torch.searchsorted(experts, ids, right=True, out_int32=True)
        rows = Reorder.apply(tokens[:, None].expand(-1, top, -1).flatten(0, 1), order, inverse)
        rows = gate(torch._grouped_mm(rows, self.up.bfloat16().mT, ends))
        rows = torch._grouped_mm(rows, self.down.bfloat16().mT, ends)
        rows = Reorder.apply(rows, inverse, order).unflatten(0, (-1, top))
        return (rows * logits.softmax(-1)[..., None]).sum(1).bfloat16().view_as(x)


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        linear = Fp8Linear if shape.fp8 else nn.Linear
        depth = shape.width // shape.heads
        self.gains = nn.ParameterList(torch.ones(shape.width) for _ in range(2))
        self.qkv = linear(shape.width, shape.width + 2 * shape.kv_heads * depth, bias=False)
        self.out = linear(shape.width, shape.width, bias=False)
        if shape.experts:
            self.experts = Experts(shape)
        else:
            self.up = linear(shape.width, 2 * shape.hidden, bias=False)
            self.down = linear(shape.hidden, shape.width, bias=False)
        angles = torch.arange(LENGTH)[:, None, None] / 5e5 ** (torch.arange(0, depth, 2) / depth)
        self.cos, self.sin = angles.cos(), angles.sin()

    def norm(self, x: Tensor, which: int) -> Tensor:
        return F.rms_norm(x.float(), x.shape[-1:], self.gains[which].float(), 1e-5).bfloat16()

    def turn(self, x: Tensor) -> Tensor:
        a, b = x.chunk(2, -1)
        return torch.cat((a * self.cos - b * self.sin, b * self.cos + a * self.sin), -1).bfloat16()

    def forward(self, x: Tensor) -> Tensor:
        counts = (self.shape.heads, self.shape.kv_heads, self.shape.kv_heads)
        q, k, v = self.qkv(self.norm(x, 0)).unflatten(2, (sum(counts), -1)).split(counts, 2)
        parts = [part.transpose(1, 2) for part in (self.turn(q), self.turn(k), v)]
        heads = F.scaled_dot_product_attention(*parts, is_causal=True, enable_gqa=True)
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        y = self.norm(x, 1)
        return x + (self.experts(y) if self.shape.experts else self.down(gate(self.up(y))))


def build(name: str) -> tuple[nn.Module, tuple[int, ...]]:
    """The model on the GPU, and the shape of its input."""
    with torch.device("cuda"):
        model = nn.Sequential(*(Layer(SHAPES[name]) for _ in range(LAYERS)))
    return model, (BATCH, LENGTH, SHAPES[name].width)

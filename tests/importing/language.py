"""The parts of today's language models, written by hand in several ways. They need no library."""

import functools
import math

import torch
import torch.nn.functional as F
from torch import nn
from zoo import Made, parameter

WIDTH, HEADS, DEPTH, LENGTH = 16, 4, 4, 6
WORDS, ROWS = f"3x{LENGTH}:int64", f"3x{LENGTH}x{WIDTH}"


def linear(out=WIDTH, width=WIDTH):
    return nn.Linear(width, out, bias=False)


def split(x, heads=HEADS):
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def merge(x):
    return x.transpose(1, 2).flatten(2)


def distances():
    """How far each key is behind each query."""
    return torch.arange(LENGTH)[:, None] - torch.arange(LENGTH)


def angles(frequencies=None, start=0):
    usual = 500.0 ** (-torch.arange(0, DEPTH, 2).double() / DEPTH)
    rates = usual if frequencies is None else torch.tensor(frequencies).double()
    return torch.arange(start, start + LENGTH).double()[:, None] @ rates[None]


def turn_halves(x, angle):
    cosine, sine = angle.cos().to(x), angle.sin().to(x)
    first, second = x.chunk(2, -1)
    return torch.cat([first * cosine - second * sine, first * sine + second * cosine], -1)


def turn_by_rolling(x, angle):
    sine = torch.cat([-angle.sin(), angle.sin()], -1).to(x)
    return x.roll(DEPTH // 2, -1) * sine + angle.cos().repeat(1, 2).to(x) * x


def turn_neighbours(x, angle):
    cosine, sine = angle.cos().to(x), angle.sin().to(x)
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([even * cosine - odd * sine, even * sine + odd * cosine], -1).flatten(-2)


def norm(formula, *shapes):
    weights = {f"p{n}": parameter(*shape) for n, shape in enumerate(shapes or [(WIDTH,)])}
    return Made(lambda self, x: formula(x, *self.parameters()), **weights)


def rms(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def rms_by_its_length(x, weight):
    return weight * x / torch.sqrt(0.01 + x.norm(2, -1, keepdim=True) ** 2 / x.shape[-1])


def over_channels(x, weight, bias):
    x = x - x.mean(1, keepdim=True)
    return weight[:, None, None] * x / (x.pow(2).mean(1, keepdim=True) + 1e-6).sqrt() + bias


def cubic_gelu(x):
    return x / 2 * (torch.tanh((x + 0.044715 * x**3) * math.sqrt(2 / math.pi)) + 1)


def decode(self, words, labels):
    """Grouped queries in a window, a SwiGLU, tied weights, and a loss on the next word."""
    x = self.embed(words)
    y = self.first(x)
    queries = turn_halves(split(self.q(y)), angles())
    keys, values = (split(one, 2) for one in self.kv(y).chunk(2, -1))
    keys = turn_by_rolling(keys, angles([0.7, 0.01])).repeat_interleave(2, 1)
    values = values[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)
    scores = (queries @ keys.mT / 3).masked_fill(distances() < 0, -math.inf)
    scores = scores + (distances() >= 3) * -1e9
    x = x + self.o(merge(F.dropout(scores.softmax(-1), 0.2, self.training) @ values))
    gate, up = self.up(self.second(x)).chunk(2, -1)
    logits = F.linear(x + self.down(up * (gate * gate.sigmoid())), self.embed.weight)
    return logits, F.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:])


def decoder():
    return Made(
        decode,
        embed=nn.Embedding(30, WIDTH, padding_idx=-2),
        first=norm(rms),
        **{name: linear() for name in ("q", "kv", "o")},
        second=norm(rms_by_its_length),
        up=linear(20),
        down=linear(WIDTH, 10),
    )


class Encoder(nn.Module):
    """Constant positions, one head of keys for all queries, and the last real word."""

    def __init__(self):
        super().__init__()
        self.embed, self.places = nn.Embedding(30, WIDTH), nn.Embedding(9, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, 1e-12)
        self.qkv = nn.Linear(WIDTH, WIDTH + 2 * DEPTH)

    def forward(self, words, attention_mask):
        places = torch.arange(LENGTH).expand_as(words)
        x = self.norm(self.embed(words) + self.places(places + 2))
        heads = self.qkv(x).unflatten(-1, (-1, DEPTH))
        scores = torch.einsum("bqhd,bkhd->bhqk", heads[:, :, :HEADS], heads[:, :, -2:-1])
        if not attention_mask.all():
            scores = scores.masked_fill(attention_mask[:, None, None] == 0, -1e9)
        x = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), heads[:, :, -1:]).flatten(2)
        return cubic_gelu(x)[torch.arange(len(x)), (places * (words != 1)).argmax(1)]


def cross(self, x, memory):
    x = self.shared(x, memory, memory)[0]
    return self.apart(self.query.expand(len(x), -1, -1), x[..., :5], x[..., 5:])[0]


def drop_rows(x, keep):
    return x / keep * (keep + torch.rand(len(x), 1, 1, 1)).floor().to(x)


def convolve(self, x):
    x = self.groups(self.conv(x))
    y = F.gelu(self.channels(x), approximate="tanh")
    return x + drop_rows(y, 0.75)


def by_expert(self, x, room=None):
    """A loop, with the softmax over the chosen experts."""
    rows = x.flatten(0, 1)
    best, chosen = self.router(rows).topk(2)
    shares, total = best.softmax(-1), torch.zeros_like(rows)
    for expert in range(4):
        tokens, ranks = (one[:room] for one in torch.where(chosen == expert))
        hidden = F.linear(rows[tokens], self.up[expert])
        hidden = hidden * F.silu(F.linear(rows[tokens], self.gate[expert]))
        total.index_add_(
            0, tokens, F.linear(hidden, self.down[expert]) * shares[tokens, ranks, None]
        )
    return x + total.view_as(x)


def by_token(self, x, change=lambda shares: shares):
    """Each token picks its matrices, and the softmax is over all experts."""
    shares, chosen = self.router(x).softmax(-1).topk(2, -1)
    hidden = torch.einsum("btf,btkhf->btkh", x, self.up[chosen]).relu()
    return (
        torch.einsum("btkh,btkfh->btkf", hidden, self.down[chosen]) * change(shares)[..., None]
    ).sum(2)


def mixture(function, *ups, **options):
    stacks = {name: parameter(4, 6, WIDTH) for name in ups}
    forward = functools.partial(function, **options)
    return lambda: Made(forward, router=linear(4), **stacks, down=parameter(4, WIDTH, 6))


EXACT = {
    "decoder": (decoder, f"{WORDS} {WORDS}"),
    "encoder": (Encoder, f"{WORDS} attention_mask={WORDS}"),
    "cross attention": (
        lambda: Made(
            cross,
            query=parameter(1, 2, WIDTH),
            shared=nn.MultiheadAttention(WIDTH, 2, 0.1, batch_first=True),
            apart=nn.MultiheadAttention(WIDTH, 4, kdim=5, vdim=11, batch_first=True),
        ),
        f"{ROWS} 3x5x{WIDTH}",
    ),
    "norms of images": (
        lambda: Made(
            convolve,
            conv=nn.Conv2d(3, 6, 1),
            groups=nn.GroupNorm(2, 6, 1e-3),
            channels=norm(over_channels, (6,), (6, 1, 1)),
        ),
        "2x3x4x5",
    ),
    "experts in a loop": (mixture(by_expert, "up", "gate"), ROWS),
    "experts by token": (mixture(by_token, "up"), ROWS),
}


def grouped_queries(self, x, memory):
    queries = split(self.norm(x))
    keys, values = (split(one, 2) for one in self.kv(memory).chunk(2, -1))
    x = F.scaled_dot_product_attention(queries, keys, values, enable_gqa=True, scale=1)
    return merge(F.scaled_dot_product_attention(x, x, x, (distances() >= 0) & (distances() < 2)))


if hasattr(nn, "RMSNorm") and "enable_gqa" in F.scaled_dot_product_attention.__doc__:
    EXACT["grouped queries"] = (
        lambda: Made(grouped_queries, norm=nn.RMSNorm(WIDTH, 1e-4), kv=linear()),
        f"{ROWS} 3x5x{WIDTH}",
    )


def after_linear(function):
    return lambda: Made(lambda self, x: function(self.a(x)), a=linear())


def normed(formula):
    return lambda: nn.Sequential(linear(), norm(formula))


def attend(x, change):
    return merge(change(split(x) @ split(x).mT).softmax(-1) @ split(x))


def twice(x):
    mask = torch.empty(3, 1, 1).bernoulli_(0.5) * 2
    return (x * mask).tanh() * mask


def scored(**options):
    def forward(self, x, labels):
        return F.cross_entropy(self.a(x).flatten(0, 1), labels.flatten(), **options)

    return lambda: Made(forward, a=linear())


# Each is nearly one of the layers. With it are what the import must say, and its inputs.
NEAR_MISSES = {
    "one plus weight": (normed(lambda x, weight: rms(x, 1 + weight)), "is opaque"),
    "epsilon outside": (
        normed(lambda x, weight: weight * x / (x.square().mean(-1, True).sqrt() + 1e-8)),
        "is opaque",
    ),
    "detached variance": (
        normed(lambda x, weight: weight * x * (x.square().mean(-1, True) + 1e-5).rsqrt().detach()),
        "where PyTorch stops it",
    ),
    "other cubic": (after_linear(lambda x: cubic_gelu(x) + x**3 / 1e6), "pow is opaque"),
    "interleaved": (after_linear(lambda x: turn_neighbours(split(x), angles())), "a constant is"),
    "late start": (after_linear(lambda x: turn_halves(split(x), angles(start=1))), "a constant is"),
    "bias": (after_linear(lambda x: attend(x, lambda s: s - distances() / 2)), "is opaque"),
    "added bias": (
        after_linear(lambda x: attend(x, lambda s: s + distances() / 2)),
        "mask is left",
    ),
    "both sides": (
        after_linear(lambda x: attend(x, lambda s: s.masked_fill(distances().abs() > 1, -1e9))),
        "mask is left out",
    ),
    "padded keys": (
        after_linear(lambda x: attend(x, lambda s: s.masked_fill(torch.arange(LENGTH) > 3, -1e9))),
        "mask is left out",
    ),
    "mask of the words": (
        lambda: Made(
            lambda self, words: attend(
                self.embed(words), lambda s: s.masked_fill(words[:, None, None] == 0, -1e9)
            ),
            embed=nn.Embedding(5, WIDTH),
        ),
        "mask is left out",
        WORDS,
    ),
    "one draw twice": (after_linear(twice), "bernoulli at"),
    "full experts": (mixture(by_expert, "up", "gate", room=17), "depends on the data is fixed"),
    "other shares": (mixture(by_token, "up", change=lambda s: s * s), "topk is opaque"),
    "smoothing": (scored(label_smoothing=0.1), "cross_entropy is opaque", f"{ROWS} {WORDS}"),
    "summed loss": (scored(reduction="sum"), "cross_entropy is opaque", f"{ROWS} {WORDS}"),
}

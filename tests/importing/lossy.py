"""Models of which a workload cannot have everything, and what the import must say of each."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.distributed.nn
from hazardous import again, dropping, norm, plain, sometimes, two, words
from torch import nn
from zoo import Made, encoder

MEAN = torch.ones(8)


class Case(NamedTuple):
    make: Any
    says: str
    inputs: str = "4x8"


def then(function, **more):
    """`function(self, x)` comes between the layers a and b."""
    return two(lambda s, x: s.b(function(s, s.a(x))), **more)


def changed(make, change):
    def made():
        model = make()
        change(model)
        return model

    return made


def summed(s, x):
    if dist.is_initialized() and dist.get_world_size() > 1:
        dist.all_reduce(x, async_op=True).wait()
    return x


def gathered(s, x):
    parts = [torch.empty_like(x) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, x)
    parts[dist.get_rank()] = x
    return torch.cat(parts)


def functional(s, x):
    from torch.distributed._functional_collectives import all_reduce

    return all_reduce(x, "sum", dist.group.WORLD) + x


def beside(function, **more):
    """The result of `function(self, x)` is thrown away."""
    return then(lambda s, x: (function(s, x), x)[1], **more)


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = encoder(batch_first=True)

    def forward(self, x, padding):
        return self.encoder(x, src_key_padding_mask=padding)


class SkipsItsMask(Padded):
    """As Hugging Face's models do, if the mask hides nothing."""

    def forward(self, x, mask):
        return super().forward(x, None if mask.all() else mask == 0)


class Unpadded(SkipsItsMask):
    def forward(self, x, attention_mask):
        return super().forward(x, attention_mask)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


class FrozenNorm(nn.BatchNorm1d):
    def train(self, mode=True):
        return super().train(False)


def in_32_bits(s, x):
    with torch.autocast("cuda", torch.float16):
        x = s.a(x)
    return s.b(x)


def table(**options):
    return two(lambda s, x: plain(s, s.table(x)), table=lambda: nn.Embedding(2, 8, **options))


def level():
    return torch.zeros(8)


LEFT_OUT = {
    "SyncBatchNorm": Case(
        then(lambda s, x: s.norm(x), norm=lambda: nn.SyncBatchNorm(8)),
        "(SyncBatchNorm's all_gather and all_reduce): norm",
    ),
    "all_reduce": Case(then(summed), "a collective is left out (all_reduce): @"),
    "all_gather": Case(then(gathered), "(all_gather): @"),
    "barrier": Case(beside(lambda s, x: dist.barrier()), "(barrier): @"),
    "of a group": Case(beside(lambda s, x: dist.new_group().allreduce([x]).wait()), "(allreduce)"),
    "with a gradient": Case(then(lambda s, x: dist.nn.all_reduce(x)), "(all_reduce): @"),
    "padding": Case(Padded, "mask is left out", "2x5x16 2x5:bool"),
    "skipped mask": Case(SkipsItsMask, "mask is left out: mask", "2x5x16 2x5:int64"),
    "other than causal": Case(
        lambda: Made(
            lambda s, x: s.encoder(x, torch.ones(5, 5).triu(1)), encoder=encoder(batch_first=True)
        ),
        "mask is left out",
        "2x5x16",
    ),
    "dropped call": Case(beside(lambda s, x: x.cumsum(1)), "left out: cumsum at @"),
    "dropped output": Case(two(lambda s, x: (plain(s, x), x.argmax(1))), "argmax at @"),
    "noise": Case(then(lambda s, x: x + torch.randn_like(x)), "randn_like at @"),
    "choice": Case(then(lambda s, x: x[:, words(x[0, :1]).expand(8)]), "by the data"),
    "masked write": Case(
        then(lambda s, x: (x.__setitem__(x > 0, x.new_ones(())), x)[1]), "setitem"
    ),
    "other branch": Case(two(sometimes), "only one side was imported: @"),
    "average": Case(
        beside(lambda s, x: s.level.lerp_(x.detach()[0], 0.1), level=level), "left out: level"
    ),
    "average in data": Case(
        beside(lambda s, x: s.level.data.copy_(x.data[0]), level=level), "left out: level"
    ),
    "tensor's hook": Case(beside(lambda s, x: x.register_hook(torch.neg)), "a hook of the back"),
    "module's hook": Case(
        changed(two(plain), lambda s: s.b.register_full_backward_hook(lambda *_: None)),
        "a hook of the backward pass is left out: b",
    ),
    "DDP's hook": Case(
        changed(
            lambda: nn.parallel.DistributedDataParallel(two(plain)()),
            lambda s: s.register_comm_hook(None, print),
        ),
        "communication hook",
    ),
    "own backward": Case(then(lambda s, x: Reversed.apply(x)), "autograd function Reversed"),
    "gradient in forward": Case(
        then(lambda s, x: torch.autograd.grad(x.tanh().sum(), x, create_graph=True)[0]), "opaque"
    ),
    "NumPy": Case(then(lambda s, x: x + torch.from_numpy(x.detach().numpy() ** 2)), "outside"),
    "frozen norm": Case(then(lambda s, x: s.norm(x), norm=lambda: FrozenNorm(8)), "in eval mode"),
    "thawed norm": Case(then(lambda s, x: s.norm(x), norm=lambda: norm().eval()), "in eval mode"),
    "fp64": Case(then(lambda s, x: x.double().tanh().float()), "64 bits"),
    "fp32": Case(two(in_32_bits), "outside autocast is in fp16 too: b"),
    "sparse": Case(table(sparse=True), "sparse gradient", "4x3:int64"),
    "max_norm": Case(table(max_norm=1), "max_norm", "4x3:int64"),
}
if hasattr(torch, "compile"):
    LEFT_OUT["functional"] = Case(then(functional), "(all_reduce): @")
    LEFT_OUT["compiled"] = Case(lambda: torch.compile(two(plain)()), "torch.compile")

# These leave out no kernel.
APPROXIMATED = {
    "frozen": Case(changed(two(plain), lambda s: s.a.requires_grad_(False)), "frozen parameters"),
    "checkpoint": Case(two(lambda s, x: again(s.b, s.a(x), False)), "not computed again: @"),
    "reentrant": Case(two(lambda s, x: again(s.b, s.a(x))), "not computed again: @"),
    "detached": Case(then(lambda s, x: x + x.detach()), "where PyTorch stops it: @"),
    "constant": Case(then(lambda s, x: x - s.level, level=level), "a constant is generated"),
    "global": Case(then(lambda s, x: x - MEAN), "a constant is generated"),
    "counter": Case(beside(lambda s, x: s.n.add_(1), n=lambda: torch.tensor(0)), "counter"),
    "epsilon": Case(then(lambda s, x: s.n(x), n=lambda: nn.BatchNorm1d(8, 1e-3)), "epsilon"),
    "cast": Case(then(lambda s, x: x.half().float()), "a cast to fewer bits"),
    "frequency": Case(table(scale_grad_by_freq=True), "not scaled by the frequency", "4x3:int64"),
    "idle input": Case(two(lambda s, x, y: plain(s, x)), "no layer reads an input", "4x8 4x2"),
    "no layer drop": Case(dropping(lambda: torch.rand([]), 0), "depends on chance is fixed: @"),
    "eval": Case(lambda: two(plain)().eval(), "in training mode: the model"),
}

# A forward hook is traced like any other code.
EXACT = {
    "hook": Case(
        changed(two(plain), lambda s: s.a.register_forward_hook(lambda *a: a[2].relu())), ""
    ),
    "norm": Case(then(lambda s, x: s.norm(x).relu_(), norm=norm), ""),
    "mask of ones": Case(Unpadded, "", "2x5x16 2x5:int64"),
    "views": Case(beside(lambda s, x: x.detach().t()[0]), ""),
    "loads a module": Case(beside(lambda s, x: exec("import random; random.random()", {})), ""),
    "asks its size": Case(beside(lambda s, x: dist.get_world_size()), ""),
}

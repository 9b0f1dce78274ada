"""Small models that write things in the many ways that people do."""

import importlib
import math

import torch
import torch.nn.functional as F
from torch import nn


class Made(nn.Module):
    """A model of those members, in that order, whose forward pass is `function(self, *inputs)`."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            if isinstance(member, (nn.Module, nn.Parameter)):
                setattr(self, name, member)
            else:
                self.register_buffer(name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def parameter(*shape):
    return nn.Parameter(torch.randn(shape))


class Tagger(nn.Module):
    def __init__(self, batch_first=True, packed=False):
        super().__init__()
        self.batch_first, self.packed = batch_first, packed
        self.embed = nn.Embedding(50, 12)
        self.lstm = nn.LSTM(12, 9, num_layers=2, bidirectional=True, batch_first=batch_first)
        self.tags = nn.Linear(18, 7)

    def forward(self, words, lengths=None):
        x = self.embed(words)
        if self.packed:
            x = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        x, _ = self.lstm(x)
        if self.packed:
            x, _ = nn.utils.rnn.pad_packed_sequence(x, True)
        return F.log_softmax(self.tags(x.reshape(-1, 18)), dim=1)


def encoder(dropout=0.0, **options):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 24, dropout, **options), 2)


def functional(self, x):
    x = F.conv2d(x, self.w1, self.b1, stride=2, padding=2, dilation=2)
    x = F.leaky_relu(F.max_pool2d(x, 2), 0.2)
    x = F.silu(F.conv2d(x, self.w2, self.b2, padding="same"))
    x = x.view(x.size(0), -1)
    return 1 - F.hardswish(x @ self.w3.t() + self.b3) / 2


def squeeze_and_excite(self, x):
    x = F.relu6(self.bn(self.conv(x)), inplace=True)
    gate = F.hardsigmoid(self.gate(x.mean((2, 3))))
    x = x * gate[:, :, None, None]
    left, right = x.chunk(2, dim=1)
    x = torch.cat([left - right, F.elu(right)], 1)
    x = x.view(len(x), 2, 4, 6, 6).transpose(1, 2).reshape(x.shape)
    x += F.interpolate(F.adaptive_avg_pool2d(x.clone(), 3), scale_factor=2)
    return F.pixel_shuffle(x, 2)[:, :, 1:-1, ::2].softmax(1)


def vision_transformer(self, x):
    x = self.patches(x).flatten(2).transpose(1, 2)
    x = torch.cat([self.token.expand(len(x), -1, -1), x], 1) + self.position
    return self.head(self.norm(self.encoder(x))[:, 0] * self.gain)


def two_layouts(self, x):
    x = self.first(x.permute(0, 3, 1, 2)).relu()
    x = self.second(x.contiguous())
    return self.mix(self.norm(x.permute(0, 2, 3, 1))).amax(1)


def sentence(self, x):
    _, (last, _) = self.lstm(self.conv(x).permute(2, 0, 1))
    return self.out(torch.stack([last[-2], last[-1]], 1).sum(1))


def causal(self, words):
    mask = torch.full((words.shape[1],) * 2, -math.inf, dtype=self.out.weight.dtype).triu(1)
    return self.out(self.encoder(self.embed(words) * math.sqrt(16), mask))


def tied():
    model = Made(
        causal, out=nn.Linear(16, 30), embed=nn.Embedding(30, 16), encoder=encoder(batch_first=True)
    )
    model.embed.weight = model.out.weight
    return model


def fused_attention(self, x):
    q, k, v = self.qkv(x).view(*x.shape[:2], 3, 2, 4).permute(2, 0, 3, 1, 4)
    y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return F.scaled_dot_product_attention(y, v, k).transpose(1, 2).flatten(2)


def block(channels, out):
    return nn.Sequential(nn.Conv2d(channels, out, 3, padding=1), nn.BatchNorm2d(out))


# The import is to compute what each of these does. With each are its inputs.
EXACT = {
    "root": (lambda: nn.Linear(5, 3), "4x5"),
    "functional": (
        lambda: Made(
            functional,
            w1=parameter(4, 3, 3, 3),
            w2=parameter(5, 4, 3, 3),
            b2=parameter(5),
            b1=parameter(4),
            b3=parameter(6),
            w3=parameter(6, 20),
        ),
        "3x3x8x8",
    ),
    "moves": (
        lambda: Made(
            squeeze_and_excite, gate=nn.Linear(8, 8), conv=nn.Conv2d(3, 8, 1), bn=nn.BatchNorm2d(8)
        ),
        "3x3x6x6",
    ),
    "vision transformer": (
        lambda: Made(
            vision_transformer,
            token=parameter(1, 1, 16),
            position=parameter(1, 5, 16),
            gain=parameter(16),
            patches=nn.Conv2d(3, 16, 4, 4),
            encoder=encoder(batch_first=True, norm_first=True, activation="gelu"),
            norm=nn.LayerNorm(16),
            head=nn.Linear(16, 3),
        ),
        "5x3x8x8",
    ),
    "two layouts": (
        lambda: Made(
            two_layouts,
            second=block(4, 8),
            first=block(3, 4),
            norm=nn.LayerNorm(8),
            mix=nn.Linear(8, 2),
        ),
        "2x5x6x3",
    ),
    "twice": (
        lambda: Made(lambda self, a, b: self.tower(a) * self.tower(b), tower=block(3, 4)),
        "2x3x5x5 2x3x5x5",
    ),
    "two outputs, and what is never used": (
        lambda: Made(
            lambda self, x, y: {"a": self.b(x), "b": [self.a(torch.cat([x.mean(2), y], 1))]},
            mean=torch.zeros(3),
            a=nn.Sequential(nn.Linear(7, 6), nn.BatchNorm1d(6)),
            spare=block(1, 3),
            b=nn.Sequential(nn.Conv1d(5, 4, 3), nn.BatchNorm1d(4), nn.MaxPool1d(2), nn.Flatten()),
        ),
        "4x5x9 4x2",
    ),
    "final states": (
        lambda: Made(
            sentence,
            conv=nn.Conv1d(3, 4, 2),
            lstm=nn.LSTM(4, 5, 2, bidirectional=True),
            out=nn.Linear(5, 2),
        ),
        "3x3x7",
    ),
    "frames": (
        lambda: Made(lambda self, x: self.each(x.flatten(0, 1)), each=block(3, 4)),
        "2x5x3x4x4",
    ),
    "tagger": (Tagger, "4x11:int64"),
    "tagger, time first": (lambda: Tagger(batch_first=False), "11x4:int64"),
    "tagger, packed": (lambda: Tagger(packed=True), "4x11:int64 4:int64"),
    "tagger, one sample": (Tagger, "1x11:int64"),
    "encoder, time first": (encoder, "6x6x16"),
    "dropout in attention": (lambda: encoder(0.1, batch_first=True), "2x5x16"),
    "tied": (tied, "3x7:int64"),
}
if hasattr(F, "scaled_dot_product_attention"):
    EXACT["fused attention"] = (lambda: Made(fused_attention, qkv=nn.Linear(5, 24)), "3x6x5")


def vision(name, **options):
    return lambda: importlib.import_module("torchvision.models").get_model(name, **options)


TORCHVISION = {
    "resnet18": (vision("resnet18"), "2x3x64x64"),
    "resnet50": (vision("resnet50"), "2x3x64x64"),
    "vgg16_bn": (vision("vgg16_bn", dropout=0), "2x3x224x224"),
    "mobilenet_v2": (vision("mobilenet_v2", dropout=0), "2x3x64x64"),
    "densenet121": (vision("densenet121"), "2x3x64x64"),
}


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = parameter(5)
        self.shift = parameter(3, 1, 1)

    def forward(self, x):
        return torch.fft.rfft(x).abs() * self.gain + self.shift


def by_hand(self, x):
    q, k, v = self.qkv(x).chunk(3, -1)
    y = (q @ k.transpose(1, 2)).softmax(-1) @ v
    y[:, 0] = 0
    return self.out(y - y.mean(0)).detach() + y.roll(1, 1)[..., :2]


# With each are its inputs, and the layers that are to be opaque.
APPROXIMATE = {
    "custom module": (
        lambda: Made(lambda self, x: self.after(self.odd(x)), odd=Spectral(), after=block(3, 4)),
        "2x3x8x8",
        ["odd"],
    ),
    "modules without a layer": (
        lambda: nn.Sequential(
            nn.ConvTranspose2d(3, 4, 2, 2),
            nn.GroupNorm(2, 4, affine=False),
            nn.InstanceNorm2d(4, track_running_stats=True),
            nn.PReLU(),
            block(4, 4),
        ),
        "2x3x4x4",
        ["0", "1", "2", "3"],
    ),
    "recurrent": (
        lambda: Made(
            lambda self, x: self.out(self.gru(x)[1][0]),
            gru=nn.GRU(4, 6, batch_first=True),
            out=nn.Linear(6, 2),
        ),
        "3x5x4",
        ["gru"],
    ),
    "across samples": (
        lambda: Made(by_hand, qkv=nn.Linear(4, 12), out=nn.Linear(4, 2)),
        "3x5x4",
        None,
    ),
    "weight norm": (lambda: nn.utils.weight_norm(nn.Conv1d(4, 5, 3)), "3x4x9", []),
}
if hasattr(torch.jit, "script"):
    APPROXIMATE["compiled"] = (
        lambda: nn.Sequential(nn.Linear(4, 5), torch.jit.script(nn.Linear(5, 6)), nn.Linear(6, 2)),
        "3x4",
        ["1"],
    )

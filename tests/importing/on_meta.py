"""Models on the meta device."""

import language
import torch
import zoo
from torch import nn


def masked(self, words):
    x = self.embed(words) + self.position(self.places[:, : words.shape[1]])
    return self.out(self.encoder(x * self.gain, self.mask))


def language_model(width=16, depth=2, **where):
    """The values of its buffers decide its layers."""
    layer = nn.TransformerEncoderLayer(width, 2, 4 * width, 0, batch_first=True, **where)
    return zoo.Made(
        masked,
        embed=nn.Embedding(30, width, **where),
        position=nn.Embedding(7, width, **where),
        encoder=nn.TransformerEncoder(layer, depth),
        out=nn.Linear(width, 30, **where),
        places=torch.arange(7, **where)[None],
        gain=torch.tensor(4.0, **where).sqrt(),
        mask=torch.full((7, 7), -torch.inf, **where).triu_(1),
    )


def only_parameters(model):
    """As accelerate's init_empty_weights leaves it."""
    for module in model.modules():
        for name, one in module.named_parameters(recurse=False):
            setattr(module, name, nn.Parameter(one.to("meta")))
    return model


def partly(model):
    model.encoder.to("meta")
    return model


def images():
    model = nn.Sequential(zoo.block(3, 8), nn.ReLU(), zoo.block(8, 4))
    return model.to(memory_format=torch.channels_last).half()


def within_device():
    with torch.device("meta"):
        return language_model()


# With each are the same model on the CPU, and its input.
WORDS = "language_model()", "3x7:int64"
MODELS = {
    "language_model(device='meta')": WORDS,
    "language_model().to('meta')": WORDS,
    "only_parameters(language_model())": WORDS,
    "partly(language_model())": WORDS,
    "images().to('meta')": ("images()", "2x3x6x6"),
    "zoo.tied().to('meta')": ("zoo.tied()", "3x7:int64"),
    "nn.LazyLinear(3, device='meta')": ("nn.LazyLinear(3)", "4x8"),
    "language.decoder().to('meta')": ("language.decoder()", f"{language.WORDS} {language.WORDS}"),
    "zoo.Tagger().to('meta')": ("zoo.Tagger()", "4x11:int64"),
}
if hasattr(torch.device, "__enter__"):
    MODELS["within_device()"] = WORDS

"""Models for the tests: a few with every kind of layer, and others drawn at random."""

import json
import random
import re
import string

# The fields of `train`. Between them they have every layer that `cnn` lacks.
MODELS = {
    "images": """
        input: [6, 9, 7]
        layers:
          - {name: a, conv2d: {out: 12, kernel: 3, padding: 1, groups: 3}}
          - {name: b, mish: {}}
          - global_avg_pool
          - {conv2d: {out: 12, kernel: 1}}
          - {name: gate, sigmoid: {}}
          - {name: gated, mul: {}, from: [b, gate]}
          - layer_norm
          - {name: soft, softmax: {}}
          - {concat: {}, from: [soft, input, gated]}
          - {name: drop, dropout: {p: 0.25}}
          - {avg_pool: {kernel: 3, stride: 2, padding: 1}}
          - {conv2d: {out: 5, kernel: [1, 3], bias: false}}
        loss: cross_entropy""",
    "features": """
        input: [40]
        layers:
          - {linear: {out: 75, bias: false}}
          - batch_norm
          - {name: a, gelu: {}}
          - layer_norm
          - {name: drop, dropout: {}}
          - {name: b, softmax: {}}
          - {mul: {}, from: [a, b, a]}
          - {linear: {out: 9}}""",
    "sequences": """
        input: [19, 32]
        layers:
          - {attention: {heads: 4, causal: true}}
          - {name: net, transformer: {layers: 2, heads: 2, feedforward: 40}}
          - {linear: {out: 5}}""",
    "llama": """
        input: [19, 32]
        layers:
          - {name: net, llama: {layers: 1, heads: 2, kv_heads: 1, feedforward: 40}}
          - {name: memory, slice: {axis: 0, length: 11}}
          - {attention: {heads: 2, scale: 0.3}, from: [net, memory]}
          - {attention: {heads: 2, causal: true, window: 5, rotary: true, bias: false}}
          - {group_norm: {groups: 4}}
          - {swiglu: {hidden: 9}}
          - {gelu: {tanh: true}}""",
    "experts": """
        input: [19]
        layers:
          - {embedding: {count: 7, out: 16, padding: 2}}
          - {name: a, experts: {count: 5, top: 2, hidden: 8}}
          - {rms_norm: {epsilon: 0.1}}
          - {name: b, experts: {count: 3, top: 2, hidden: 5, normalize: false}}
          - {linear: {out: 40, bias: false}}
        loss: cross_entropy""",
    "moves": """
        input: [4, 9, 7]
        layers:
          - {name: a, conv2d: {out: 4, kernel: 3, padding: 2, dilation: 2}}
          - {name: b, silu: {}}
          - {name: gain, parameter: {shape: [4, 1, 7]}}
          - {name: wide, expand: {shape: [4, 9, 7]}}
          - {mul: {}, from: [b, wide]}
          - {conv2d: {out: 4, kernel: 3}, weights: a}
          - {permute: {order: [1, 2, 0]}, layout: plain}
          - {linear: {out: 6}}
          - {scale: {by: 2, plus: -0.5}}
          - elu
          - {slice: {axis: 1, start: 1, length: 3}}
          - {reshape: {shape: [21, 6]}}
          - log_softmax""",
    "opaque": """
        input: [5]
        layers:
          - {name: a, linear: {out: 30}}
          - opaque: {shape: [4, 3], parameters: [{name: few, shape: 5}, {name: many, shape: 50}]}
            from: [input, a]
          - {linear: {out: 2}}""",
    "tokens": """
        input: [21]
        layers:
          - {name: embed, embedding: {count: 50, out: 24}}
          - {name: both, lstm: {hidden: 16, layers: 2, bidirectional: true}}
          - {concat: {}, from: [both, embed]}
          - {lstm: {hidden: 19}}
          - {linear: {out: 11}}
        loss: cross_entropy""",
}


def random_model(seed, wide=False):
    """Convolutions of any width and batch norms, declared in any order, for DataParallel.

    With `wide`, its parameters fill several of DataParallel's buffers.
    """
    draw = random.Random(seed)
    layers = []

    def add(kind, **options):
        name = "".join(draw.choices(string.ascii_lowercase, k=6))
        layers.append({"name": name, kind: options})

    widths = (509, 640, 771, 1024) if wide else (3, 5, 6, 8, 12, 16, 32)
    for _ in range(draw.randint(3, 7)):
        kernel = draw.choice((1, 3))
        bias = draw.random() < 0.7
        add("conv2d", out=draw.choice(widths), kernel=kernel, padding=kernel // 2, bias=bias)
        if draw.random() < 0.6:
            add("batch_norm")
        add(draw.choice(("relu", "gelu", "mish", "tanh", "layer_norm")))
    add("global_avg_pool")
    add("flatten")
    add("linear", out=draw.randint(2, 11))

    trained = ("conv2d", "batch_norm", "layer_norm", "linear")
    order = [layer["name"] for layer in layers if any(kind in layer for kind in trained)]
    draw.shuffle(order)
    train = {"input": [draw.randint(2, 9), 8, 8], "batch": 4, "layout": "nhwc"}
    train |= {"precision": draw.choice(("fp32", "fp16")), "replication": "data_parallel"}
    return {"steps": 3, "train": train | {"parameter_order": order, "layers": layers}}


def any_model(seed):
    """Any layers, of awkward sizes, in any precision and on either engine."""
    draw = random.Random(seed)

    def width():
        return draw.choice((2, 3, 7, 16, 33, 64, 130))

    shape = draw.choice(([width(), 5, 4], [draw.choice((1, 9, 150)), width()], [width()], [40]))
    layers = [{"embedding": {"count": width(), "out": width()}}] if shape == [40] else []
    rank = len(shape) + len(layers)

    def trained():
        if rank == 3:
            return {"conv2d": {"out": width(), "kernel": 3, "padding": 1}}
        if rank == 2 and draw.random() < 0.5:
            sizes = {"hidden": draw.choice((1, 2, 5, 32)), "layers": draw.randint(1, 3)}
            return {"lstm": sizes | {"bidirectional": draw.random() < 0.5}}
        return {"linear": {"out": width()}}

    plain = ["sigmoid", "gelu", "mish", "softmax", "layer_norm", "dropout", "rms_norm"]
    plain += [] if rank == 2 else ["batch_norm"]
    for block in "abc"[: draw.randint(1, 3)]:
        layers += [{"name": block} | trained(), {"name": f"{block}1", draw.choice(plain): {}}]
        layers.append({draw.choice(("mul", "concat", "add")): {}, "from": [block, f"{block}1"]})
    if rank == 2 and draw.random() < 0.5:
        heads = {"heads": draw.choice((1, 2, 3)), "causal": draw.random() < 0.5}
        layers.append({"linear": {"out": heads["heads"] * draw.choice((1, 5, 8, 64))}})
        layers.append(draw.choice(({"attention": heads}, {"transformer": heads | {"layers": 1}})))
    if rank < 3 and draw.random() < 0.4:
        count = draw.choice((2, 3, 16))
        experts = {"count": count, "top": draw.randint(1, count), "hidden": width()}
        layers.append(draw.choice(({"experts": experts}, {"swiglu": {"hidden": width()}})))
    layers.append(trained() if rank == 3 else {"linear": {"out": width()}})
    train = {
        "input": shape,
        "batch": draw.choice((2, 5, 16)),
        "precision": draw.choice(("fp64", "fp32", "tf32", "fp16", "bf16")),
        "layout": draw.choice(("nchw", "nhwc")),
        "engine": draw.choice(("cudnn", "cudnn", "native")),
        "loss": draw.choice(("mse", "cross_entropy")),
        "guard_pages": draw.random() < 0.3,
    }
    # Each of these squares the values, and a model that overflows proves nothing.
    squares = sum(kind in layer for layer in layers for kind in ("mul", "experts", "swiglu"))
    if squares > 1 and train["precision"] == "fp16":
        train["precision"] = "bf16"
    return {"name": f"seed{seed}", "steps": 3, "train": train | {"layers": layers}}


def faulting_models(shakedown, count):
    """The first few whose packing `check` warns of: the file, the layer, and what shifts it."""
    found = []
    for seed in range(100, 200):
        spec = shakedown.write(f"model{seed}.json", json.dumps(random_model(seed)))
        warning = shakedown("check", spec).out
        if match := re.search(r"misaligned address in (\w+).*padding, and (\w+)", warning, re.S):
            found.append((spec, *match.groups()))
        if len(found) == count:
            return found
    raise AssertionError("too few models fault")

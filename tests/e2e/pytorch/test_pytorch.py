"""One step against PyTorch on the same weights and data, and DataParallel's real packing."""

import json
import re
import subprocess
import types

import pytest
from harness import has_gpu, needs_gpu
from models import MODELS, random_model

DEVICE = "cuda" if has_gpu else "cpu"
BATCH = 8
torch = None


@pytest.fixture(autouse=True)
def import_torch():
    """It takes seconds, so only a process that runs one of these tests does it."""
    global torch
    torch = pytest.importorskip("torch", reason="needs PyTorch")


def read(directory, name, shape, layout):
    values = torch.frombuffer(bytearray((directory / name).read_bytes()), dtype=torch.float64).to(
        DEVICE
    )
    if len(shape) == 4 and layout == "nhwc":
        n, c, h, w = shape
        return values.view(n, h, w, c).permute(0, 3, 1, 2)
    return values.view(shape)


def torchvision_resnet(depth):
    torchvision = pytest.importorskip("torchvision", reason="needs torchvision")
    return getattr(torchvision.models, f"resnet{depth}")()


def dump_step(shakedown, directory, *words):
    program = shakedown.tree / "libexec/shakedown/shakedown-gpu-tests"
    if not program.exists():
        pytest.skip("needs a build with CUDA")
    subprocess.run([program, "dump-step", DEVICE, directory, *words], check=True, timeout=120)


def pytorch_step(directory, depth, layout, precision):
    """The loss and every gradient."""
    torch.backends.cudnn.allow_tf32 = False
    master = torch.float64 if precision == "fp64" else torch.float32
    half = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision)
    model = torchvision_resnet(depth).to("cuda", master)
    for name, parameter in model.named_parameters():
        parameter.data = read(directory, f"net.{name}", parameter.shape, layout).to(master)
    images = read(directory, "input.output", (BATCH, 3, 224, 224), layout).to(master)
    targets = read(directory, "loss.target", (BATCH, 1000), layout).to(master)
    with torch.autocast("cuda", half, enabled=half is not None):
        loss = torch.nn.functional.mse_loss(model(images), targets)
    scale = 256 if precision == "fp16" else 1
    (loss * scale).backward()
    return loss.item(), {name: p.grad.double() / scale for name, p in model.named_parameters()}


def errors(gradients, exact):
    return torch.stack(
        [(gradients[name] - exact[name]).norm() / exact[name].norm() for name in exact]
    )


@needs_gpu
@pytest.mark.parametrize(
    ("depth", "precision", "layout", "loss_tolerance"),
    [
        (34, "fp64", "nchw", 1e-12),
        (34, "fp64", "nhwc", 1e-12),
        (34, "fp32", "nhwc", 1e-5),
        (34, "fp16", "nhwc", 2e-3),
        (34, "bf16", "nhwc", 1e-2),
        (50, "fp64", "nhwc", 1e-12),
    ],
)
def test_resnet_agrees_with_pytorch(shakedown, tmp_path, depth, precision, layout, loss_tolerance):
    settings = [f"train.batch={BATCH}", f"train.precision={precision}", f"train.layout={layout}"]
    dump_step(shakedown, tmp_path, f"resnet{depth}", *settings)
    exact_loss, exact = pytorch_step(tmp_path, depth, layout, "fp64")
    loss = read(tmp_path, "loss.output", (BATCH,), layout).mean().item()
    ours = errors(
        {name: read(tmp_path, f"net.{name}.grad", exact[name].shape, layout) for name in exact},
        exact,
    )
    theirs = errors(pytorch_step(tmp_path, depth, layout, precision)[1], exact)
    print(
        f"resnet{depth} {precision} {layout}: loss off by {abs(loss / exact_loss - 1):.1e}. "
        f"Gradients, ours and PyTorch's: last layer {ours[-2]:.1e} {theirs[-2]:.1e}, "
        f"median {ours.median():.1e} {theirs.median():.1e}, "
        f"worst {ours.max():.1e} {theirs.max():.1e}"
    )

    assert len(list(tmp_path.glob("*.grad"))) == len(exact)
    assert loss == pytest.approx(exact_loss, rel=loss_tolerance)
    # Rounding flips ReLUs, which moves a deep model's gradients far more than it moves any value.
    # So the yardstick is how far PyTorch itself is from the exact gradients. In fp32 few flip, and
    # chance weighs more.
    slack = 3 if precision == "fp32" else 1.2
    for measure in (torch.max, torch.median, lambda each: each[-2]):
        assert measure(ours) < slack * measure(theirs) + 1e-12


def script_of(shakedown, *words, edit=str):
    """The workload as `show --pytorch` writes it, imported."""
    module = types.ModuleType("script")
    exec(edit(shakedown("show", "--pytorch", *words).out), vars(module))
    return module


def packing_of(shakedown, *words):
    """Each tensor's name, buffer and offset: the parameters as declared, then the statistics."""
    table = shakedown("check", "--packing", *words).out.split("offset  tensor\n")[1]
    return [(name, int(at), int(offset)) for at, offset, name in map(str.split, table.splitlines())]


TOLERANCES = {"fp64": 1e-12, "fp32": 2e-5, "fp16": 1e-2, "bf16": 6e-2}


@pytest.mark.parametrize("engine", ["cudnn", "native"] if has_gpu else ["native"])
@pytest.mark.parametrize(
    ("name", "layout"),
    [*((name, "nchw") for name in MODELS), ("images", "nhwc"), ("moves", "nhwc")],
)
def test_every_layer_agrees_with_pytorch(shakedown, tmp_path, name, layout, engine):
    spec = tmp_path / "model.yaml"
    spec.write_text(f"train:{MODELS[name]}")
    # Rounding would make PyTorch choose other experts for some tokens, so it gets ours.
    choices = r"(\w+)_choice_out = .*"
    ours_chosen = r"\1_choice_out = load('\1.choice.output', (len(x), -1, 2)).long()"
    script = script_of(shakedown, spec, edit=lambda text: re.sub(choices, ours_chosen, text))
    functional = torch.nn.functional

    def load(tensor, shape):
        return read(tmp_path, tensor, shape, layout)

    def dropout(x, p):
        return x * load("drop.mask", x.shape) / (1 - p)

    def attend(*tensors, attn_mask=None, **options):  # Before PyTorch 2 it had a private name.
        added = None if attn_mask is None else attn_mask.double().log()
        return functional._scaled_dot_product_attention(*tensors, added, **options)[0]

    functions = {"scaled_dot_product_attention": attend} | vars(functional) | {"dropout": dropout}
    script.F, script.load = types.SimpleNamespace(**functions), load
    shape = (BATCH, *json.loads(MODELS[name].split("input:")[1].splitlines()[0]))
    names = [tensor for tensor, _, _ in packing_of(shakedown, spec)]
    worst = {}
    for precision, tolerance in TOLERANCES.items():
        settings = {"batch": BATCH, "precision": precision, "layout": layout, "engine": engine}
        dump_step(shakedown, tmp_path, spec, *(f"train.{k}={v}" for k, v in settings.items()))
        model = script.Model().to(DEVICE, torch.float64)
        parameters = dict(zip(names, model.parameters(), strict=False))
        with torch.no_grad():
            for tensor, parameter in parameters.items():
                parameter.copy_(load(tensor, parameter.shape))
        x = load("input.output", shape)
        y = output = model(x.long() if "embedding" in MODELS[name] else x)
        if "cross_entropy" in MODELS[name]:
            y = (y.movedim(1, -1) if y.dim() == 4 else y).flatten(0, -2)
            loss = functional.cross_entropy(y, load("loss.target", (-1,)).long())
        else:
            loss = functional.mse_loss(y, load("loss.target", y.shape))
        loss.backward()

        exact = {tensor: parameter.grad for tensor, parameter in parameters.items()}
        ours = {tensor: load(f"{tensor}.grad", exact[tensor].shape) for tensor in exact}
        assert (load("output", output.shape) - output).norm() < tolerance * output.norm(), precision
        worst[precision] = f"{errors(ours, exact).max():.1e}"
        assert len(list(tmp_path.glob("*.grad"))) == len(exact)
        assert load("loss.output", (-1,)).mean().item() == pytest.approx(loss.item(), rel=tolerance)
        assert errors(ours, exact).max() < tolerance, precision
    print(name, layout, engine, worst)


def test_the_transformer_is_pytorchs_pre_norm_encoder(shakedown, tmp_path):
    block = "train.layers.net.transformer={layers: 2, heads: 4, feedforward: 24}"
    dump_step(
        shakedown, tmp_path, "transformer", "train.input=[7,16]", "train.precision=fp64", block
    )
    layer = torch.nn.TransformerEncoderLayer(
        16, 4, 24, 0.0, "gelu", batch_first=True, norm_first=True
    )
    model = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).to(DEVICE).double()
    parameters = {
        "net." + name.replace("in_proj_", "in_proj.").replace(".out_proj", ""): parameter
        for name, parameter in model.named_parameters()
    }
    for name, parameter in parameters.items():
        parameter.data = read(tmp_path, name, parameter.shape, "nchw")
    x, target = (
        read(tmp_path, name, (8, 7, 16), "nchw") for name in ("input.output", "loss.target")
    )
    torch.nn.functional.mse_loss(model(x), target).backward()
    exact = {name: parameter.grad for name, parameter in parameters.items()}
    ours = {name: read(tmp_path, f"{name}.grad", exact[name].shape, "nchw") for name in exact}
    assert errors(ours, exact).max() < 1e-12


@needs_gpu
@pytest.mark.parametrize("workload", ["llama", "llama-fp8", "moe"])
def test_language_models_are_as_exact_as_pytorchs_own(shakedown, tmp_path, workload):
    """With the kernels of the full sizes. The yardstick is PyTorch's own error."""
    experts = ", experts: 8, top: 2" if workload == "moe" else ""
    block = f"{{layers: 1, heads: 4, kv_heads: 2, feedforward: 384{experts}}}"
    settings = ["train.input=[512,512]", "train.batch=2", f"train.layers.net.llama={block}"]
    dump_step(shakedown, tmp_path, workload, *settings)
    words = [workload, *(word for setting in settings for word in ("--set", setting))]
    names = [tensor for tensor, _, _ in packing_of(shakedown, *words)]
    x, target = (
        read(tmp_path, name, (2, 512, 512), "") for name in ("input.output", "loss.target")
    )

    def step(kind, *more):
        chosen = r"\1 = chosen"
        script = script_of(
            shakedown,
            *words,
            *more,
            edit=lambda text: re.sub(r"(\w+_choice_out) = .*", chosen, text),
        )
        if experts:
            script.chosen = read(tmp_path, "net.layers.0.mlp.choice.output", (2, 512, 2), "").long()
        model = script.Model().to(DEVICE, torch.promote_types(kind, torch.float32))
        for name, parameter in zip(names, model.parameters(), strict=True):
            parameter.data.copy_(read(tmp_path, name, parameter.shape, ""))
        y = model(x.to(kind)).double()
        torch.nn.functional.mse_loss(y, target).backward()
        return {"output": y} | {
            f"{name}.grad": one.grad for name, one in zip(names, model.parameters(), strict=True)
        }

    exact = step(torch.float64, "--set", "train.precision=fp64")
    ours = errors({name: read(tmp_path, name, one.shape, "") for name, one in exact.items()}, exact)
    theirs = errors(step(torch.bfloat16), exact)
    print(
        f"{workload}, ours and PyTorch's: output {ours[0]:.1e} {theirs[0]:.1e}, "
        f"worst gradient {ours[1:].max():.1e} {theirs[1:].max():.1e}"
    )
    assert (ours < 1.3 * theirs).all(), (ours, theirs)


@needs_gpu
@pytest.mark.parametrize("precision", ["fp64", "fp32", "fp16", "bf16"])
def test_the_script_of_any_workload_runs(shakedown, capsys, precision):
    settings = (
        "steps=2",
        f"train.precision={precision}",
        "train.layout=nhwc",
        "train.global_batch=5",
    )
    for name, fields in MODELS.items():
        spec = shakedown.write(f"{name}.yaml", f"train:{fields}")
        script_of(shakedown, spec, *(word for one in settings for word in ("--set", one))).main()
        assert capsys.readouterr().out.endswith("passed\n")


def real_packing(model):
    """Of PyTorch's second replica, in the order of packing_of, with buffers numbered in turn."""
    model.cuda()
    second = torch.nn.parallel.replicate(model, [0, 0])[1]
    statistics = [(name, b) for name, b in model.named_buffers() if b.is_floating_point()]
    buffers, places = {}, []
    for name, _ in [*model.named_parameters(), *statistics]:
        tensor = second
        for part in name.split("."):
            tensor = getattr(tensor, part)
        start = tensor.untyped_storage().data_ptr()
        places.append((buffers.setdefault(start, len(buffers)), tensor.data_ptr() - start))
    return places


@needs_gpu
def test_the_packing_is_that_of_real_replicas(shakedown):
    ours = packing_of(shakedown, "resnet34")
    assert [place[1:] for place in ours] == real_packing(torchvision_resnet(34))
    assert ours[-1][1] > 5

    tensors, several = 0, 0
    specs = [shakedown.write(f"{i}.json", json.dumps(random_model(i, i % 2))) for i in range(20)]
    for spec in [*specs, "dataparallel-misaligned", "lstm"]:
        ours = packing_of(shakedown, spec)
        assert [place[1:] for place in ours] == real_packing(script_of(shakedown, spec).Model())
        tensors += len(ours)
        several += ours[-1][1] > 1
    print(f"{tensors} tensors; {several} models with several buffers of parameters")
    assert several >= 5

"""One step on a GPU against PyTorch, on the same weights and data."""

import subprocess

import pytest
from harness import needs_gpu

pytestmark = needs_gpu
torch = pytest.importorskip("torch", reason="needs PyTorch")
torchvision = pytest.importorskip("torchvision", reason="needs torchvision")

BATCH = 8


def read(directory, name, shape, layout):
    values = torch.frombuffer(
        bytearray((directory / name).read_bytes()), dtype=torch.float64
    ).cuda()
    if len(shape) == 4 and layout == "nhwc":
        n, c, h, w = shape
        return values.view(n, h, w, c).permute(0, 3, 1, 2)
    return values.view(shape)


def pytorch_step(directory, depth, layout, precision):
    """The loss and every gradient."""
    torch.backends.cudnn.allow_tf32 = False
    master = torch.float64 if precision == "fp64" else torch.float32
    half = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision)
    model = getattr(torchvision.models, f"resnet{depth}")().to("cuda", master)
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
    dump = shakedown.tree / "libexec/shakedown/shakedown-dump-step"
    subprocess.run([dump, tmp_path, f"resnet{depth}", *settings], check=True, timeout=120)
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

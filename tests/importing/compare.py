"""compare.py SHAKEDOWN DIRECTORY TABLE...: imports the zoo, in one process to save time.

Each workload goes back to PyTorch through `show --pytorch`, gets the model's weights, and must give
the model's output and gradients. This prints what went wrong, and leaves the workloads in the
directory. The errors go to standard error.
"""

import importlib
import json
import subprocess
import sys
import traceback
import types
from pathlib import Path

import torch
import torch.nn.functional as F
import zoo
from shapes import inputs_of

PROGRAM, DIRECTORY = sys.argv[1], Path(sys.argv[2])
sys.path.append(str(Path(PROGRAM).parent.parent / "share/shakedown/python"))

from fixed import fixed  # noqa: E402
from shakedown_import.command import answer  # noqa: E402
from shakedown_import.trace.calls import leaves  # noqa: E402


def shakedown(*words):
    done = subprocess.run([PROGRAM, *words], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def table_of(table):
    """Its module and its cases. A table is one of the zoo, or MODULE.TABLE."""
    module, _, name = table.rpartition(".")
    return module or "zoo", getattr(importlib.import_module(module or "zoo"), name)


def as_in_twin(model, name, tensor):
    """GPT-2's linear layers keep their weights transposed."""
    owner = model.get_submodule(name.rpartition(".")[0])
    return tensor.t() if type(owner).__name__ == "Conv1D" else tensor


def imported(table, name):
    """The workload, the inputs, the model, and the workload's PyTorch form with its weights."""
    source, cases = table_of(table)
    make, inputs = cases[name][0], inputs_of(cases[name][1])
    expression = f"{table.rpartition('.')[2]}[{name!r}][0]"
    request = {"source": source, "expression": expression, "inputs": inputs}
    workload = answer(request | {"ddp": 0, "data_parallel": 2, "autocast": ""})["workload"]
    assert workload["hazards"] == []
    path = DIRECTORY / f"{name}.json"
    path.write_text(json.dumps(workload))
    rows = shakedown("check", "--packing", path).split("offset  tensor\n")[1]
    names = [row.split()[2] for row in rows.splitlines()]

    model = make().double()
    tensors = dict(model.named_parameters())
    tensors |= {name: one for name, one in model.named_buffers() if one.is_floating_point()}
    assert names == list(tensors), (names, list(tensors))
    script = types.ModuleType("script")
    exec(shakedown("show", "--pytorch", path), vars(script))
    twin = script.Model().double()
    copies = [*twin.parameters(), *(one for one in twin.buffers() if one.is_floating_point())]
    assert [one.numel() for one in copies] == [one.numel() for one in tensors.values()]
    for copy, (name, tensor) in zip(copies, tensors.items(), strict=True):
        if tensor.requires_grad:
            tensor.data = torch.randn_like(tensor) / 2
        copy.data = as_in_twin(model, name, tensor.data).clone().reshape(copy.shape)
    return workload, inputs, model, twin


def make_input(spec):
    if not spec["dtype"]:
        return torch.randn(spec["shape"]).double()
    ids = torch.randint(30 if spec["name"] in ("", "input_ids") else 2, spec["shape"])
    ids[..., -1].clamp_(min=2 * (spec["name"] in ("", "input_ids")))  # It is not the padding.
    return ids.fill_(1) if spec["name"] == "attention_mask" else ids


def own_loss(train, ours, labels):
    """The workload's loss, with the model's labels in the place of generated ones."""
    labels = torch.stack(labels, -1).flatten(1)
    if train["loss"] == "mse":
        return F.mse_loss(ours, labels)
    rows = ours.reshape(len(ours), -1, ours.shape[-1])
    return F.cross_entropy(rows.transpose(1, 2), labels[:, -rows.shape[1] :])


def largest(values):
    """Unlike `max`, it keeps a NaN."""
    return (torch.stack(values) if isinstance(values, list) else values).detach().abs().max()


def error_of_gradients(model, twin, expected, ours):
    direction = torch.randn_like(expected)
    gradients = [
        torch.autograd.grad(result, list(one.parameters()), direction, allow_unused=True)
        for one, result in ((model, expected), (twin, ours))
    ]
    errors, sizes = [], []
    for (name, _), theirs, own in zip(model.named_parameters(), *gradients, strict=True):
        assert (theirs is None) == (own is None), name
        if own is not None:
            errors.append(largest(as_in_twin(model, name, theirs).flatten() - own.flatten()))
            sizes.append(largest(theirs))
    # A bias before a norm has a gradient of rounding errors only, so they all share one measure.
    return largest(errors) / largest(sizes)


def check_exact(table, name):
    workload, specs, model, twin = imported(table, name)
    packs = "packed" in name
    assert (bool(workload["approximated"]), workload["left_out"]) == (packs, []), workload
    train, batch = workload["train"], workload["train"]["global_batch"]
    given = {spec["name"] or place: make_input(spec) for place, spec in enumerate(specs)}
    first, *_ = given.values()
    if packs:
        given[1] = torch.full((batch,), first.shape[1])
    named = {key: one for key, one in given.items() if isinstance(key, str)}
    with fixed():
        result = model(*(one for key, one in given.items() if key not in named), **named)
    theirs = [one for one in leaves(result, torch.Tensor) if one.requires_grad]
    if "time first" in name:
        first = first.transpose(0, 1)
        theirs = [one.view(-1, batch, one.shape[-1]).transpose(0, 1) for one in theirs]
    rest = [one for key, one in given.items() if key != "attention_mask"][1:]
    read = sum("input" in layer for layer in train["layers"])
    with fixed():
        ours = twin(first.reshape(batch, *train["input"]), *rest[:read])
    if losses := [one for one in theirs if one.dim() == 0]:
        expected, ours = losses[0], own_loss(train, ours, rest[read:])
    else:
        expected, ours = (
            torch.cat([one.reshape(batch, -1) for one in theirs], 1),
            ours.reshape(batch, -1),
        )
    assert ours.shape == expected.shape
    error = largest(expected - ours) / largest(expected)
    if table != "TORCHVISION":  # Their backward passes would take minutes in 64 bits.
        error = error.maximum(error_of_gradients(model, twin, expected, ours))
    # The frequencies of a rotary embedding have 32 bits.
    assert error < (1e-5 if any("rotary" in layer for layer in train["layers"]) else 1e-8), error
    print(f"{name}: {error.item():.1e}", file=sys.stderr)


def check_approximate(table, name):
    workload, specs, model, twin = imported(table, name)
    opaque = [layer["name"] for layer in workload["train"]["layers"] if "opaque" in layer]
    assert workload["left_out"]
    assert opaque == zoo.APPROXIMATE[name][2] or (opaque and zoo.APPROXIMATE[name][2] is None), (
        opaque
    )
    x = torch.randn(specs[0]["shape"]).double()
    with fixed():
        assert twin(x).shape == model(x).shape


def main():
    torch.manual_seed(1)
    cases = [(table, name) for table in sys.argv[3:] for name in table_of(table)[1]]
    failures = 0
    for table, name in cases:
        try:
            (check_approximate if table == "APPROXIMATE" else check_exact)(table, name)
        except Exception:
            failures += 1
            print(f"{name}: {traceback.format_exc()}")
    print(f"{len(cases)} models, {failures} wrong")


if __name__ == "__main__":
    main()

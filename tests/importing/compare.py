"""compare.py SHAKEDOWN DIRECTORY TABLE...: imports the zoo, in one process to save time.

Each workload goes back to PyTorch through `show --pytorch`, gets the model's weights, and must give
the model's output. This prints what went wrong, and leaves the workloads in the directory.
"""

import json
import subprocess
import sys
import traceback
import types
from pathlib import Path

import torch
import zoo

PROGRAM, DIRECTORY = sys.argv[1], Path(sys.argv[2])
sys.path.append(str(Path(PROGRAM).parent.parent / "share/shakedown/python"))

from shakedown_import.command import answer  # noqa: E402
from shakedown_import.trace.calls import leaves  # noqa: E402


def shakedown(*words):
    done = subprocess.run([PROGRAM, *words], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def attend(queries, keys, values, is_causal=False):
    """For PyTorch 1."""
    scores = queries @ keys.mT / queries.shape[-1] ** 0.5
    hidden = torch.full_like(scores, -torch.inf).triu(1) if is_causal else 0
    return (scores + hidden).softmax(-1) @ values


def imported(table, name):
    """The workload, its file, and the names of its tensors in their order."""
    inputs = []
    for word in getattr(zoo, table)[name][1].split():
        shape, _, dtype = word.partition(":")
        inputs.append({"name": "", "shape": [int(n) for n in shape.split("x")], "dtype": dtype})
    request = {"source": "zoo", "expression": f"{table}[{name!r}][0]", "inputs": inputs}
    workload = answer(request | {"ddp": 0, "data_parallel": 2, "autocast": ""})["workload"]
    assert workload["hazards"] == []
    path = DIRECTORY / f"{name}.json"
    path.write_text(json.dumps(workload))
    rows = shakedown("check", "--packing", path).split("offset  tensor\n")[1]
    names = [row.split()[2] for row in rows.splitlines()]

    model = getattr(zoo, table)[name][0]().double()
    tensors = dict(model.named_parameters())
    tensors |= {name: one for name, one in model.named_buffers() if one.is_floating_point()}
    assert names == list(tensors), (names, list(tensors))
    script = types.ModuleType("script")
    exec(shakedown("show", "--pytorch", path), vars(script))
    script.F = types.SimpleNamespace(**{"scaled_dot_product_attention": attend} | vars(script.F))
    twin = script.Model().double()
    copies = [*twin.parameters(), *(one for one in twin.buffers() if one.is_floating_point())]
    assert [one.numel() for one in copies] == [one.numel() for one in tensors.values()]
    for copy, tensor in zip(copies, tensors.values(), strict=True):
        if tensor.requires_grad:
            tensor.data = torch.randn_like(tensor) / 2
        copy.data = tensor.data.clone().view_as(copy)
    return workload, inputs, model, twin


def check_exact(table, name):
    workload, specs, model, twin = imported(table, name)
    packs = "packed" in name
    assert (bool(workload["approximated"]), workload["left_out"]) == (packs, []), workload
    train, batch = workload["train"], workload["train"]["global_batch"]
    first, *rest = (
        torch.randint(30, one["shape"]) if one["dtype"] else torch.randn(one["shape"]).double()
        for one in specs
    )
    lengths = [torch.full((batch,), first.shape[1])] if packs else []
    theirs = list(leaves(model(first, *(lengths or rest)), torch.Tensor))
    if "time first" in name:
        first = first.transpose(0, 1)
        theirs = [one.view(-1, batch, one.shape[-1]).transpose(0, 1) for one in theirs]
    ours = twin(first.reshape(batch, *train["input"]), *([] if lengths else rest))
    expected = torch.cat([one.reshape(batch, -1) for one in theirs], 1)
    torch.testing.assert_close(
        ours.reshape(batch, -1), expected, rtol=1e-8, atol=1e-8 * expected.abs().max().item()
    )


def check_approximate(table, name):
    workload, specs, model, twin = imported(table, name)
    opaque = [layer["name"] for layer in workload["train"]["layers"] if "opaque" in layer]
    assert workload["left_out"]
    assert opaque == zoo.APPROXIMATE[name][2] or (opaque and zoo.APPROXIMATE[name][2] is None), (
        opaque
    )
    x = torch.randn(specs[0]["shape"]).double()
    assert twin(x).shape == model(x).shape


def main():
    torch.manual_seed(1)
    cases = [(table, name) for table in sys.argv[3:] for name in getattr(zoo, table)]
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

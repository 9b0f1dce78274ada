"""From FILE.py:EXPRESSION to a model whose first forward pass has been traced."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from .. import Refusal
from ..trace.devices import AutocastWatch, StayOnCpu, watch_autocast
from ..trace.places import users_code
from ..trace.steering import seed
from .distributed import pretend_a_job
from .interception import intercept
from .placeholders import Construction
from .subject import Subject


def load_module(source: str) -> ModuleType:
    """As an import does, so that code under `if __name__ == "__main__"` does not run."""
    sys.argv = [source]
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source).absolute()
    root = path.parent
    package: list[str] = []
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, package = root.parent, [root.name, *package]
    sys.path[:0] = [str(root), str(path.parent)]
    name = ".".join([*package, path.stem.replace(".", "_")])
    if name in sys.modules:
        name += "_of_the_user"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def attempt(request: dict[str, Any], device: str, autocast: AutocastWatch) -> Subject:
    seed()
    construction = Construction()
    with construction, StayOnCpu(False) if device == "cpu" else contextlib.nullcontext():
        with users_code(f"loading {request['source']}"):
            scope = {"torch": torch, "nn": nn, **vars(load_module(request["source"]))}
        with users_code(request["expression"]):
            model = eval(request["expression"], scope)
            if callable(model) and not isinstance(model, nn.Module):
                model = model()
        if torch.empty(0).is_meta:
            torch.set_default_device(None)
    if not isinstance(model, nn.Module):
        raise Refusal(f"{request['expression']} gives a {type(model).__name__}, not an nn.Module")
    if any(type(one).__name__ == "DTensor" for one in model.parameters()):
        raise Refusal("the model is sharded, as by FSDP; give an expression that does not shard it")
    if device != "cpu" and any(one.is_meta for one in model.parameters()):
        raise Refusal("a model on the meta device is not tried, since its weights would need room")
    return Subject(model, request, device, autocast, construction)


def load_model(request: dict[str, Any]) -> Subject:
    """The CPU comes first: the GPU may be the very thing that is broken."""
    intercept()
    pretend_a_job(max(request["ddp"], 2))
    autocast = watch_autocast()
    autocast.stack = [{"fp16": torch.float16, "bf16": torch.bfloat16}.get(request["autocast"])]
    try:
        return attempt(request, "cpu", autocast)
    except Refusal as refusal:
        if not torch.cuda.is_available():
            raise
        try:
            return attempt(request, "cuda", autocast)
        except Refusal as second:
            same = str(second) == str(refusal)
            raise Refusal(refusal if same else f"{refusal}\nOn the GPU, {second}") from second

"""Waits for the job to import PyTorch. A process that never does is left alone."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

# The collectives are wrapped before any other module has taken their names.
AWAITED = ("torch.distributed.distributed_c10d", "torch", "torch._dynamo")


class ImportWatcher:
    """A finder that lets the others find the module, and acts once that has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in AWAITED:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                act_after_loading(spec)
                return spec
        return None


def act_after_loading(spec: ModuleSpec) -> None:
    if spec.loader is None:
        return
    load = spec.loader.exec_module

    def exec_module(module: ModuleType) -> None:
        load(module)
        if module.__name__ == spec.name:
            install_in(module)

    spec.loader.exec_module = exec_module  # type: ignore[method-assign]


def install_in(module: ModuleType) -> None:
    try:
        from shakedown_watch.installation import install

        install(module)
    except Exception as error:
        sys.stderr.write(f"shakedown: this process is not watched: {error!r}\n")


def watch_imports() -> None:
    sys.meta_path.insert(0, ImportWatcher())
    for name in AWAITED:
        if name in sys.modules:  # A .pth file has imported it.
            install_in(sys.modules[name])

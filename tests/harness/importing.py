"""What the tests of `import` share. The models are in tests/importing/."""

import importlib.util
import sys
from pathlib import Path

import pytest

MODELS = Path(__file__).resolve().parent.parent / "importing"
CASE_1 = ("--data-parallel", 4, "--autocast", "fp16")


def python_with_torch():
    if not importlib.util.find_spec("torchvision"):
        pytest.skip("needs PyTorch and torchvision")
    return sys.executable


def import_model(shakedown, model, *words):
    """Leaves the workload in model.yaml."""
    result = shakedown("import", model, "--python", python_with_torch(), *words)
    shakedown.write("model.yaml", result.out)
    return result


def compare(shakedown, *tables):
    """Returns the workloads of those tables of the zoo, which are found to match their models."""
    words = ("-B", MODELS / "compare.py", shakedown.program, shakedown.directory, *tables)
    result = shakedown(*words, program=python_with_torch(), seconds=600)
    workloads = sorted(shakedown.directory.glob("*.json"))
    assert result.out == f"{len(workloads)} models, 0 wrong\n", result.out + result.err
    return workloads

"""What `import` says of a model's bugs and of what it leaves out, and what a run makes of that."""

import json
import re

import pytest
import yaml
from importing import MODELS, import_model, python_with_torch

UNUSED = """\
import os
import torch.distributed as dist
from torch import nn

dist.init_process_group("nccl")

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4).cuda(int(os.environ["LOCAL_RANK"]))

    def forward(self, x):
        return self.a(x) + self.b(x).detach()
"""
HAZARD = "DDP will raise. Fix: use b."
LINEAR = {"linear": {"out": 3}}
OPAQUE = {"name": "odd", "opaque": {"shape": 2}}


def words(text):
    """Without the breaks of its lines."""
    return " ".join(text.split())


def write(shakedown, *layers, **fields):
    spec = fields | {"name": "w", "train": {"input": [4], "layers": [LINEAR, *layers]}}
    return shakedown.write("w.yaml", json.dumps(spec))


@pytest.mark.parametrize("script", ["real_ddp.py", "listed.py"])
def test_the_import_foresees_real_ddp_and_lists_what_it_drops(shakedown, script):
    package = shakedown.tree / "share/shakedown/python"
    result = shakedown(
        "-B", MODELS / script, package, shakedown.directory, program=python_with_torch()
    )
    assert re.fullmatch(r"([6-9]|1\d)\d models, 0 wrong\n", result.out), result.out + result.err


def test_a_hazard_goes_from_the_import_to_check_and_to_the_run(shakedown):
    model = shakedown.write("net.py", UNUSED) + ":Net"
    imported = import_model(shakedown, model, "--input", "4x4", "--ddp", 2)
    assert imported.code == 0, imported.err
    (hazard,) = yaml.safe_load(imported.out)["hazards"]
    assert 'DDP will raise "Expected to have finished reduction' in hazard
    assert "b.weight, b.bias: `detach` at net.py:13" in hazard
    assert "DistributedDataParallel (DDP), with a batch of 4 on each of 2" in words(imported.err)
    assert "pproximated" not in imported.err
    run = shakedown("run", "model.yaml", "--steps", 3, "--backend", "cpu")
    assert run.code == 3
    for text in (imported.err, shakedown("check", "model.yaml").out, run.out):
        assert hazard in words(text)


def test_data_parallel_says_that_it_is_not_ddp_and_still_names_ddps_hazards(shakedown):
    model = shakedown.write("net.py", UNUSED) + ":Net"
    imported = import_model(shakedown, model, "--input", "4x4", "--data-parallel", 2)
    assert "That is not DDP" in words(imported.err) and "give --ddp 2" in words(imported.err)
    assert "DDP will raise" in words(imported.err)
    assert shakedown("run", "model.yaml", "--steps", 3, "--backend", "cpu").code == 0
    both = shakedown("import", model, "--input", "4x4", "--data-parallel", 2, "--ddp", 2)
    assert both.code == 2 and "not both" in both.err


@pytest.mark.parametrize(
    ("layers", "fields", "reason"),
    [
        ([], {"hazards": [HAZARD]}, HAZARD),
        ([], {"left_out": ["all_reduce"]}, "cannot show: all_reduce"),
        ([OPAQUE], {}, "odd is opaque"),
        ([OPAQUE], {"approximated": ["GRU is opaque: odd"]}, "odd is opaque"),
    ],
)
def test_a_run_that_finds_nothing_is_inconclusive(shakedown, layers, fields, reason):
    spec = write(shakedown, *layers, **fields)
    result = shakedown("run", spec, "--steps", 3, "--backend", "cpu", "--json")
    assert (result.code, result.report["findings"]) == (3, [])
    assert result.verdicts("workloads") == result.verdicts("hosts") == ["INCONCLUSIVE"]
    (why,) = result.report["inconclusive"]
    assert reason in why
    assert reason.split(": ")[-1] in shakedown("check", spec).out


def test_a_finding_still_fails_and_the_other_replicas_pass(shakedown):
    spec = write(shakedown, OPAQUE, hazards=[HAZARD])
    flags = ("--steps", 6, "--backend", "cpu", "--inject", "stuck:replica=1,step=1", "--json")
    result = shakedown("run", spec, *flags)
    assert result.only_finding("cause", "replicas") == ("DEVICE", [1])
    assert result.verdicts("replicas") == ["PASS", "FAIL", "PASS"]
    assert HAZARD in words(result.err)


def test_a_reproducer_has_no_hazards_and_passes_with_the_fault_gone(shakedown):
    layers = [{"conv2d": {"out": 3, "kernel": 1}}, {"conv2d": {"out": 4, "kernel": 1}}]
    layers += ["batch_norm", OPAQUE]
    train = {"input": [2, 4, 4], "layout": "nhwc", "replication": "data_parallel", "layers": layers}
    spec = {"train": train, "left_out": ["all_reduce"], "hazards": [HAZARD]}
    flags = ("--steps", 3, "--replicas", 2, "--backend", "cpu", "--json")
    inject = ("--inject", "strict-alignment")
    failed = shakedown("run", shakedown.write("w.yaml", json.dumps(spec)), *flags, *inject)
    cause, action, reproducer = failed.only_finding("cause", "action", "reproducer")
    assert cause == "DATA_PARALLEL" and "tried: passes" in action
    assert shakedown("run", shakedown.write("r.yaml", reproducer["workload"]), *flags).code == 0

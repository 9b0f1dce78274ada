"""slurm/prolog.sh, with the real program and with one that does as it is told."""

import shutil
import time
from pathlib import Path

import pytest

PROLOG = Path(__file__).resolve().parents[2] / "slurm/prolog.sh"


def prolog(shakedown, settings, **variables):
    shakedown.write("settings", f"reports=reports\n{settings}\n")
    variables = {"SLURM_JOB_ID": "9", "SLURM_JOB_GPUS": "2,3"} | variables
    variables["SHAKEDOWN_PROLOG_SETTINGS"] = "./settings"
    return shakedown.finish(shakedown.start(program=PROLOG, env=variables))


def stand_in(shakedown, script):
    program = shakedown.directory / shakedown.write("shakedown", f"#!/bin/bash\n{script}\n")
    program.chmod(0o755)
    return f"PATH={shakedown.directory}:$PATH"


@pytest.mark.parametrize(("exits", "drains"), [(0, 0), (1, 1), (2, 0), (3, 0), (127, 0), (139, 0)])
def test_only_a_failure_drains_the_node(shakedown, exits, drains):
    result = prolog(shakedown, stand_in(shakedown, f"exit {exits}"))
    assert result.code == drains
    assert any((shakedown.directory / "reports").iterdir()) == bool(result.err) == (exits != 0)


@pytest.mark.parametrize(
    ("variables", "tested"),
    [
        ({}, "2,3 PCI_BUS_ID"),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, "2,3 PCI_BUS_ID"),
        ({"CUDA_VISIBLE_DEVICES": "MIG-5c1e"}, "MIG-5c1e PCI_BUS_ID"),
        ({"SLURM_JOB_GPUS": "", "CUDA_VISIBLE_DEVICES": ""}, None),
        ({"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "20"}, None),
    ],
)
def test_it_tests_the_jobs_own_gpus_and_no_others(shakedown, variables, tested):
    path = stand_in(shakedown, 'echo -n "$CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER" >seen')
    assert prolog(shakedown, path, **variables).code == 0
    seen = shakedown.directory / "seen"
    assert (seen.read_text() if seen.exists() else None) == tested


@pytest.mark.parametrize(("so_far", "drains"), [("INCONCLUSIVE", 0), ("FAIL", 1)])
def test_it_keeps_its_deadline_when_the_program_does_not(shakedown, so_far, drains):
    script = f'echo {so_far} >"${{!#}}"; trap "" TERM; exec {shutil.which("sleep")} 600'
    began = time.monotonic()
    assert prolog(shakedown, f"{stand_in(shakedown, script)}; seconds=-1").code == drains
    assert time.monotonic() - began < 30


@pytest.mark.parametrize(
    ("settings", "drains", "words"),
    [
        ("seconds=1", 0, "no verdict on GPU 2,3 (exit code 3)"),
        ("export SHAKEDOWN_INJECT=crash:replica=1,step=1", 1, "FAIL on GPU 2,3"),
    ],
)
def test_the_real_program(shakedown, settings, drains, words):
    path = f"PATH='{shakedown.tree}/bin':$PATH; export SHAKEDOWN_BACKEND=cpu"
    result = prolog(shakedown, f"{path}; {settings}")
    assert (result.code, words in result.err) == (drains, True), result.err

"""The commands that run nothing, and input that must be refused before anything starts."""

import re
import shlex
from pathlib import Path

import pytest


def test_list_names_the_library(shakedown):
    names = {line.split()[0] for line in shakedown("list").out.splitlines() if line.startswith(" ")}
    assert names >= {
        "mlp",
        "cnn",
        "resnet34",
        "resnet50",
        "dataparallel-misaligned",
        "dataparallel-aligned",
        "quick",
    }


def test_what_show_prints_can_be_checked(shakedown):
    shown = shakedown("show", "resnet34", "--set", "train.batch=2").out
    checked = shakedown("check", shakedown.write("shown.yaml", shown))
    assert checked.code == 0
    assert "[2, 512, 7, 7]" in checked.out
    assert "21,797,672 in 110 tensors" in checked.out
    assert "Memory: " in checked.out


def test_check_warns_about_unaligned_batch_norms_only(shakedown):
    misaligned = shakedown("check", "dataparallel-misaligned")
    assert misaligned.code == 0
    assert "link (72 bytes) leaves net.bn1.weight 8 bytes off" in misaligned.out
    assert "warning" not in shakedown("check", "dataparallel-aligned").out


def test_check_says_when_cudnn_tolerates_the_misalignment(shakedown):
    fields = "input: [4, 8, 8], layout: nhwc, replication: data_parallel"
    layers = "[{conv2d: {out: 3, kernel: 1}}, {name: bn, batch_norm: {}}]"
    spec = shakedown.write("narrow.yaml", f"train: {{{fields}, layers: {layers}}}")
    assert "bn has unaligned tensors. cuDNN 9.14 tolerates" in shakedown("check", spec).out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rnu", 'did you mean "run"?'),
        ("run mpl", 'did you mean "mlp"?'),
        ("run mlp --stesp 3", 'did you mean "--steps"?'),
        ("run mlp --backend=gpu", '--backend: unknown value "gpu"'),
        ("run mlp --steps", "--steps"),
        ("run mlp --steps 0", "--steps: needs a whole number from 1"),
        ("run mlp --steps 3 --duration 1s", "not both"),
        ("run mlp --replicas -1", "--replicas: needs a whole number"),
        ("run mlp --seed 18446744073709551616", "--seed: needs a whole number"),
        ("run mlp --timeout soon", "--timeout: needs a time"),
        ("run mlp --set train.bach=1", 'did you mean "batch"?'),
        ("run mlp --inject flip:layer=fc9", 'did you mean "fc1"?'),
        ("run mlp --backend cpu --inject flip:replica=3", "replicas 0 to 2"),
        ("run mlp --steps 3 --inject flip:step=3", "steps 0 to 2"),
        ("run mlp --inject slow:layer=fc1", 'unknown key "layer"'),
        ("run mlp --expect-gpus 0", "--expect-gpus: needs a whole number from 1"),
        ("run mlp --expect-hosts nothing", "--expect-hosts: nothing: cannot read it"),
        ("run mlp --expect-hosts bad.yaml", '--expect-hosts: bad.yaml:1: "name: bad" looks like'),
        ("run mlp --listen somewhere:1", "--listen: needs an IPv4 address"),
        ("run mlp --out bad.yaml/below", "--out: cannot write"),
        ("run mlp bad.yaml", "bad.yaml:3: train.input: needs a value from 1"),
        ("run missing.yaml", "missing.yaml: cannot read it: No such file"),
        ("run .", "Is a directory"),
        ("check /dev/zero", "larger than the limit"),
        ("check", "check needs a FILE"),
        ("show mlp cnn", 'unexpected argument "cnn"'),
    ],
)
def test_bad_input_exits_2_and_keeps_the_last_report(shakedown, words, message):
    shakedown.write("bad.yaml", "name: bad\ntrain:\n  input: [0]\n")
    (shakedown.directory / "out").mkdir()
    shakedown.write("out/report.json", '{"kept": true}')
    result = shakedown(*words.split())
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert shakedown.saved_report() == {"kept": True}


def test_a_bad_variable_is_named(shakedown):
    result = shakedown("run", "mlp", env={"SHAKEDOWN_FAIL_FAST": "maybe"})
    assert result.code == 2
    assert "SHAKEDOWN_FAIL_FAST: needs true or false" in result.err


def test_the_commands_that_stand_for_other_tools_are_taken(shakedown):
    page = (Path(__file__).resolve().parents[3] / "docs/acceptance.md").read_text()
    table = page.split("## Coming from other tools")[1]
    commands = re.findall(r"shakedown (run[^`]*)`", table)
    assert len(commands) > 15
    for command in commands:
        result = shakedown(*shlex.split(command), "--backend", "cpu", "--deadline", "1ms")
        assert (result.code, "the deadline of 1ms passed" in result.out) == (3, True), command

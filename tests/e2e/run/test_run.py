"""Whole runs on the CPU, without a launcher."""

import contextlib
import os
import pty
import signal
import time

import pytest
from harness import has_gpu, wait_until

CPU = ("--backend", "cpu")
PLACE = ("kind", "replicas", "step", "layer", "pass")


@pytest.mark.long
def test_quick_passes_and_says_first_and_last_that_it_tested_no_gpu(shakedown):
    result = shakedown("run", *(CPU if has_gpu else ()), seconds=600)
    assert result.code == 0
    for line in (
        result.err.splitlines()[0],
        result.out.splitlines()[0],
        result.out.splitlines()[-1],
    ):
        assert "no GPU" in line
    assert "\r" not in result.err
    assert "\x1b" not in result.err + result.out
    report = shakedown.saved_report()
    assert report["verdict"] == "PASS"
    assert len({replica["pid"] for replica in report["replicas"]}) == 3
    assert all(workload["self_test_passed"] for workload in report["workloads"])
    assert not any(int(workload["clamped_gradients"]) for workload in report["workloads"])


def test_json_is_the_saved_report_with_its_fixed_fields(shakedown):
    report = shakedown("run", "mlp", *CPU, "--steps", 7, "--node-name", 'a "b"\n', "--json").report
    assert report == shakedown.saved_report()
    assert [(host["host"], host["verdict"]) for host in report["hosts"]] == [('a "b"\n', "PASS")]
    assert (shakedown.directory / "out/good-hosts.txt").read_text().count("\n") == 1
    assert report["findings"] == []
    assert [(r["replica"], r["backend"], r["steps"]) for r in report["replicas"]] == [
        (i, "cpu", 9) for i in range(3)
    ]
    (workload,) = report["workloads"]
    assert (workload["name"], workload["steps"]) == ("mlp", 9)
    assert (
        int(workload["checked_bytes"])
        == sum(int(r["checked_bytes"]) for r in report["replicas"])
        > 0
    )
    assert workload["step_ms"] > 0


def test_flags_come_from_the_environment_unless_they_are_given(shakedown):
    env = {
        "SHAKEDOWN_BACKEND": "cpu",
        "SHAKEDOWN_JSON": "1",
        "SHAKEDOWN_REPLICAS": "5",
        "SHAKEDOWN_DURATION": "1h",
        "SHAKEDOWN_SET": "name=x; train.batch=2",
    }
    report = shakedown("run", "mlp", "--replicas", 1, "--steps", 3, env=env).report
    assert len(report["replicas"]) == 1
    assert (report["workloads"][0]["name"], report["workloads"][0]["steps"]) == ("x", 3)


def test_the_last_report_is_kept_beside_the_new_one(shakedown):
    first = shakedown("run", "mlp", *CPU, "--steps", 3, "--json").out
    assert shakedown("run", "mlp", *CPU, "--steps", 3, "--listen", "localhost:0").code == 0
    assert (shakedown.directory / "out/report.previous.json").read_text() == first


def test_a_timed_run_lasts_that_long(shakedown):
    report = shakedown("run", "mlp", *CPU, "--duration", "1s", "--json").report
    assert report["verdict"] == "PASS"
    assert report["seconds"] > 0.7


def test_packed_replicas_pass_and_the_hazard_is_reported_as_not_covered(shakedown):
    packed = (
        "--set",
        "train.replication=data_parallel",
        "--set",
        "train.layers.conv1.conv2d.bias=no",
    )
    odd = ("--set", "train.layers.conv1.conv2d.out=5", "--set", "train.layers.conv2.conv2d.out=5")
    report = shakedown(
        "run", "cnn", *CPU, "--replicas", 4, "--steps", 6, *packed, *odd, "--json"
    ).report
    assert report["verdict"] == "PASS"
    assert any("unaligned bn1.weight" in gap for gap in report["not_covered"])


@pytest.mark.parametrize(
    ("replicas", "replica", "step", "layer", "direction", "precision"),
    [
        (1, 0, 4, "conv1", "backward", "fp32"),
        (2, 1, 4, "bn1", "forward", "fp64"),
        (2, 0, 2, "pool1", "backward", "fp32"),
        (3, 1, 4, "add", "backward", "bf16"),
        (3, 2, 0, "input", "forward", "fp16"),
        (3, 0, 5, "loss", "forward", "fp32"),
        (5, 3, 1, "flatten", "backward", "fp32"),
    ],
)
def test_one_low_bit_is_traced_to_its_place(
    shakedown, replicas, replica, step, layer, direction, precision
):
    fault = f"flip:replica={replica},step={step},layer={layer},pass={direction},bit=0"
    settings = ("--replicas", replicas, "--steps", 6, "--set", f"train.precision={precision}")
    small = ("--set", "train.input=[3,16,16]", "--set", "train.batch=4")
    result = shakedown("run", "cnn", *CPU, *settings, *small, "--inject", fault, "--json")
    assert result.only_finding(*PLACE) == (
        "SILENT_CORRUPTION",
        [replica],
        step,
        layer,
        direction.upper(),
    )


def test_a_flip_is_found_after_the_replicas_have_run_far_ahead(shakedown):
    fault = "flip:replica=0,step=400,layer=fc2,pass=forward"
    tiny = ("--replicas", 1, "--set", "train.batch=1", "--steps", 3000)
    result = shakedown("run", "mlp", *CPU, *tiny, "--inject", fault, "--json")
    assert result.only_finding(*PLACE) == ("SILENT_CORRUPTION", [0], 400, "fc2", "FORWARD")


def test_without_a_replay_two_replicas_are_both_suspects(shakedown):
    result = shakedown(
        "run",
        "mlp",
        *CPU,
        "--replicas",
        2,
        "--inject",
        "flip:replica=1,step=1",
        "--no-diagnose",
        "--json",
    )
    assert result.only_finding("replicas", "suspects") == ([], [0, 1])


@pytest.mark.parametrize(("flags", "second"), [((), "PASS"), (("--fail-fast",), "INCONCLUSIVE")])
def test_a_run_goes_on_after_a_finding_unless_told_not_to(shakedown, flags, second):
    report = shakedown(
        "run", "mlp", "cnn", *CPU, "--steps", 3, "--inject", "flip", *flags, "--json"
    ).report
    assert [workload["verdict"] for workload in report["workloads"]] == ["FAIL", second]
    assert ("cnn: not run" in report["not_covered"]) == bool(flags)


def test_gradients_that_overflow_are_inconclusive(shakedown):
    doublings = ", ".join(f"{{name: n{i + 1}, add: {{}}, from: [n{i}, n{i}]}}" for i in range(20))
    layers = f"[{{name: n0, linear: {{out: 4}}}}, {doublings}]"
    spec = f"train: {{input: [4], precision: fp16, layers: {layers}}}"
    result = shakedown("run", shakedown.write("overflow.yaml", spec), *CPU)
    assert result.code == 3
    assert "not finite" in shakedown.saved_report()["inconclusive"][0]


def test_a_model_that_does_not_fit_is_out_of_memory(shakedown):
    result = shakedown("run", "resnet50", *CPU, "--set", "train.batch=1000000", "--json")
    kind, replicas, cause, action = result.only_finding("kind", "replicas", "cause", "action")
    assert (kind, replicas, cause) == ("OUT_OF_MEMORY", [0, 1, 2], "WORKLOAD")
    assert "too long to try it" in action
    assert result.report["replicas"][2]["errors"][0]["status"] == "ENOMEM"


@pytest.mark.skipif(has_gpu, reason="needs a machine without a GPU")
def test_a_cpu_that_was_not_asked_for_does_not_count_as_expected_gpus(shakedown):
    (summary,) = shakedown("run", "mlp", "--expect-gpus", 3, "--json").only_finding("summary")
    assert "has 0 GPUs" in summary


@pytest.mark.skipif(has_gpu, reason="needs a machine without a GPU")
def test_asking_for_a_gpu_that_is_not_there_fails(shakedown):
    kind, error = shakedown("run", "mlp", "--backend", "cuda", "--json").only_finding(
        "kind", "error"
    )
    assert kind in ("CONFIGURATION", "VERSION_MISMATCH")
    assert error


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_cancelled_run_is_inconclusive(shakedown, number):
    process, _ = shakedown.start_long_run("mlp", *CPU)
    began = time.monotonic()
    process.send_signal(number)
    result = shakedown.finish(process)
    print(f"ended after {time.monotonic() - began:.2f} s")
    assert shakedown.hostfiles()[:2] == [[], []]
    assert (result.code, result.report["inconclusive"]) == (3, [f"cancelled by {number.name}"])
    assert shakedown.processes() == {}


def test_the_deadline_makes_a_run_inconclusive(shakedown):
    result = shakedown("run", "mlp", *CPU, "--duration", "5m", "--deadline", "1s", "--json")
    assert result.code == 3
    assert "the deadline of 1s passed" in result.report["inconclusive"]


def test_a_killed_run_leaves_an_inconclusive_report_and_no_replica(shakedown):
    process, _ = shakedown.start_long_run("mlp", *CPU)
    process.kill()
    shakedown.finish(process)
    assert shakedown.saved_report()["verdict"] == "INCONCLUSIVE"
    wait_until(lambda: not shakedown.processes())


def test_a_terminal_gets_a_live_line(shakedown):
    master, slave = pty.openpty()
    process = shakedown.start(
        "run", "mlp", *CPU, "--duration", "1s", stderr=slave, env={"TERM": "xterm"}
    )
    os.close(slave)
    assert shakedown.finish(process).code == 0
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(master, 4096):
            shown += chunk
    os.close(master)
    assert b"\r\x1b[Kmlp: running" in shown

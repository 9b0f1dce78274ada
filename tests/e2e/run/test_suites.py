"""The suites that accept a cluster, --min and --baseline."""

import json

import pytest
from harness import has_gpu

GEMM = ("run", "gemm", "--backend", "cpu", "--steps", 9, "--json")
SMALL = (
    "--set",
    "memory.size=1MiB",
    "--set",
    "collective.largest=16KiB",
    "--set",
    "copy.size=64KiB",
)


@pytest.mark.parametrize("suite", ["prolog", "acceptance", "burn-in"])
def test_a_suite_runs_every_kind_and_devices_first(shakedown, suite):
    result = shakedown("run", suite, "--backend", "cpu", "--duration", "1s", *SMALL, "--json")
    assert result.code == 0, result.err
    kinds = [one["kind"] for one in result.report["workloads"]]
    assert set(kinds) == {"memory", "gemm", "units", "copy", "collective", "train"}
    assert "links in copy" not in str(result.report["not_covered"])
    assert kinds[:2] == ["memory", "gemm"]


@pytest.mark.skipif(has_gpu, reason="needs a host without a GPU")
def test_acceptance_does_not_fall_back_to_the_cpu(shakedown):
    result = shakedown("run", "acceptance", "--json")
    assert result.only_finding("kind", "summary") == (
        "CONFIGURATION",
        "No GPU, and acceptance is for testing GPUs",
    )
    assert {one["steps"] for one in result.report["workloads"]} == {0}


def test_a_sweep_leaves_out_what_cannot_run_at_any_value(shakedown):
    suite = shakedown.write("s.yaml", "workloads: [{workload: collective}, {workload: mlp}]")
    flags = ("--backend", "cpu", "--replicas", 1, "--steps", 3, "--sweep", "train.batch=1..2")
    result = shakedown("run", suite, *flags, "--json")
    assert result.code == 0, result.err
    assert [(one["workload"], one["passed"]) for one in result.report["sweeps"]] == [
        ("mlp", ["1..2"])
    ]
    assert "collective: it needs two replicas or more in a group" in result.report["not_covered"]


def test_a_suites_duration_is_for_all_of_it(shakedown):
    entries = [{"workload": "gemm", "share": 1e-6}, {"workload": "gemm", "name": "long"}]
    entries.append({"workload": "mlp", "set": ["steps=6"]})
    suite = shakedown.write("s.json", json.dumps({"duration": "1h", "workloads": entries}))
    result = shakedown("run", suite, "--backend", "cpu", "--duration", "2s", "--json")
    short, _, fixed = result.report["workloads"]
    assert (result.code, short["steps"], fixed["steps"]) == (0, 3, 6)


def test_set_goes_to_the_entries_of_its_kind(shakedown):
    shown = shakedown("show", "prolog", "--set", "gemm.size=512").out.splitlines()
    assert {"gemm" in line.split(",")[0] for line in shown if "size=512" in line} == {True}
    assert (
        "no entry of this suite is a gemm" in shakedown("show", "cases", "--set", "gemm.m=32").err
    )


def test_a_floor_fails_its_device_and_the_run_goes_on(shakedown):
    assert shakedown(*GEMM, "--min", "tflops=1e-9").code == 0
    result = shakedown("run", "gemm", "mlp", *GEMM[2:], "--replicas", 1, "--min", "gemm.tflops=1e6")
    assert result.only_finding("kind", "replicas", "workload") == ("BELOW_EXPECTED", [0], "gemm")
    assert result.verdicts("workloads") == ["FAIL", "PASS"]


def test_a_floor_that_was_not_measured_is_no_pass(shakedown):
    result = shakedown(*GEMM, "--min", "watts=100")
    assert (result.code, result.report["inconclusive"]) == (
        3,
        ["--min watts=100: it was not measured"],
    )


def test_a_baseline_is_compared_with_the_same_work(shakedown):
    report = shakedown(*GEMM, "--replicas", 1).report

    def against(factor, *words):
        earlier = json.loads(json.dumps(report)) | {"of_a_later_version": 1}
        earlier["workloads"][0]["measurements"][0]["value"] *= factor
        path = shakedown.write("earlier.json", json.dumps(earlier))
        return shakedown(*GEMM, "--replicas", 1, "--baseline", path, *words)

    same = against(1e-3)
    assert (same.code, "baseline" in str(same.report["not_covered"])) == (0, False)
    assert against(1e3).only_finding("kind", "replicas") == ("BELOW_EXPECTED", [0])
    other = against(1e3, "--set", "gemm.size=64")
    assert (other.code, "baseline" in str(other.report["not_covered"])) == (3, True)
    assert "no speed was compared" in other.report["inconclusive"][0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--min tflops", "--min: needs METRIC=NUMBER"),
        ("--min tflops=-1", "--min: needs a number above 0"),
        ("--min busbw_gbps=1", "(valid: tflops, watts)"),
        ("--min gem.tflops=1", 'unknown workload "gem"'),
        ("--baseline none.json", "--baseline: none.json: cannot read it"),
        ("--baseline /dev/null", "--baseline: /dev/null: not a report"),
    ],
)
def test_bad_expectations_are_refused(shakedown, words, message):
    result = shakedown(*GEMM, *words.split())
    assert result.code == 2
    assert message in result.err

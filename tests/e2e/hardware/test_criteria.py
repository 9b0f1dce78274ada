"""What a report says that it was held to, and a report as the next run's baseline."""

import json
import shlex
from xml.etree import ElementTree

GEMM = ("gemm", "--backend", "cpu", "--replicas", 1, "--steps", 3, "--json")
AGAINST_THE_LAST = ("run", *GEMM, "--baseline", "out/report.json")


def make_baseline(shakedown, report, factor, name):
    for one in report["workloads"][0]["measurements"]:
        one["value"] *= factor
    return shakedown.write(name, json.dumps(report))


def verdicts(report):
    return [(one["name"], one["verdict"]) for one in report["criteria"]]


def test_a_slow_host_fails_against_its_last_report_every_time(shakedown):
    make_baseline(shakedown, shakedown("run", *GEMM).report, 1e4, "out/report.json")
    for _ in range(2):
        assert shakedown(*AGAINST_THE_LAST).only_finding("kind") == ("BELOW_EXPECTED",)
    assert shakedown(*AGAINST_THE_LAST, "--deadline", "1ms").code == 3
    assert shakedown(*AGAINST_THE_LAST).only_finding("kind") == ("BELOW_EXPECTED",)


def test_a_failed_run_is_no_baseline(shakedown):
    failed = shakedown("run", *GEMM, "--min", "tflops=1e9")
    assert (failed.code, verdicts(failed.report)) == (1, [("--min", "FAIL")])
    result = shakedown(*AGAINST_THE_LAST)
    assert (result.code, "out/report.json has no speed" in result.err) == (2, True)


def test_a_run_that_was_compared_with_nothing_is_no_baseline(shakedown):
    assert shakedown("run", *GEMM, "--set", "gemm.size=64").code == 0
    assert [shakedown(*AGAINST_THE_LAST).code for _ in range(2)] == [3, 2]


def test_a_pass_records_its_command_and_criteria_in_every_form(shakedown, service):
    shakedown.write("hosts", "a\n")
    own = "--node-name", "a"
    baseline = make_baseline(shakedown, shakedown("run", *GEMM, *own).report, 1e-4, "it's.json")
    service.token = "hush-hush"
    service.start().workers("a", replicas=1)
    flags = *GEMM, "--expect-gpus", 1, "--expect-hosts", "./hosts", "--baseline", baseline
    variables = {
        "SHAKEDOWN_MIN": "tflops=1e-09",
        "SHAKEDOWN_REPEATS": "0",
        "SHAKEDOWN_COORDINATOR": "",
    }
    for words in (("run", *flags, *own), ("submit", *flags, "--out", "out")):
        if words[0] == "submit":
            variables["SHAKEDOWN_COORDINATOR"] = service.address
        report = service(*words, env=variables).report
        assert report["command"] == ["shakedown", *map(str, words)]
        assert report["environment"] == {name: one for name, one in variables.items() if one}
        names = "--expect-gpus", "--expect-hosts", "--min", "--baseline", "--baseline"
        assert verdicts(report) == [(name, "PASS") for name in names]
        gpus, _, floor, whole, _ = report["criteria"]
        assert (gpus["required"], gpus["measured"]) == ("1 GPU", "1 GPU")
        measured = report["workloads"][0]["measurements"][0]["value"]
        assert (floor["floor"], floor["value"]) == (1e-9, measured)
        assert whole["required"].endswith("in it's.json")
        assert whole["measured"] == "1 of 1 speed compared"

        out = shakedown.directory / "out"
        junit = ElementTree.parse(out / "junit.xml")
        properties = {one.get("name"): one.get("value") for one in junit.iter("property")}
        assert shlex.split(properties["command"])[-len(words) :] == report["command"][1:]
        assert properties["criterion.1"] == "PASS  --expect-gpus 1 GPU: 1 GPU"
        start = json.loads((out / "ocp.jsonl").read_text().splitlines()[1])
        start = start["testRunArtifact"]["testRunStart"]
        assert start["commandLine"] == properties["command"]
        assert start["parameters"]["criteria"] == report["criteria"]
        assert not any(service.token in one.read_text() for one in out.glob("*.*"))
    assert service.get(f"runs/{report['run_id']}/criteria")["criteria"] == report["criteria"]


def test_a_missed_count_and_a_missing_host_are_recorded(shakedown):
    shakedown.write("hosts", "a\nb\n")
    flags = "--node-name", "a", "--expect-gpus", 2, "--expect-hosts", "./hosts"
    criteria = shakedown("run", *GEMM, *flags).report["criteria"]
    assert [(one["required"], one["measured"], one["verdict"]) for one in criteria] == [
        ("2 GPUs", "1 GPU", "FAIL"),
        ("a, b", "missing: b", "FAIL"),
    ]

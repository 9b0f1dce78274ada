"""Other people's tools read what a run writes, and odd names stay text in all of it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema
import junitparser
import pytest
import referencing
from clients import generated, open_channel
from harness import NOT_OURS, wait_until
from referencing.jsonschema import DRAFT202012
from serving import NASTY

OCP_SCHEMAS = Path(__file__).resolve().parents[4] / "shared/schemas/ocp"
CPU = "--backend", "cpu"
RUNS = {
    "PASS": ("mlp", "mlp", "collective", "--steps", 3),
    "FAIL": ("mlp", "cnn", "--steps", 3, "--inject", "flip:replica=1,step=1", "--fail-fast"),
    "INCONCLUSIVE": ("mlp", "--duration", "1h", "--deadline", "700ms"),
}


@pytest.fixture(params=RUNS)
def verdict(request, shakedown):
    """Of a run whose files are in out/."""
    result = shakedown("run", *RUNS[request.param], *CPU, "--json", "--node-name", NASTY)
    assert result.report["verdict"] == request.param
    return request.param


def check_with_promtool(text):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool")
    command = "promtool", "check", "metrics"
    result = subprocess.run(command, input=text, text=True, capture_output=True, timeout=60)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    series = [line.rsplit(" ", 1)[0] for line in text.split("\n") if line.startswith("shakedown")]
    assert len(set(series)) == len(series) > 0


def label(text):
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def test_promtool_accepts_metrics_prom(shakedown, verdict):
    text = (shakedown.directory / "out/metrics.prom").read_text()
    assert re.findall(r'shakedown_run_verdict{.*verdict="(\w+)"} 1', text) == [verdict]
    assert f'host="{label(NASTY)}",verdict="{verdict}"}} 1' in text
    check_with_promtool(text)


def test_promtool_accepts_the_metrics_of_a_live_run(service):
    service.start().simulate(2, 8)
    run = service.submit(
        "resnet50", "--duration", "1h", "--expect-gpus", 16, "--inject", "flip:replica=9,step=3"
    )
    wait_until(lambda: "shakedown_gpu_temperature_celsius" in service.fetch("metrics")[1])
    wait_until(lambda: service.summary(run)["errors"])
    text = service.fetch("metrics")[1]
    assert re.findall(r'replica_state{.*replica="(\d+)",host="(\w+)".*"FAILED"} 1', text) == [
        ("9", "node2")
    ]
    assert 'shakedown_runs{state="RUNNING"} 1\n' in text
    assert "shakedown_gpus 16\n" in text
    check_with_promtool(text)


def test_ocp_lines_tell_the_verdict_and_fit_the_schemas(shakedown, verdict):
    lines = [
        json.loads(line)
        for line in (shakedown.directory / "out/ocp.jsonl").read_text().splitlines()
    ]
    assert [line["sequenceNumber"] for line in lines] == list(range(len(lines)))
    assert lines[0]["schemaVersion"] == {"major": 2, "minor": 0}
    parts = lines[1]["testRunArtifact"]["testRunStart"]["dutInfo"]["hardwareInfos"]
    assert {part["computerSystem"] for part in parts} == {NASTY}
    ending = {"status": "COMPLETE", "result": verdict}
    if verdict == "INCONCLUSIVE":
        ending = {"status": "ERROR", "result": "NOT_APPLICABLE"}
    assert lines[-1]["testRunArtifact"]["testRunEnd"] == ending
    steps = [line["testStepArtifact"] for line in lines if "testStepArtifact" in line]
    starts, ends = (
        [one["testStepId"] for one in steps if kind in one]
        for kind in ("testStepStart", "testStepEnd")
    )
    assert starts == ends == sorted(set(starts))
    failures = [one["diagnosis"] for one in steps if one.get("diagnosis", {}).get("type") == "FAIL"]
    expected = [
        ("shakedown-silent-corruption", f"cpu:{NASTY}"),
        ("shakedown-host-fail", f"host:{NASTY}"),
    ]
    assert [(one["verdict"], one["hardwareInfoId"]) for one in failures] == expected * (
        verdict == "FAIL"
    )

    if not OCP_SCHEMAS.is_dir():
        pytest.skip(NOT_OURS)
    schemas = {path.stem: json.loads(path.read_text()) for path in OCP_SCHEMAS.glob("*.json")}
    resources = [(one["$id"], DRAFT202012.create_resource(one)) for one in schemas.values()]
    registry = referencing.Registry().with_resources(resources)
    validator = jsonschema.Draft202012Validator(schemas["root"], registry=registry)
    for line in lines:
        validator.validate(line)
    assert not validator.is_valid(lines[-1] | {"testRunArtifact": {"testRunEnd": {"status": "?"}}})


def test_a_junit_reader_sees_the_verdict(shakedown, verdict):
    xml = junitparser.JUnitXml.fromfile(str(shakedown.directory / "out/junit.xml"))
    suites = {suite.name: list(suite) for suite in xml}
    outcomes = {
        name: [type(case.result[0]).__name__ if case.result else "passed" for case in cases]
        for name, cases in suites.items()
    }
    own = {"PASS": "passed", "FAIL": "Failure", "INCONCLUSIVE": "Error"}[verdict]
    workloads = {"PASS": [own] * 3, "FAIL": [own, "Skipped"], "INCONCLUSIVE": [own]}[verdict]
    assert (outcomes["run"], outcomes["hosts"], outcomes["workloads"]) == ([own], [own], workloads)
    assert outcomes["not_covered"] == ["Skipped"] * len(shakedown.saved_report()["not_covered"])
    assert suites["hosts"][0].name == NASTY.replace("\x1b", "\\x1b")
    stated = xml.tests, xml.failures, xml.errors
    xml.update_statistics()
    assert stated == (xml.tests, xml.failures, xml.errors)


def test_no_file_of_an_earlier_pass_stands_for_a_run_that_is_killed(shakedown):
    assert shakedown("run", "mlp", "--steps", 3, *CPU).code == 0
    process, _ = shakedown.start_long_run("mlp", *CPU)
    process.kill()
    shakedown.finish(process)
    run = shakedown.saved_report()["run_id"]
    for name in ("junit.xml", "ocp.jsonl", "metrics.prom", "report.html"):
        text = (shakedown.directory / "out" / name).read_text()
        assert run in text
        assert "INCONCLUSIVE" in text.upper()
    assert junitparser.JUnitXml.fromfile(str(shakedown.directory / "out/junit.xml")).errors > 0


def test_odd_names_stay_text_in_the_database_and_on_terminals(service, shakedown):
    service.start().workers(NASTY, replicas=3)
    shakedown.write("odd.json", json.dumps({"workloads": [{"workload": "mlp", "name": NASTY}]}))
    words = "odd.json", "--steps", 3, "--expect-gpus", 3, "--inject", "flip:replica=0,step=1"
    submitted = service("submit", *words, "--out", "out", "--json")
    assert submitted.only_finding("workload", "hosts") == (NASTY, [NASTY])
    run = submitted.report["run_id"]
    assert (
        service("status", "--device", f"cpu:{NASTY}", "--json").report["devices"][0]["host"]
        == NASTY
    )
    texts = [submitted.err, (shakedown.directory / "out/bad-hosts.txt").read_text()]
    for command in [
        ("status",),
        ("status", run),
        ("report", run),
        ("status", "--device", f"cpu:{NASTY}"),
    ]:
        texts.append(service(*command).out)
    texts += [process.log() for process in service.children if hasattr(process, "log")]
    for text in texts:
        assert "<script>" in text
        assert "\x1b" not in text
        assert "]]>\n<img" not in text
    page = (shakedown.directory / "out/report.html").read_text()
    assert (page.count("<script"), page.count("</script"), page.count("<img")) == (2, 2, 0)
    assert f'workload="{label(NASTY)}"' in service.fetch("metrics")[1]


def test_a_python_client_submits_a_run_and_reads_its_report(service):
    pb, report_pb = generated()["service_pb2"], generated()["report_pb2"]
    service.start().workers("a", replicas=3)
    text = b"name: mine\ntrain: {input: [8], batch: 4, layers: [{linear: {out: 4}}, tanh]}"
    spec = pb.RunSpec(workloads=[{"text": text}, {"name": "mlp"}], steps=6, expect_gpus=3)
    spec.inject.append("flip:replica=2,step=4,layer=fc1")
    with open_channel(service.address) as channel:
        runs = generated()["service_pb2_grpc"].RunsStub(channel)
        query = pb.RunQuery(run_id=runs.Submit(spec, timeout=10).run_id)
        wait_until(
            lambda: runs.GetStatus(query, timeout=10).summary.state >= pb.RunSummary.FINISHED
        )
        report = runs.GetReport(query, timeout=10)
    assert [(one.name, one.verdict) for one in report.workloads] == [
        ("mine", report_pb.PASS),
        ("mlp", report_pb.FAIL),
    ]
    assert [(list(one.replicas), one.step) for one in report.findings] == [([2], 4)]
    assert 0 < report.findings[0].seconds <= report.seconds

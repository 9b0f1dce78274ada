"""`shakedown compare`, with each kind of operand. The unit tests have its rules."""

import json
from pathlib import Path

import pytest
from cluster_faults import load_cluster
from serving import reserve_a_port

GEMM = "gemm", "--backend", "cpu", "--replicas", 1, "--steps", 3
RELEASED = Path(__file__).resolve().parents[2] / "fixtures/runs-v1.json"


def test_files_folders_and_stored_runs(shakedown, service):
    service.start().workers("a", replicas=1)
    run = service("submit", *GEMM, "--out", "out", "--json").report["run_id"]
    assert service("compare", run, "out").code == 0
    faster = shakedown.saved_report()
    faster["workloads"][0]["measurements"][0]["value"] *= 10
    saved = "\ufeff" + json.dumps(faster, indent=1).replace("\n", "\r\n")
    (shakedown.directory / "saved.json").write_bytes(saved.encode())
    result = service("compare", "saved.json", run, "--json")
    assert (result.code, result.report["outcome"]) == (1, "WORSE")
    (speed,) = result.report["speeds"]
    assert (speed["place"], speed["ratio"]) == ("a CPU", pytest.approx(0.1))
    assert service("compare", run, "20200101-000000-0000").code == 2

    with reserve_a_port() as closed:
        nobody = "--coordinator", f"127.0.0.1:{closed.getsockname()[1]}"
        assert "+900% a CPU: gemm.tflops" in service("compare", "out", "saved.json", *nobody).out
        assert service("compare", run, "out", *nobody).code == 3


def test_bad_input_names_its_place(shakedown):
    good = shakedown.write("good.json", '{"run_id": "r"}')
    (shakedown.directory / "wide.json").write_text('{"run_id": "r"}', "utf-16")
    shakedown.write("cut.json", '{"run_id": "r", "hosts": [')
    for words, message in [
        ((good,), "needs two runs"),
        ((good, "reprot.json"), "reprot.json: cannot read it"),
        ((".", good), "./report.json: cannot read it"),
        (("20200101-000000-0000", "cut.json"), "cut.json: not a report"),
        ((good, "wide.json"), "wide.json: it is UTF-16"),
    ]:
        result = shakedown("compare", *words)
        assert (result.code, result.out, message in result.err) == (2, "", True), result.err
    assert shakedown("compare", good, good).code == 3


def test_reports_of_the_first_release(shakedown):
    reports = [one for one in json.loads(RELEASED.read_text()).values() if "seed" in one]
    for verdict in ("PASS", "FAIL"):
        report = next(one for one in reports if one["verdict"] == verdict)
        shakedown.write(verdict, json.dumps(report))
    result = shakedown("compare", "PASS", "FAIL", "--json")
    assert (result.code, [one["change"] for one in result.report["findings"]]) == (1, ["NEW"])


@pytest.mark.usefixtures("only_if_full")
def test_a_simulated_cluster_against_itself_and_at_half_power(simulation, shakedown):
    for seed, name in enumerate(["h100-infiniband", "h100-infiniband", "degraded/half-power"]):
        result = simulation.build(load_cluster(name, 2)).run(
            "gemm", "copy", "--steps", 6, seed=seed
        )
        shakedown.write(f"{seed}.json", result.out)
    healthy = shakedown("compare", "0.json", "1.json", "--json")
    assert (healthy.code, healthy.report["speeds"], healthy.report["settings"]) == (0, [], [])
    assert healthy.report["workloads"][0]["compared"] > 0
    slow = shakedown("compare", "0.json", "2.json", "--json")
    places = [f"node2 GPU {n}" for n in range(8)]
    assert (slow.code, sorted(one["place"] for one in slow.report["speeds"])) == (1, places)
    limit = {"name": "power limit", "before": "700 W", "after": "350 W", "places": places}
    assert slow.report["settings"] == [limit]

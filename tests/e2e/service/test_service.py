"""`serve`, its workers, and the commands that talk to it."""

import contextlib
import json
import os
import pty
import re
import select
import signal
import socket
import time

import pytest
from harness import mpirun, wait_until
from serving import fetch

LONG = "mlp", "--duration", "2m"


def hosts_of(report):
    return {one["host"]: one["verdict"] for one in report["hosts"]}


def test_a_submitted_run_passes_and_a_faulty_one_names_its_replica(service, shakedown):
    service.start().workers("node10", "node9")
    healthy = service("submit", "mlp", "--wait", "--json", "--expect-gpus", 4)
    assert healthy.code == 0, healthy.err
    assert [one["host"] for one in healthy.report["replicas"]] == ["node9"] * 2 + ["node10"] * 2
    assert not (shakedown.directory / "out").exists()

    fault = "--inject", "flip:replica=3,step=4,layer=fc1,pass=forward"
    faulty = service("submit", "mlp", "--out", "out", "--json", *fault)
    assert faulty.only_finding("replicas", "step", "layer", "hosts") == ([3], 4, "fc1", ["node10"])
    assert shakedown.hostfiles() == [["node9"], ["node10"], []]
    run = faulty.report["run_id"]
    again = service("report", run, "--json")
    assert (again.code, again.report) == (1, faulty.report) == (1, service.get(f"runs/{run}"))

    listed = service("status", "--json").report["runs"]
    assert [(one["state"], one["verdict"]) for one in listed] == [
        ("FINISHED", "FAIL"),
        ("FINISHED", "PASS"),
    ]
    shown = service("status", run)
    assert shown.code == 0
    assert re.search(r"^X +3 +node10 +- +failed", shown.out, re.M), shown.out
    assert "Do this: " in shown.out
    assert service("status").out.endswith("Hosts: node9, node10\n")
    older = service.get(f"runs?limit=1&before={run}")
    assert [one["run_id"] for one in older["runs"]] == [healthy.report["run_id"]]

    rest = service.submit("mlp", "--steps", 3, "--hosts", "out/good-hosts.txt")
    assert hosts_of(service.await_end(rest)) == {"node9": "PASS"}


def test_runs_queue_for_a_host_and_go_side_by_side_on_others(service):
    service.start().workers("a", "b", replicas=1)
    on_a = service.submit(*LONG, "--hosts", "a")
    on_b = service.submit(*LONG, "--hosts", "B.example.org")
    on_both = service.submit("mlp", "--steps", 3)
    behind = service.submit("mlp", "--steps", 3, "--hosts", "a")
    dropped = service.submit("mlp")
    for run in (on_a, on_b):
        service.await_steps(run)
    assert service.summary(on_both)["phase"] == f"waiting for run {on_b}"
    assert service("cancel", dropped, "--json").report["state"] == "CANCELLED"

    assert service("cancel", on_a).out == f"Run {on_a} is cancelled: INCONCLUSIVE\n"
    cancelled = service("report", on_a, "--json")
    assert (cancelled.code, cancelled.report["inconclusive"]) == (3, ["cancelled on request"])
    assert cancelled.report["replicas"][0]["steps"] > 0
    # Its host is free, but the run before it has been waiting for that too.
    wait_until(lambda: service.summary(behind)["phase"] == f"waiting for run {on_both}")
    assert service.summary(on_b)["state"] == "RUNNING"

    service("cancel", on_b)
    assert hosts_of(service.await_end(on_both)) == {"a": "PASS", "b": "PASS"}
    assert hosts_of(service.await_end(behind)) == {"a": "PASS"}
    assert service.get(f"runs/{dropped}")["replicas"] == []
    assert service("cancel", behind).out == f"Run {behind} had ended already: PASS\n"


def test_a_run_waits_for_its_gpus_but_not_for_ever(service):
    service.start()
    nobody = service("submit", "mlp", "--wait", "--json", "--join-timeout", "300ms")
    assert (nobody.code, nobody.report["inconclusive"]) == (
        3,
        ["it gave up after waiting 300ms for a worker"],
    )
    late = service.await_end(service.submit("mlp", "--deadline", "300ms"))
    assert late["inconclusive"] == ["the deadline of 300ms passed"]

    run = service.submit("mlp", "--steps", 3, "--expect-gpus", 4)
    service.workers("a")
    wait_until(lambda: service.summary(run)["phase"] == "waiting for 4 GPUs (the workers have 2)")
    # Meanwhile it holds up no other.
    short = service(
        "submit", "mlp", "--wait", "--json", "--hosts", "a,z", "--join-timeout", "300ms"
    )
    assert short.only_finding("kind", "hosts") == ("CONFIGURATION", ["z"])
    service.workers("b")
    assert hosts_of(service.await_end(run)) == {"a": "PASS", "b": "PASS"}


def test_the_ranks_of_mpirun_stand_by_as_one_host(service):
    service.start().spawn("worker", "--backend", "cpu", under=mpirun(3))
    result = service("submit", "mlp", "--steps", 3, "--wait", "--json")
    assert result.code == 0, result.err
    assert result.verdicts("replicas") == ["PASS"] * 3


def test_run_brings_its_own_workers_to_a_coordinator(service, shakedown):
    service.start().workers("standing")
    words = "run", "mlp", "--backend", "cpu", "--json", "--inject", "crash:replica=2,step=4"
    result = service(*words, "--no-diagnose", under=mpirun(3))
    assert result.only_finding("kind", "replicas") == ("CRASH", [2])
    assert "standing" not in hosts_of(result.report)
    assert (
        service.get(f"runs/{result.report['run_id']}") == result.report == shakedown.saved_report()
    )
    assert service.hosts() == ["standing"]


@pytest.mark.parametrize("queued", [False, True])
def test_a_signal_to_run_cancels_it_at_the_coordinator(service, queued):
    service.start()
    if queued:
        service.workers("a", replicas=1)
        service.await_steps(service.submit(*LONG))
    process = service.begin("run", *LONG, "--backend", "cpu", "--node-name", "a", "--json")
    own = wait_until(lambda: service.get("runs")["runs"][::-1][int(queued) :])[0]["run_id"]
    wait_until(lambda: re.search("waiting for run|running", service.summary(own)["phase"]))
    process.terminate()
    result = service.shakedown.finish(process, 10)
    assert (result.code, result.report["inconclusive"]) == (3, ["cancelled by SIGTERM"])
    assert (service.summary(own)["state"], result.report["findings"]) == ("CANCELLED", [])


def test_a_signal_to_submit_leaves_the_run_alone(service):
    service.start().workers("a")
    process = service.begin("submit", *LONG, "--wait", "--json", "--expect-gpus", 2)
    run = wait_until(lambda: service.get("runs")["runs"])[0]["run_id"]
    service.await_steps(run)
    process.send_signal(signal.SIGINT)
    result = service.shakedown.finish(process, 5)
    assert result.code == 3
    assert "SIGINT ended the wait, but not the run" in result.report["inconclusive"][0]
    steps = service.summary(run)["steps"]
    wait_until(lambda: service.summary(run)["steps"] > steps)


@pytest.mark.parametrize(
    ("number", "cause", "verdict"),
    [(signal.SIGKILL, "UNKNOWN", "FAIL"), (signal.SIGTERM, "ENVIRONMENT", "INCONCLUSIVE")],
)
def test_a_host_is_bad_if_its_worker_dies_but_not_if_it_is_told_to_end(
    service, number, cause, verdict
):
    _, leaving = service.start().workers("a", "b")
    run = service.submit("mlp", "--duration", "3s", "--expect-gpus", 4)
    service.await_steps(run)
    leaving.send_signal(number)
    report = service.await_end(run)
    found = [(one["kind"], one["cause"], one["replicas"]) for one in report["findings"]]
    assert found == [("WORKER_LOST", cause, [2, 3])]
    assert hosts_of(report) == {"a": "PASS", "b": verdict}
    assert leaving.wait(10) == (0 if number == signal.SIGTERM else -number)


def test_repeated_transients_show_in_a_devices_history(service):
    service.start().workers("a", "b", "c", replicas=1)
    flip = "--inject", "flip:replica=1,step=1"
    words = "submit", "mlp", "--steps", 3, "--wait", "--expect-gpus", 3, "--hosts", "a,b,c"
    assert [service(*words, *fault).code for fault in (flip, (), flip)] == [1, 0, 1]
    (history,) = service("status", "--device", "cpu:b", "--json").report["devices"]
    counts = [history[f"{name}_count"] for name in ("run", "finding", "transient", "injected")]
    assert counts == [3, 2, 2, 2]
    assert [run["state"] for run in history["runs"]] == ["FAILED", "PASSED", "FAILED"]
    assert history["runs"][0]["findings"][0]["cause"] == "TRANSIENT"
    assert service.get("devices/cpu:a")["devices"][0]["finding_count"] == 0
    suspects = service("status", "--device", "all").out
    assert suspects == "cpu:b on b: 2 findings in 3 runs, 2 transient, 2 with a fault injected\n"


def test_retention_deletes_ended_runs_only(service):
    service.start("--retention", "2s").workers("a")
    ended = service("submit", "mlp", "--steps", 3, "--wait", "--json", "--expect-gpus", 2)
    assert ended.code == 0
    waiting = service.submit("mlp", "--expect-gpus", 9)
    wait_until(lambda: service.fetch(f"api/runs/{ended.report['run_id']}")[0] == 404)
    assert [one["run_id"] for one in service.get("runs")["runs"]] == [waiting]
    assert service.get("devices/cpu:a") == {"devices": []}
    assert "--retention deletes each run 2s after its end" in service.server.log()
    wait_until(lambda: f"Run {ended.report['run_id']} is deleted" in service.server.log())


def test_serve_needs_no_flags(service, shakedown):
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", 7470)) == 0:
            pytest.skip("something else listens on the default port")
    service.address = None
    home = {"HOME": str(shakedown.directory), "XDG_STATE_HOME": ""}
    server = service.spawn("serve", env=home)
    service.spawn("worker", "--backend", "cpu")
    assert service("submit", "mlp", "--steps", 3, "--wait", "--expect-gpus", 3).code == 0
    service.read_places(server)
    assert service.address == "127.0.0.1:7470"
    assert service.fetch("healthz") == (200, "ok\n")
    assert (shakedown.directory / ".local/state/shakedown/runs.db").stat().st_mode & 0o777 == 0o600
    server.terminate()
    assert server.wait(10) == 0


def test_watch_draws_a_terminal_until_the_run_ends(service):
    service.start().workers("a", "b", "c", replicas=1)
    run = service.submit(*LONG, "--expect-gpus", 3, "--inject", "flip:replica=1,step=100")
    master, slave = pty.openpty()
    process = service.begin("status", run, "--watch", stdout=slave, env={"TERM": "xterm"})
    lines = service.begin("status", run, "--watch", "--json")
    os.close(slave)
    screen = b""

    def last_frames():
        nonlocal screen
        with contextlib.suppress(OSError):
            while select.select([master], [], [], 0)[0]:
                screen += os.read(master, 65536)
        return screen.decode().split("\x1b[H")[-2:]

    wait_until(lambda: re.search(r"FAIL, running.*X +1 +b +- +failed", last_frames()[0], re.S))
    service("cancel", run)
    assert process.wait(10) == 1
    assert last_frames()[-1].startswith("FAIL, cancelled")
    os.close(master)
    result = service.shakedown.finish(lines, 10)
    assert (result.code, json.loads(result.out.splitlines()[-1])["summary"]["state"]) == (
        1,
        "CANCELLED",
    )


def test_run_prints_where_to_look_and_can_be_watched_there(service):
    service.address = None
    places = "--listen", "localhost", "--web", "127.0.0.1:0"
    process = service.spawn("run", *LONG, "--backend", "cpu", *places)
    pattern = r"Watch it at (\S+/)#.*status (\S+) --watch --coordinator (\S+)\n"
    service.url, run, service.address = wait_until(
        lambda: re.search(pattern, process.log(), re.S)
    ).groups()
    wait_until(lambda: service.get(f"runs/{run}")["workloads"][0]["steps"] > 0)
    assert fetch(service.url)[0] == 200
    assert f'shakedown_replica_steps{{run="{run}",replica="2"' in service.fetch("metrics")[1]
    assert service("status", run).out.startswith(f"running  run {run}: mlp on 3 replicas")
    assert service("submit", "mlp").code == 2
    assert service("cancel", run).code == 0
    assert process.wait(10) == 3


def test_a_workloads_nccl_settings_reach_fresh_replicas(service, shakedown):
    service.start().workers("a", replicas=1)
    entries = [{"workload": "mlp", "set": "steps=3"}]
    entries += [{"workload": "mlp", "set": ["duration=2m", "nccl.NCCL_ALGO=Ring"]}]
    run = service.submit(shakedown.write("two.json", json.dumps({"workloads": entries})))
    wait_until(lambda: service.get(f"runs/{run}")["workloads"][1]["steps"] > 0)
    pid = service.get(f"runs/{run}")["replicas"][0]["pid"]
    assert b"NCCL_ALGO=Ring" in shakedown.processes()[pid]


def test_bad_input_is_refused_quickly_and_queues_nothing(service):
    service.start().workers("a")
    for words, complaint in [
        ("submit nothing", 'unknown workload, suite or file "nothing"'),
        ("submit mlp --set train.batch=0", "train.batch"),
        ("submit mlp --hosts ,", "--hosts: needs names"),
        ("submit mlp --inject flip:layer=none", 'unknown layer "none"'),
        ("submit mlp --libs-from python3", 'unknown flag "--libs-from"'),
        ("submit mlp --out /dev/null/out", "--out: cannot write"),
        ("status nonesuch", 'there is no run "nonesuch"'),
        ("report nonesuch", 'there is no run "nonesuch"'),
        ("report out/report.json", "open its report.html"),
        ("cancel nonesuch", 'there is no run "nonesuch"'),
        ("status --device GPU-0", 'no stored run has had "GPU-0"'),
        ("status --coordinator http://x", "--coordinator: needs"),
        ("status --token secret", "set SHAKEDOWN_TOKEN"),
        ("run mlp --web 0", "--web is for a run that hosts its own coordinator"),
        ("run mlp --tls-cert x.pem", "--tls-cert is for a run that hosts its own coordinator"),
        ("serve --retention soon", "--retention:"),
        ("serve --retention 90", "--retention: needs a unit"),
        ("serve --retention 3M", "could be months or minutes"),
        ("submit burn-in --duration 24", "--duration: needs a unit"),
    ]:
        result = service(*words.split())
        assert (result.code, result.out) == (2, ""), words
        assert complaint in result.err
    assert service.get("runs")["runs"] == []

    # Only the workers can show this one to be wrong.
    result = service("submit", "mlp", "--wait", "--expect-gpus", 2, "--inject", "flip:replica=2")
    assert result.code == 2
    assert "this run has replicas 0 to 1" in result.err
    assert service.get("runs")["runs"][0]["state"] == "REFUSED"
    assert service("submit", "mlp", "--steps", 3, "--wait", "--expect-gpus", 2).code == 0


def test_without_a_coordinator_every_command_is_inconclusive(service, shakedown):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        service.address = f"127.0.0.1:{closed.getsockname()[1]}"
        commands = "submit mlp", "submit mlp --wait", "status", "report x", "cancel x", "run mlp"
        began = time.monotonic()
        for process in [service.begin(*words.split()) for words in commands]:
            result = shakedown.finish(process, 20)
            assert result.code == 3
            assert "cannot reach the coordinator" in result.out + result.err
        assert time.monotonic() - began < 20
    assert shakedown.saved_report()["verdict"] == "INCONCLUSIVE"


@pytest.mark.usefixtures("only_if_full")
def test_a_hang_is_named_where_real_workers_hold_their_news(service, shakedown):
    """They do from 67 replicas on."""
    service.start().workers("a", "b", replicas=36)
    model = "groups: pairs\ntrain: {input: [4], batch: 2, layers: [{name: fc, linear: {out: 2}}]}"
    words = shakedown.write("tiny.yaml", model), "--steps", 9, "--timeout", "12s", "--no-diagnose"
    fault = "--inject", "hang:replica=40,step=4,layer=fc,pass=forward"
    result = service("submit", *words, *fault, "--wait", "--json", "--expect-gpus", 72)
    assert result.only_finding("kind", "replicas", "step", "layer") == ("HANG", [40], 4, "fc")


@pytest.mark.parametrize(("workers", "gpus"), [(400, 1), (50, 8)])
def test_a_large_fleet_sends_batches_and_loses_no_round(service, workers, gpus):
    service.start().simulate(workers, gpus, step_ms=5)
    words = "submit", "resnet50", "--wait", "--json", "--expect-gpus", 400
    healthy = service(*words, "--duration", "1s")
    assert healthy.code == 0, healthy.err
    assert len({one["steps"] for one in healthy.report["replicas"]}) == 1
    fault = "flip:replica=277,step=77,layer=net.layer2.0.conv1,pass=backward"
    faulty = service(*words, "--steps", 100, "--inject", fault)
    found = faulty.only_finding("replicas", "step", "layer", "cause")
    assert found == ([277], 77, "net.layer2.0.conv1", "TRANSIENT")
    passed = [one["steps"] for one in faulty.report["replicas"] if one["verdict"] == "PASS"]
    assert passed == [102] * 399

"""A burn-in that outlasts its service, its launcher and its hosts."""

import contextlib
import json
import os
import signal
import uuid

import pytest
from harness import mpirun, wait_until
from hosts import HOSTS

pytestmark = pytest.mark.long


def burn_in(shakedown, seconds, cycle):
    """Its pulses leave the CPU mostly idle."""
    pulses = {"workload": "gemm", "share": 19, "set": ["gemm.pulse=200ms", "gemm.size=32"]}
    entries = [pulses, {"workload": "mlp"}]
    suite = shakedown.write("soak.json", json.dumps({"duration": "1h", "workloads": entries}))
    return suite, "--duration", f"{seconds}s", "--cycle", f"{cycle}s"


def hosts_of(report):
    return {one["host"]: one["verdict"] for one in report["hosts"]}


def served(report):
    return (report or {}).get("schedule", {}).get("served_seconds", 0)


def with_boot_id(shakedown):
    """What runs under this sees a host that has booted anew."""
    path = shakedown.write(f"boot-{uuid.uuid4()}", str(uuid.uuid4()))
    script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, path]


class FourHosts:
    def __init__(self, service, cluster):
        self.service, self.cluster = service, cluster
        self.shakedown = service.shakedown
        service.token = "secret"
        service.address = "10.77.0.254:7470"
        self.start_service()
        for host in HOSTS:
            self.boot(host)

    def start_service(self):
        words = "serve", "--listen", self.service.address, "--db", self.service.database
        self.server = self.service.spawn(*words, under=self.cluster.on("hub"))
        wait_until(lambda: "Web page" in self.server.log())

    def boot(self, host):
        under = self.cluster.on(host) + with_boot_id(self.shakedown)
        self.service.worker(host, replicas=1, under=under)

    def __call__(self, *words):
        return self.service(*words, "--json", under=self.cluster.on("hub"))

    def await_report(self, run, condition):
        return wait_until(lambda: condition(r := self("report", run).report) and r, 90)


def test_a_burn_in_survives_a_kill_of_the_service_and_a_reboot(service, cluster, full):
    hosts = FourHosts(service, cluster)
    seconds = 60 if full else 20
    work = ("burn-in", "--duration", "60s", "--cycle", "30s")
    work = work if full else burn_in(service.shakedown, seconds, 7)
    run = hosts("submit", *work, "--expect-gpus", 4).report["run_id"]
    before = hosts.await_report(run, lambda report: served(report) > (15 if full else 2.5))
    hosts.server.kill()
    hosts.start_service()
    resumed = hosts.await_report(run, lambda r: "ended" in (r["schedule"]["pauses"] or [{}])[0])
    (pause,) = resumed["schedule"]["pauses"]
    assert pause["served_seconds"] > max(served(before) - 10, 0)

    cluster.kill("c")
    hosts.boot("c")
    # Its retest need not wait for the burn-in's end.
    retest = hosts("submit", "mlp", "--steps", 3, "--hosts", "c").report["run_id"]
    wait_until(lambda: f"Run {retest} starts" in hosts.server.log())
    assert f"Run {run}: " not in hosts.server.log()

    report = hosts.await_report(run, lambda report: report["schedule"]["complete"])
    assert [(one["kind"], one["hosts"]) for one in report["findings"]] == [("WORKER_LOST", ["c"])]
    assert hosts_of(report) == {"a": "PASS", "b": "PASS", "c": "FAIL", "d": "PASS"}
    assert (report["verdict"], report["inconclusive"]) == ("FAIL", [])
    assert served(report) > 0.95 * seconds
    assert report["schedule"]["cycle"] > 1
    assert report["replicas"][0]["steps"] > resumed["replicas"][0]["steps"]


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize("service_too", [False, True])
def test_a_host_that_goes_down_without_a_word_fails_alone(service, cluster, service_too):
    """With `service_too`, the service is killed before it has missed the host."""
    hosts = FourHosts(service, cluster)
    work = *burn_in(service.shakedown, 20, 5), "--timeout", "4s"
    run = hosts("submit", *work, "--expect-gpus", 4).report["run_id"]
    hosts.await_report(run, lambda report: served(report) > 3)
    cluster.ip("-n @hub link set vc down")
    cluster.kill("c")
    if service_too:
        hosts.server.kill()
        hosts.start_service()
    else:
        hosts.await_report(run, lambda report: report["findings"])
    cluster.ip("-n @hub link set vc up")
    hosts.boot("c")
    report = hosts.await_report(run, lambda report: report["schedule"]["complete"])
    assert [one["hosts"] for one in report["findings"]] == [["c"]]
    assert hosts_of(report) == {"a": "PASS", "b": "PASS", "c": "FAIL", "d": "PASS"}
    assert hosts("fleet", "c").report["hosts"][0]["state"] == "BAD"


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize("rebooted", ["", "c", "abcd"])
def test_a_reboot_while_the_service_is_down_is_found_by_the_boot_id(service, cluster, rebooted):
    hosts = FourHosts(service, cluster)
    work = burn_in(service.shakedown, 8, 2)
    run = hosts("submit", *work, "--expect-gpus", 4).report["run_id"]
    hosts.await_report(run, lambda report: served(report) > 3)
    hosts.server.kill()
    for host in rebooted:
        cluster.kill(host)
        hosts.boot(host)
    hosts.start_service()
    report = hosts.await_report(run, lambda report: report["schedule"]["complete"])
    expected = {"": [], "c": [("ERROR", ["c"])], "abcd": [("WARNING", [])]}[rebooted]
    assert [(one["severity"], one["hosts"]) for one in report["findings"]] == expected
    assert hosts_of(report) == {host: "FAIL" if host == rebooted else "PASS" for host in HOSTS}


@pytest.mark.usefixtures("only_if_full")
def test_a_long_burn_in_loses_at_most_ten_seconds_of_its_plots(service):
    service.start().workers("a", "b", replicas=1)
    run = service.submit("mlp", "--duration", "24h", "--expect-gpus", 2)
    wait_until(lambda: served(service.get(f"runs/{run}")) > 20, 60)

    def seconds_plotted():
        (record,) = service.get(f"runs/{run}/records?replicas=0")["records"]
        return len(record["step_ms"]) * record["seconds_per_point"]

    before, status = seconds_plotted(), service("status", run).out
    assert "Burn-in: cycle 1 of 24, " in status
    assert " of 24 h 00 min served, ends 20" in status
    service.kill()
    service.start()
    assert seconds_plotted() > before - 10
    wait_until(lambda: seconds_plotted() > before + 2)
    assert all(service.get(f"runs/{run}/records?replicas=0")["records"][0]["step_ms"][4:20])


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("lost", ["service", "workers"])
def test_a_burn_in_passes_though_all_of_one_side_was_lost(service, lost, number):
    workers = service.start().workers("a", "b", "c", replicas=1)
    words = "submit", *burn_in(service.shakedown, 8, 2), "--expect-gpus", 3, "--wait", "--json"
    waiting = service.begin(*words, "--min", "gemm.tflops=0.0000001")
    run = wait_until(lambda: service.get("runs")["runs"])[0]["run_id"]
    wait_until(lambda: served(service.get(f"runs/{run}")) > 3)
    for process in workers if lost == "workers" else [service.server]:
        process.send_signal(number)
    if lost == "workers":
        wait_until(lambda: service("status", run).out.startswith("paused"))
        service.workers("a", "b", "c", replicas=1)
    else:
        service.server.wait(10)
        service.start()
    result = service.shakedown.finish(waiting, 60)
    assert (result.code, result.findings("kind")) == (0, []), result.err
    assert len(result.report["schedule"]["pauses"]) == 1
    assert result.verdicts("criteria") == ["PASS", "PASS"]
    assert not [gap for gap in result.report["not_covered"] if "not run" in gap or "the end" in gap]
    assert set(service.states().values()) == {"GOOD"}


@pytest.mark.usefixtures("only_if_full")
def test_a_finding_outlasts_a_restart_and_its_host_is_freed(service):
    workers = service.start().workers("a", "b", "c", "d", replicas=1)
    words = *burn_in(service.shakedown, 12, 2), "--expect-gpus", 4, "--join-timeout", "2s"
    run = service.submit(*words, "--inject", "stuck:replica=1,step=1")
    wait_until(lambda: service.states()["b"] == "BAD")
    wait_until(lambda: service.get("fleet/b")["hosts"][0]["run_id"] == "")
    assert service.summary(run)["state"] == "RUNNING"
    service.kill()
    workers[3].kill()
    report = service.start().await_end(run)
    found = [(one["kind"], one["cause"], one["replicas"]) for one in report["findings"]]
    assert found == [("SILENT_CORRUPTION", "DEVICE", [1]), ("WORKER_LOST", "ENVIRONMENT", [3])]
    assert hosts_of(report) == {"a": "PASS", "b": "FAIL", "c": "PASS", "d": "INCONCLUSIVE"}
    assert service.get("fleet/b")["hosts"][0]["fault_count"] == 1


@pytest.mark.usefixtures("only_if_full")
def test_a_host_with_one_bad_device_goes_on_until_its_retest_waits(service):
    service.start().workers("a", "b", "c", replicas=2)
    run = service.submit("mlp", "--duration", "24h", "--inject", "stuck:replica=2,step=1")
    wait_until(lambda: service.states()["b"] != "GOOD")

    def steps():
        return [one["steps"] for one in service.get(f"runs/{run}")["replicas"]]

    wait_until(lambda: steps()[3] > steps()[2] + 30)
    assert service("submit", "mlp", "--steps", 3, "--hosts", "b", "--wait").code == 0
    before = steps()
    wait_until(lambda: steps()[0] > before[0])
    assert service.states()["b"] == "GOOD"
    report = service("cancel", run) and service.await_end(run)
    assert [(one["kind"], one["replicas"]) for one in report["findings"]] == [
        ("SILENT_CORRUPTION", [2])
    ]
    assert (hosts_of(report)["b"], service.states()["b"]) == ("FAIL", "GOOD")


def lose_a_launch(shakedown, words, number, **options):
    """Once it has saved some steps of its own. Returns its last report."""
    before = shakedown.saved_report() or {"run_id": None}
    process = shakedown.start(*words, **options)

    def has_served():
        report = shakedown.saved_report() or before
        return report["run_id"] != before["run_id"] and served(report) > served_before(report) + 1

    wait_until(lambda: has_served() and shakedown.saved_report()["workloads"][0]["steps"])
    for pid in shakedown.processes() if number == signal.SIGKILL else [process.pid]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    shakedown.finish(process, 20)
    wait_until(lambda: not shakedown.processes())
    return shakedown.saved_report()


def served_before(report):
    return max((one["served_seconds"] for one in report["schedule"]["pauses"]), default=0)


def test_the_same_command_resumes_a_lost_launch(shakedown):
    words = "run", *burn_in(shakedown, 86_400, 3600), "--backend", "cpu", "--replicas", 2
    first = lose_a_launch(shakedown, words, signal.SIGKILL)
    second = lose_a_launch(shakedown, words, signal.SIGTERM)
    assert (second["verdict"], second["seed"]) == ("INCONCLUSIVE", first["seed"])
    (pause,) = second["schedule"]["pauses"]
    assert (pause["run_id"], pause["served_seconds"]) == (first["run_id"], served(first))
    assert second["workloads"][0]["steps"] >= first["workloads"][0]["steps"] > 0


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_burn_in_passes_in_a_second_mpirun_and_a_third_starts_afresh(shakedown, cluster, number):
    words = "run", *burn_in(shakedown, 10, 4), "--backend", "cpu", "--json", "--expect-gpus", 4
    lost = lose_a_launch(shakedown, words, number, under=cluster.mpirun())
    result = shakedown.finish(shakedown.start(*words, under=cluster.mpirun()))
    assert (result.code, result.findings("kind")) == (0, []), result.err
    assert f"The burn-in of run {lost['run_id']} resumes in cycle" in result.err
    assert result.report["seconds"] < 10 + served(lost)
    again = lose_a_launch(shakedown, words, number, under=cluster.mpirun())
    assert again["schedule"]["pauses"] == []


@pytest.mark.usefixtures("only_if_full")
def test_a_host_that_takes_mpirun_down_stays_failed_in_the_next_launch(shakedown, cluster):
    words = "run", *burn_in(shakedown, 12, 4), "--backend", "cpu", "--json"
    process = shakedown.start(*words, under=cluster.mpirun())
    wait_until(lambda: served(shakedown.saved_report()) > 2)
    cluster.kill("c")
    shakedown.finish(process, 30)
    assert not shakedown.saved_report()["schedule"]["complete"]
    result = shakedown.finish(shakedown.start(*words, under=cluster.mpirun()))
    assert result.only_finding("kind", "hosts") == ("WORKER_LOST", ["c"])
    assert shakedown.hostfiles() == [["a", "b", "d"], ["c"], []]


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize("change", ["--fresh", "--seed=5", "--min=tflops=1e-9", "--node-name=new"])
def test_another_command_starts_afresh(shakedown, change):
    words = "run", "gemm", "--duration", "24h", "--backend", "cpu"
    lose_a_launch(shakedown, words, signal.SIGTERM)
    assert lose_a_launch(shakedown, (*words, change), signal.SIGTERM)["schedule"]["pauses"] == []


@pytest.mark.usefixtures("only_if_full")
def test_a_damaged_report_is_named_and_not_resumed(shakedown):
    words = "run", "gemm", "--duration", "24h", "--backend", "cpu", "--json"
    lost = lose_a_launch(shakedown, words, signal.SIGTERM)
    path = shakedown.directory / "out/runs" / lost["run_id"] / "report.json"
    path.write_text(path.read_text()[:-5])
    result = shakedown(*words, "--deadline", "2s")
    assert f"{lost['run_id']}/report.json is resumed, because that cannot be read" in result.err
    assert result.report["schedule"]["pauses"] == []


@pytest.mark.usefixtures("only_if_full")
def test_a_launch_at_a_service_outlasts_the_service_and_resumes_in_the_next(service, shakedown):
    service.start()
    words = "run", *burn_in(shakedown, 12, 3), "--backend", "cpu", "--json"
    launch = service.begin(*words, under=mpirun(2))
    wait_until(lambda: served(shakedown.saved_report()) > 2)
    service.kill()
    service.start()
    wait_until(lambda: served(shakedown.saved_report()) > 6)
    launch.terminate()
    assert "the burn-in waits up to 10 min for it" in shakedown.finish(launch, 20).err
    result = service(*words, under=mpirun(2))
    assert result.code == 0, result.err
    assert len(result.report["schedule"]["pauses"]) == 2

"""What the run database keeps through crashes and full disks, and the files that it refuses."""

import contextlib
import http.client
import random
import resource
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest
from harness import wait_until
from serving import is_over, query

FIXTURES = Path(__file__).parents[2] / "fixtures"


def faults_of(status):
    return {(one["kind"], tuple(one["replicas"]), one["step"]) for one in status["findings"]}


class Witness:
    """Remembers all that a client has been shown, and checks that none of it is taken back."""

    def __init__(self, service):
        self.service = service
        self.shown = {}
        self.ended = {}
        self.endless = set()  # Those that were seen running, and cannot end by themselves.

    def look(self):
        """Returns the statuses of the runs that have not ended."""
        listed = {one["run_id"]: one for one in self.service.get("runs")["runs"]}
        assert listed.keys() >= self.shown.keys()
        assert all(listed[run] == summary for run, summary in self.ended.items())
        live = []
        for run in listed.keys() - self.ended.keys():
            status = self.service.get(f"runs/{run}/status")
            summary = status["summary"]
            assert faults_of(status) >= self.shown.get(run, set())
            self.shown[run] = faults_of(status)
            if is_over(summary):
                self.ended[run] = summary
                continue
            live.append(status)
            if (summary["state"], summary["title"]) == ("RUNNING", "endless.yaml"):
                self.endless.add(run)
        return live

    def has_seen(self, event):
        live = self.look()
        if event == "start":
            return not live or any(one["replicas"] for one in live)
        healthy = [one for one in live if one["summary"]["steps"] and not one["injected"]]
        return not live or healthy or any(one["findings"] for one in live)


@pytest.mark.long
def test_kill_9_at_any_moment_loses_nothing_that_was_accepted_or_shown(service, shakedown, full):
    chance = random.Random(1)
    workers = service.start().workers("a", "b", "c", replicas=1)
    shakedown.write("endless.yaml", '{"workloads": [{"workload": "mlp", "set": "duration=1h"}]}')
    witness = Witness(service)
    submissions = []
    everyone = "--hosts", "a,b,c", "--expect-gpus", 3  # The bad hosts too.
    for kill in range(50 if full else 20):
        fault = ("--inject", f"flip:replica={kill % 3},step=1") if chance.random() < 0.6 else ()
        words = *chance.choice([("mlp", "--steps", 6), ("endless.yaml",)]), *everyone
        submissions.append(service.begin("submit", *words, *fault))
        # A random time after one of these, so that a slow machine meets the same moments.
        event = chance.choice(["submission", "start", "finding"])
        if event != "submission":
            submissions[-1].wait(20)
            wait_until(lambda event=event: witness.has_seen(event))
        killer = threading.Timer(0.2 * chance.random() ** 2, service.kill)
        killer.start()
        with contextlib.suppress(OSError, http.client.HTTPException):
            while True:
                witness.look()
                time.sleep(0.01)
        killer.join()
        service.start()
        submissions[-1].wait(20)
        witness.look()
        for run in witness.endless & witness.ended.keys():
            summary = witness.ended[run]
            # An error that was found before the end still makes it a FAIL.
            verdict = "FAIL" if summary["errors"] else "INCONCLUSIVE"
            assert (summary["state"], summary["verdict"]) == ("INTERRUPTED", verdict)

    accepted = {one.stdout.read().strip() for one in submissions if one.returncode == 0}
    assert len(accepted) >= 0.6 * len(submissions)
    assert accepted <= witness.shown.keys()
    interrupted = witness.endless & witness.ended.keys()
    assert {witness.ended[run]["verdict"] for run in interrupted} == {"FAIL", "INCONCLUSIVE"}
    for run, faults in witness.shown.items():
        assert faults_of(service.get(f"runs/{run}")) >= faults
        if run not in witness.ended:
            service("cancel", run)
    assert all(worker.poll() is None for worker in workers)
    assert service("submit", "mlp", "--steps", 3, "--wait", *everyone).code == 0
    assert query(service.database, "PRAGMA integrity_check") == [("ok",)]


def test_a_restart_ends_the_started_run_and_keeps_the_queue(service):
    service.start().workers("a")
    waiting = service.begin(
        "submit", "mlp", "--duration", "1h", "--wait", "--json", "--expect-gpus", 2
    )
    started = wait_until(lambda: service.get("runs")["runs"])[0]["run_id"]
    queued = service.submit("mlp", "--steps", 3, "--expect-gpus", 2)
    wait_until(lambda: query(service.database, "SELECT count(*) FROM records") == [(2,)])
    wait_until(lambda: service.get(f"runs/{started}")["workloads"][0]["steps"], 60)
    # Mere progress is shown at once, but saved only every few seconds.
    saved = query(service.database, "SELECT report FROM reports")
    wait_until(lambda: query(service.database, "SELECT report FROM reports") != saved, 60)
    service.kill()
    service.start()

    result = service.shakedown.finish(waiting, 20)
    assert (result.code, result.report["inconclusive"]) == (
        3,
        ["the coordinator ended before the run did"],
    )
    assert result.report["workloads"][0]["steps"] > 0
    assert any(service.get(f"runs/{started}/records?replicas=1")["records"][0]["step_ms"])
    assert service.await_end(queued)["verdict"] == "PASS"

    stopped = service.submit("mlp", "--duration", "1h", "--expect-gpus", 2)
    service.await_steps(stopped)
    service.server.terminate()
    assert service.server.wait(10) == 0
    assert service.start().get(f"runs/{stopped}")["inconclusive"] == [
        "the coordinator was told to end"
    ]


@pytest.mark.parametrize("port", ["address", "web"])
def test_a_port_that_is_still_taken_is_awaited_but_not_for_ever(service, port):
    taken = getattr(service, port)
    words = "serve", "--listen", service.address, "--web", service.web, "--db", service.database
    with socket.create_server(("127.0.0.1", int(taken.split(":")[1]))):
        refused = service(*words)
        assert refused.code == 3
        assert f"cannot listen on {taken}" in refused.err.splitlines()[-1]
        server = service.spawn(*words)
        wait_until(lambda: "Trying for 2s" in server.log())
    service.read_places(server)
    assert getattr(service, port) == taken
    assert (service("status").code, service.fetch("healthz")[0]) == (0, 200)


class SmallDisk:
    complaint = "disk is full"

    def __init__(self, service):
        self.path = service.shakedown.directory / "disk"
        self.path.mkdir()
        service.database = self.path / "runs.db"
        mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "none", self.path]
        if subprocess.run(mount, capture_output=True, timeout=20).returncode != 0:
            pytest.skip("cannot mount a small file system here")

    def fill(self):
        with contextlib.suppress(OSError):
            (self.path / "ballast").write_bytes(bytes(5 << 20))

    def free(self):
        (self.path / "ballast").unlink()

    def remove(self):
        subprocess.run(["umount", "--lazy", self.path], check=True, timeout=20)


class Quota:
    complaint = "is the disk full, or a quota used up?"

    def __init__(self, service):
        self.service = service

    def limit(self, size):
        resource.prlimit(
            self.service.server.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
        )

    def fill(self):
        self.limit(Path(f"{self.service.database}-wal").stat().st_size)

    def free(self):
        self.limit(resource.RLIM_INFINITY)

    def remove(self):
        pass


@pytest.fixture(params=[SmallDisk, Quota])
def disk(request, service):
    made = request.param(service)
    yield made
    made.remove()


def test_a_full_disk_is_a_clear_error_and_damages_nothing(service, disk):
    service.start().workers("a")
    short = "submit", "mlp", "--steps", 3, "--wait", "--json", "--expect-gpus", 2
    before = service(*short).report
    run = service.submit("mlp", "--duration", "2s", "--expect-gpus", 2)
    service.await_steps(run)
    disk.fill()

    refused = service("submit", "mlp")
    assert (refused.code, refused.out) == (3, "")
    assert disk.complaint in refused.err
    unsaved = service.await_end(run)
    assert unsaved["verdict"] == "INCONCLUSIVE"
    assert "the report could not be saved" in unsaved["inconclusive"][0]
    assert service("status").out.startswith("Runs are not being saved")
    assert "shakedown_database_writable 0" in service.fetch("metrics")[1]
    assert service.get(f"runs/{before['run_id']}") == before

    disk.free()
    wait_until(lambda: not service.get("runs")["storage_error"])
    assert service(*short).code == 0
    service.kill()
    service.start()
    assert [service.get(f"runs/{one['run_id']}") for one in (before, unsaved)] == [before, unsaved]
    assert len(service.get("runs")["runs"]) == 3
    assert query(service.database, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("PRAGMA user_version = 3", "is from a newer Shakedown: its schema is version 3"),
        ("PRAGMA application_id = 7", "is another program's database"),
        (None, "file is not a database"),
    ],
)
def test_a_database_that_is_not_for_this_version_is_left_as_it_is(service, change, complaint):
    shutil.copy(FIXTURES / "runs-v1.db", service.database)
    if change:
        query(service.database, change)
    else:
        service.database.write_text("notes\n" * 1000)
    before = service.database.read_bytes()
    result = service("serve", "--listen", 0, "--web", 0, "--db", service.database)
    assert result.code == 2
    assert f"{service.database}" in result.err
    assert complaint in result.err
    assert service.database.read_bytes() == before


def test_a_database_has_one_coordinator(service):
    result = service.start()("serve", "--listen", 0, "--web", 0, "--db", service.database)
    assert result.code == 2
    assert "is in use by another coordinator" in result.err

"""A service whose database file is taken away while it runs."""

import shutil
import signal

import pytest
from harness import wait_until


def delete(database):
    database.unlink()


def delete_its_log(database):
    database.with_name("runs.db-wal").unlink()


def move_its_directory(database):
    database.parent.rename(database.parent.with_name("moved"))


def empty(database):
    database.write_bytes(b"")


def replace(database):
    other = database.with_name("other")
    other.write_text("the user's own")
    other.rename(database)


@pytest.fixture
def first_run(service):
    service.database = service.shakedown.directory / "state/runs.db"
    return service.start().submit("mlp")


@pytest.mark.parametrize("mishap", [delete, delete_its_log, move_its_directory, empty, replace])
def test_the_database_is_written_again(service, first_run, mishap):
    mishap(service.database)
    later_run = service.submit("mlp")
    wait_until(lambda: "is written again with all its runs" in service.server.log())
    service.kill()
    assert [one["run_id"] for one in service.start().get("runs")["runs"]] == [later_run, first_run]
    if mishap is replace:
        assert service.database.with_name("runs.db.found-1").read_text() == "the user's own"


def test_while_it_cannot_be_runs_are_refused(service, first_run):
    directory = service.database.parent
    service.server.send_signal(signal.SIGSTOP)
    shutil.rmtree(directory)
    directory.write_text("in the way")
    service.server.send_signal(signal.SIGCONT)
    wait_until(lambda: service.fetch("healthz")[0] == 503)
    refused = service("submit", "mlp")
    assert (refused.code, "cannot be made again" in refused.err) == (3, True)
    directory.unlink()
    wait_until(lambda: service.fetch("healthz")[0] == 200)
    service.kill()
    assert [one["run_id"] for one in service.start().get("runs")["runs"]] == [first_run]


def test_a_file_that_is_only_touched_is_left_alone(service, first_run):
    service.database.touch()
    service.submit("mlp")
    assert "written again" not in service.server.log()
    assert service.get("runs")["runs"][1]["run_id"] == first_run

"""A database of each format, and the way from format 1, which commit 2a8236d has, to format 2."""

import json
import shutil

import pytest
from fleet_year import FIXTURE, Year
from harness import wait_until
from serving import is_over, query


def has_all_of(stored, expected):
    """A later version may add fields."""
    if isinstance(expected, dict):
        return all(
            name in stored and has_all_of(stored[name], one) for name, one in expected.items()
        )
    if isinstance(expected, list):
        return len(stored) == len(expected) and all(map(has_all_of, stored, expected))
    return stored == expected


def check_the_answers(service, fixture):
    """Its JSON file has what the version that wrote the database answered, by route."""
    answers = json.loads(fixture.with_suffix(".json").read_text())
    assert len(answers) > 5
    for route, expected in answers.items():
        assert has_all_of(service.get(route), expected), route


def check_that_it_is_whole(service):
    check_the_answers(service, FIXTURE)
    assert query(service.database, "PRAGMA user_version") == [(2,)]
    assert query(service.database, "PRAGMA integrity_check") == [("ok",)]
    assert service.states() == {"node1": "BAD", "node2": "BAD"}
    (device,) = service.get("fleet/cpu:node2")["devices"]
    assert (device["run_count"], device["fault_count"]) == (3, 1)


def test_a_version_1_database_opens_whole(service):
    shutil.copy(FIXTURE, service.database)
    check_that_it_is_whole(service.start())
    (queued,) = (one["run_id"] for one in service.get("runs")["runs"] if not is_over(one))
    service.workers("a")
    assert service.await_end(queued)["verdict"] == "PASS"


def test_a_version_2_database_opens_whole_and_its_burn_in_resumes(service):
    fixture = FIXTURE.with_name("runs-v2.db")
    shutil.copy(fixture, service.database)
    check_the_answers(service.start(), fixture)
    (paused,) = (one["run_id"] for one in service.get("runs")["runs"] if not is_over(one))
    service.workers("node1", "node3", replicas=1)
    service.await_steps(paused)
    assert "ended" in service.summary(paused)["schedule"]["pauses"][0]


@pytest.mark.long
def test_it_opens_whole_after_a_kill_at_any_write_of_the_migration(service, shakedown, full):
    library = shakedown.tree / "tests/stand_ins/libkill-at-write.so"
    words = "serve", "--listen", 0, "--web", 0, "--db", service.database
    versions = set()
    for write in range(1, 1000, 1 if full else 23):
        for path in service.database.parent.glob("runs.db*"):
            path.unlink()
        shutil.copy(FIXTURE, service.database)
        killed = service.spawn(
            *words, env={"LD_PRELOAD": str(library), "KILL_AT_WRITE": str(write)}
        )
        wait_until(lambda one=killed: one.poll() is not None or "Web page" in one.log())
        if killed.poll() is None:
            break
        versions |= version_of_a_copy(service)
        check_that_it_is_whole(service.start())
        service.kill()
    assert versions == {1, 2}


def version_of_a_copy(service):
    """Opening the file itself would recover it, which is the service's part."""
    folder = service.database.parent / "copy"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for path in service.database.parent.glob("runs.db*"):
        shutil.copy(path, folder)
    return {query(folder / "runs.db", "PRAGMA user_version")[0][0]}


@pytest.mark.usefixtures("only_if_full")
def test_a_kill_while_it_reads_the_old_runs_counts_none_twice(service):
    year = Year(hosts=32, days=300, declining=3).write(service.database)
    killed = service.spawn("serve", "--listen", 0, "--web", 0, "--db", service.database)
    wait_until(lambda: "Reading 300 stored runs" in killed.log())
    wait_until(lambda: query(service.database, "SELECT count(*) FROM readings") != [(0,)])
    killed.kill()
    assert killed.wait(10) != 0
    assert query(service.database, "SELECT count(*) FROM readings")[0][0] < 300
    devices = service.start().get("fleet")["devices"]
    assert {one["run_count"] for one in devices} == {300}
    assert {one["serial"] for one in devices if one["declining"]} == year.onsets.keys()

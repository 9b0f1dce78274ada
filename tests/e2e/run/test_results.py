"""Results outlast later runs, refusals, kills and full disks."""

import json
import re
import resource
import signal
import socket
from pathlib import Path

import pytest
from harness import wait_until

RUN = ("run", "mlp", "--backend", "cpu", "--replicas", 1, "--no-diagnose")
SHORT = (*RUN, "--steps", 3)
SUMMARY = ("--summary-file", "summary")
OLD_PASS = "PASS  mlp on 1 replica (1 s)\n  Good hosts: a\n"


def state_of(directory):
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns)
        for path in directory.rglob("*")
    }


def read(shakedown, name):
    return (shakedown.directory / name).read_text()


def named_report(shakedown, result):
    return json.loads(read(shakedown, re.search(r"Report: (\S+)", result.err).group(1)))


def rank(shakedown, number, *words, ranks=2):
    place = "--rendezvous", "meet", "--ranks", ranks, "--rank", number
    return shakedown.start(*words, *place, "--node-name", f"n{number}")


def await_steps(shakedown):
    """Returns the first saved report of the middle of a workload."""
    return wait_until(lambda: (r := shakedown.saved_report()) and r["workloads"][0]["steps"] and r)


def test_runs_at_once_each_name_their_own_report(shakedown):
    faults = [("--inject", "flip:replica=0,step=1") if i == 1 else () for i in range(3)]
    started = [shakedown.start(*SHORT, "--json", *fault) for fault in faults]
    results = [shakedown.finish(process) for process in started]
    assert [result.code for result in results] == [0, 1, 0]
    assert [named_report(shakedown, one) for one in results] == [one.report for one in results]
    latest = shakedown.saved_report()
    assert latest in [one.report for one in results]
    for name in ("junit.xml", "report.html", "ocp.jsonl", "metrics.prom"):
        assert latest["run_id"] in read(shakedown, f"out/{name}")


def test_a_users_files_are_set_aside_and_a_line_says_where(shakedown):
    for name in ("junit.xml", "summary"):
        shakedown.write(name, f"my own {name}")
    assert shakedown(*SHORT, *SUMMARY, "--stpes", 3).code == 2
    assert read(shakedown, "summary") == "my own summary"
    result = shakedown(*SHORT, *SUMMARY, "--out", ".")
    place = re.search(r"Moved junit.xml to (\S+):", result.err).group(1)
    assert read(shakedown, f"{place}junit.xml") == "my own junit.xml"
    assert read(shakedown, "summary.kept") == "my own summary"
    assert (result.code, read(shakedown, "summary")[:4]) == (0, "PASS")


def test_a_refused_run_leaves_the_results_and_no_pass_in_the_summary(shakedown, service):
    assert shakedown(*SHORT, "--inject", "flip:replica=0,step=1").code == 1
    before = state_of(shakedown.directory / "out")
    service.start().workers("a", replicas=1)
    submit = "submit", "mlp", "--out", "out", "--coordinator", service.address
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = f"127.0.0.1:{holder.getsockname()[1]}"
        for why, *words in (
            ("unknown flag", *SHORT, "--stpes", 3),
            ("unknown command", "rnu", "mlp"),
            ("--listen", *SHORT, "--listen", taken),
            ("--web", *SHORT, "--web", taken),
            ("--rendezvous", *SHORT, "--rendezvous", "/dev/null/x", "--ranks", 2, "--rank", 0),
            ("nosuch", *submit, "nosuch"),
            ("replica", *submit, "--expect-gpus", 1, "--inject", "flip:replica=5"),
        ):
            shakedown.write("summary", OLD_PASS)
            process = shakedown.start(*words, env={"SHAKEDOWN_SUMMARY_FILE": "summary"})
            assert shakedown.finish(process).code == 2, words
            assert re.match(f"REFUSED .*{why}", read(shakedown, "summary"))
            assert state_of(shakedown.directory / "out") == before, words
    ranks = rank(shakedown, 0, *SHORT), rank(shakedown, 1, *SHORT, "--seed", "x")
    assert [shakedown.finish(one).code for one in ranks] == [2, 0]
    assert state_of(shakedown.directory / "out") == before


def test_a_run_that_is_killed_in_the_meeting_leaves_no_pass_in_view(shakedown):
    passed = shakedown(*SHORT, *SUMMARY, "--json")
    words = *SHORT, *SUMMARY, "--join-timeout", "1m"
    leader = rank(shakedown, 0, *words, ranks=3)
    wait_until(lambda: list(shakedown.directory.glob("meet/**/call")))
    other = rank(shakedown, 1, *words, "--join-timeout", "2s", ranks=3)
    wait_until(lambda: list(shakedown.directory.glob("meet/**/*.greeting")))
    leader.kill()
    shakedown.finish(leader)
    assert shakedown.saved_report()["verdict"] == "INCONCLUSIVE"
    assert shakedown.hostfiles() == [[], [], []]
    assert read(shakedown, "summary").startswith("INCONCLUSIVE")
    assert named_report(shakedown, passed) == passed.report
    result = shakedown.finish(other)
    assert (result.code, "no sign of life on n0" in result.err) == (3, True), result.err


def test_a_rank_whose_rank_0_never_comes_leaves_no_pass_in_the_summary(shakedown):
    shakedown.write("summary", OLD_PASS)
    result = shakedown.finish(rank(shakedown, 1, *SHORT, *SUMMARY, "--join-timeout", "100ms"))
    assert (result.code, read(shakedown, "summary")[:12]) == (3, "INCONCLUSIVE")


def test_a_killed_rank_0_leaves_its_progress_and_the_others_name_it(shakedown):
    leader, other = (rank(shakedown, number, *RUN, "--duration", "1h") for number in (0, 1))
    seen = await_steps(shakedown)
    leader.kill()
    shakedown.finish(leader)
    result = shakedown.finish(other)
    assert (result.code, "lost the coordinator on n0" in result.err) == (3, True), result.err
    assert (seen["verdict"], seen["seconds"] > 0) == ("INCONCLUSIVE", True)


@pytest.mark.long
def test_a_frozen_rank_0_is_named_by_the_others(shakedown):
    words = *RUN, "--duration", "1h", "--timeout", "2s"
    leader, other = (rank(shakedown, number, *words) for number in (0, 1))
    await_steps(shakedown)
    leader.send_signal(signal.SIGSTOP)
    try:
        result = shakedown.finish(other)
    finally:
        leader.kill()
        shakedown.finish(leader)
    assert (result.code, "lost the coordinator on n0" in result.err) == (3, True), result.err


def test_a_killed_rank_0_is_named_under_a_service_too(service, shakedown):
    service.start()
    words = *RUN, "--duration", "1h", "--coordinator", service.address
    leader, other = (rank(shakedown, number, *words) for number in (0, 1))
    run = await_steps(shakedown)["run_id"]
    assert (shakedown.directory / "out/runs" / run).is_dir()
    leader.kill()
    shakedown.finish(leader)
    wait_until(lambda: service.summary(run)["errors"])
    service("cancel", run)
    result = shakedown.finish(other)
    assert (result.code, "rank 0 on n0 was lost" in result.err) == (3, True), result.err


@pytest.mark.parametrize(
    "words", [("list",), ("show", "mlp"), ("check", "mlp"), ("--version",), (*SHORT, "--json")]
)
def test_output_onto_a_full_disk_is_no_success(shakedown, words):
    with Path("/dev/full").open("w") as full:
        result = shakedown(*words, stdout=full)
    assert (result.code, "cannot write" in result.err) == (3, True)


def test_nor_is_a_closed_output_or_a_summary_that_is_lost(shakedown):
    assert shakedown(*SHORT, under=("sh", "-c", 'exec "$@" >&-', "sh")).code == 3
    assert shakedown(*SHORT, "--summary-file", "/dev/full").code == 3
    assert shakedown.saved_report()["verdict"] == "INCONCLUSIVE"
    assert shakedown(*SHORT, "--summary-file", "absent/summary").code == 2


def test_a_disk_that_is_full_or_fills_up_keeps_the_last_results(shakedown):
    passed = shakedown(*SHORT, "--json")
    before = state_of(shakedown.directory / "out")
    assert shakedown(*SHORT, under=("prlimit", "--fsize=2000")).code == 2
    assert state_of(shakedown.directory / "out") == before

    leader = rank(shakedown, 0, *SHORT, *SUMMARY)
    wait_until(lambda: list(shakedown.directory.glob("meet/**/call")))
    resource.prlimit(leader.pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
    results = [shakedown.finish(one) for one in (leader, rank(shakedown, 1, *SHORT, *SUMMARY))]
    assert results[0].code == 3
    assert "could not be saved" in shakedown.saved_report()["inconclusive"][0]
    assert read(shakedown, "summary").startswith("INCONCLUSIVE")
    assert shakedown.hostfiles()[0] == []
    assert named_report(shakedown, passed) == passed.report

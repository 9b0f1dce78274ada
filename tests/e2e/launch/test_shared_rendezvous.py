"""Launches that share a rendezvous directory, with no launcher to tell them apart."""

from harness import wait_until

TOLD_APART = "two launches meet there at once"


def start(shakedown, name, *words, ranks=2):
    """The name's letter is the launch's, and its digit the rank."""
    meeting = "--rendezvous", "meet", "--ranks", ranks, "--rank", name[1], "--node-name", name
    return shakedown.start("run", "mlp", "--backend", "cpu", "--json", *meeting, *words)


def await_files(shakedown, pattern, count):
    wait_until(lambda: len(list(shakedown.directory.glob(f"meet/*/*/{pattern}"))) >= count)


def test_launches_with_different_flags_stay_apart(shakedown):
    flags = {launch: ("--steps", 3, "--out", launch) for launch in "ab"}
    first = start(shakedown, "a0", *flags["a"])
    await_files(shakedown, "call", 1)
    started = [first, *(start(shakedown, name, *flags[name[0]]) for name in ("b1", "b0", "a1"))]
    a0, b1, b0, a1 = map(shakedown.finish, started)
    assert [one.code for one in (a0, a1, b0, b1)] == [0] * 4
    hosts = [[host["host"] for host in one.report["hosts"]] for one in (a0, b0)]
    assert hosts == [["a0", "a1"], ["b0", "b1"]]
    assert list((shakedown.directory / "meet").iterdir()) == []


def test_a_rank_with_flags_of_its_own_joins_before_rank_0_stops_waiting(shakedown):
    other = start(shakedown, "a1", "--out", "unused")
    first = start(shakedown, "a0", "--steps", 3, "--join-timeout", "2s")
    assert [shakedown.finish(one).code for one in (first, other)] == [0, 0]


def test_a_rank_never_joins_a_launch_that_runs_something_else(shakedown):
    other = start(shakedown, "a0", "--steps", 3)
    await_files(shakedown, "call", 1)
    result = shakedown.finish(start(shakedown, "b1", "--steps", 6, "--join-timeout", "1500ms"))
    other.terminate()
    assert (result.code, shakedown.finish(other).code) == (3, 3)
    assert "another launch's, since its --steps differs" in result.err


def test_two_like_rank_0s_are_refused(shakedown):
    started = [start(shakedown, name) for name in ("a0", "b0")]
    await_files(shakedown, "call", 2)
    for result in map(shakedown.finish, [*started, start(shakedown, "a1")]):
        assert (result.code, TOLD_APART in result.err) == (2, True)


def test_two_living_processes_with_one_rank_are_refused(shakedown):
    started = [start(shakedown, name, ranks=3) for name in ("a0", "a1", "b1")]
    await_files(shakedown, "*.greeting", 2)
    first, *_ = map(shakedown.finish, [*started, start(shakedown, "a2", ranks=3)])
    assert (first.code, TOLD_APART in first.err) == (2, True)


def test_a_rank_that_outlives_its_rank_0_stays_out_of_the_next_launch(shakedown):
    killed, left = (start(shakedown, name, "--steps", 3, ranks=3) for name in ("a0", "a1"))
    await_files(shakedown, "*.greeting", 1)
    killed.kill()
    shakedown.finish(killed)
    started = [start(shakedown, f"b{rank}", "--steps", 3, ranks=3) for rank in range(3)]
    first, *_ = map(shakedown.finish, started)
    left.terminate()
    shakedown.finish(left)
    assert (first.code, shakedown.hostfiles()[0]) == (0, ["b0", "b1", "b2"])

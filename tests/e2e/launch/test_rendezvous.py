"""Ranks that meet without MPI, with the variables that srun and an Indexed Job give them."""

import os
import signal
import stat

import pytest
from harness import mpirun, wait_until

RUN = ("run", "mlp", "--backend", "cpu", "--steps", 6, "--json")
FLIP = ("--inject", "flip:replica=1,step=4")


def task(shakedown, rank, *words, ranks=3, **options):
    variables = {
        "SLURM_PROCID": str(rank),
        "SLURM_STEP_NUM_TASKS": str(ranks),
        "SLURM_STEP_NODELIST": f"n[1-{ranks}]",
        "SLURM_STEP_TASKS_PER_NODE": f"1(x{ranks})",
        "SLURMD_NODENAME": f"n{rank + 1}",
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_ID": "0",
        "SHAKEDOWN_RENDEZVOUS": "a place",
    }
    return shakedown.start(*words, env=variables, **options)


def finish(shakedown, processes):
    return [shakedown.finish(process) for process in processes]


def codes(results):
    return [result.code for result in results]


def left_behind(shakedown):
    return [path.name for path in (shakedown.directory / "a place").rglob("*")]


def await_greetings(shakedown, count):
    wait_until(lambda: sum(name.endswith(".greeting") for name in left_behind(shakedown)) >= count)


def test_tasks_meet_in_any_order_and_past_an_earlier_launchs_files(shakedown):
    killed = [task(shakedown, rank, *RUN) for rank in (0, 1)]
    await_greetings(shakedown, 1)
    for process in killed:
        process.kill()
    finish(shakedown, killed)
    (private,) = (shakedown.directory / "a place").iterdir()
    assert stat.S_IMODE(private.stat().st_mode) == 0o700

    early = [task(shakedown, rank, *RUN) for rank in (1, 2)]
    results = finish(shakedown, [task(shakedown, 0, *RUN), *early])
    assert codes(results) == [0, 0, 0]
    assert [result.out for result in results[1:]] == ["", ""]
    assert shakedown.hostfiles() == [["n1", "n2", "n3"], [], []]
    assert left_behind(shakedown) == []


def test_the_finding_is_that_of_mpirun_and_only_rank_0_exits_with_it(shakedown):
    words = (*RUN, *FLIP, "--seed", 5, "--summary-file", "summary")
    results = finish(shakedown, [task(shakedown, rank, *words) for rank in range(3)])
    assert codes(results) == [1, 0, 0]
    summary = (shakedown.directory / "summary").read_text()
    assert summary.startswith("FAIL  mlp on 3 replicas")
    assert "Bad hosts: n2\n" in summary
    fields = "kind", "cause", "replicas", "step", "layer", "pass", "evidence"
    expected = shakedown(*words, under=mpirun(3)).only_finding(*fields)
    assert results[0].only_finding(*fields) == expected


def test_a_task_that_never_comes_is_named_and_the_others_are_tested(shakedown):
    words = ("run", "mlp", "--backend", "cpu", "--duration", "1s", "--json", "--join-timeout", "2s")
    tasks = [task(shakedown, rank, *words) for rank in (0, 2)]
    wait_until(lambda: (report := shakedown.saved_report()) and report["findings"])
    first, _, late = results = finish(shakedown, [*tasks, task(shakedown, 1, *words)])
    assert codes(results) == [1, 0, 3]
    assert first.only_finding("kind", "hosts", "replicas") == ("WORKER_LOST", ["n2"], [1])
    assert shakedown.hostfiles() == [["n1", "n3"], [], ["n2"]]
    assert "rank 1 on n2: the run has begun without it" in late.err


def test_a_task_without_a_rank_0_is_inconclusive(shakedown):
    result = shakedown.finish(task(shakedown, 1, *RUN, "--join-timeout", "300ms"))
    assert result.code == 3
    assert "rank 0 did not come to a place within 300ms" in result.err


def test_a_cancelled_rank_0_says_who_was_missing_and_lets_the_others_go(shakedown):
    tasks = [task(shakedown, rank, *RUN) for rank in (0, 1)]
    assert "for rank 2 (n3)" in next(line for line in tasks[0].stderr if "Waiting" in line)
    tasks[0].terminate()
    assert codes(finish(shakedown, tasks)) == [3, 0]
    (why,) = shakedown.saved_report()["inconclusive"]
    assert why == "cancelled by SIGTERM, while rank 0 waited for rank 2 (n3)"


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [(("mpl",), (), "did you mean"), ((), ("--replicas", "x"), "rank 1 on ")],
)
def test_bad_input_is_said_once(shakedown, first, second, message):
    tasks = [
        task(shakedown, rank, *RUN, "--summary-file", "summary", *words, ranks=2)
        for rank, words in enumerate((first, second))
    ]
    results = finish(shakedown, tasks)
    assert (codes(results), results[1].err) == ([2, 0], "")
    assert message in results[0].err
    summary = (shakedown.directory / "summary").read_text()
    assert summary.startswith("REFUSED") and message in summary


@pytest.mark.parametrize(
    ("number", "code", "hostfiles"),
    [
        (signal.SIGKILL, -9, [["n1", "n3"], ["n2"], []]),
        (signal.SIGTERM, 0, [["n1", "n3"], [], ["n2"]]),
    ],
)
def test_the_others_carry_on_without_a_task(shakedown, number, code, hostfiles):
    words = ("run", "mlp", "--backend", "cpu", "--duration", "3s", "--json")
    tasks = [task(shakedown, rank, *words) for rank in range(3)]
    next(line for line in tasks[0].stderr if line.startswith("Run "))
    # As Slurm does it: the replica too, and first.
    replicas = wait_until(
        lambda: [
            pid
            for pid, variables in shakedown.processes().items()
            if b"SLURM_PROCID=1" in variables and pid != tasks[1].pid
        ]
    )
    for pid in (*(replicas if number == signal.SIGTERM else ()), tasks[1].pid):
        os.kill(pid, number)
    results = finish(shakedown, tasks)
    assert codes(results) == [1, code, 0]
    assert results[0].only_finding("kind", "hosts") == ("WORKER_LOST", ["n2"])
    assert shakedown.hostfiles() == hostfiles


def test_a_service_stores_the_run_and_does_not_wait_for_the_absent_again(service):
    service.start()
    words = (*RUN, "--join-timeout", "1s", "--coordinator", service.address)
    # A second wait for the absent rank would take 30 s.
    result = service.shakedown.finish(task(service.shakedown, 0, *words, ranks=2), 29)
    assert result.only_finding("kind", "cause", "hosts") == ("WORKER_LOST", "ENVIRONMENT", ["n2"])
    assert service("report", result.report["run_id"]).code == 1


def test_mpiruns_ranks_can_do_without_mpi(shakedown):
    result = shakedown(*RUN, "--rendezvous", "here", under=mpirun(2))
    assert (result.code, len(result.report["replicas"])) == (0, 2)


def test_pods_wait_for_a_name_that_does_not_exist_yet(shakedown, cluster):
    names = shakedown.directory / shakedown.write("names", "")

    def pod(index, token="secret"):
        enter = f'mount --bind "$0" /etc/hosts && hostname job-{index} && exec "$@"'
        under = [*cluster.on("abcd"[index]), "unshare", "--uts", "sh", "-c", enter, names]
        words = ("--rendezvous", "job-0.ranks:7472", "--ranks", 4, "--join-timeout", "3s")
        variables = {"JOB_COMPLETION_INDEX": str(index), "SHAKEDOWN_TOKEN": token}
        return shakedown.start(*RUN, *words, "--node-name", f"n{index}", env=variables, under=under)

    pods = [pod(2), pod(1), pod(3, "another"), pod(0)][::-1]
    wait_until(shakedown.saved_report)
    with names.open("a") as file:
        file.write(f"{cluster.address('a')} job-0.ranks\n")
    results = finish(shakedown, pods)
    assert codes(results) == [1, 2, 0, 0]
    assert "rank 0 has another token" in results[1].err
    assert shakedown.hostfiles() == [["n0", "n1", "n2"], [], []]


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        ("--rendezvous here", {}, "this process has no rank"),
        ("--ranks 2", {}, "--ranks needs --rendezvous"),
        ("--rendezvous here", {"JOB_COMPLETION_INDEX": "1"}, "give --ranks"),
        ("--rendezvous job-0.ranks:7472 --ranks 2 --rank 1", {}, "needs a token"),
        ("--rendezvous job-0:http --ranks 2 --rank 1", {}, "--rendezvous: needs a whole number"),
        ("--rendezvous $(JOB)-0:1 --ranks 2 --rank 1", {}, "needs an IPv4 address or a name"),
        ("--rendezvous /dev/null/x --ranks 2 --rank 0", {}, "cannot make"),
        ("--rendezvous open --ranks 2 --rank 1", {}, "a directory that only this user can use"),
    ],
)
def test_bad_flags_exit_2(shakedown, words, variables, message):
    (shakedown.directory / "open/shakedown-ranks").mkdir(parents=True)
    (shakedown.directory / "open/shakedown-ranks").chmod(0o777)
    result = shakedown(*RUN, *words.split(), env=variables, seconds=10)
    assert result.code == 2
    assert message in result.err


def test_tasks_that_have_nowhere_to_meet_do_not_pass_alone(shakedown):
    result = shakedown(*RUN, env={"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"})
    assert result.code == 3
    assert "give --rendezvous DIR" in result.err


def test_a_long_summary_keeps_its_verdict_within_a_termination_message(shakedown):
    words = ("--node-name", "é" * 2000, "--summary-file", "summary")
    assert shakedown(*RUN, *FLIP, *words).code == 1
    summary = (shakedown.directory / "summary").read_bytes()
    assert len(summary) <= 4096
    assert summary.decode().startswith("FAIL")

"""Faults that the product did not plant: signals, a debugger, a bad library."""

import contextlib
import ctypes
import os
import random
import re
import signal
import time
from mmap import PAGESIZE
from pathlib import Path

import pytest
from harness import NOT_FULL, mpirun, wait_until, with_library

CPU = ("--backend", "cpu")
WHO = ("kind", "replicas", "bystanders")


def test_a_killed_replica_is_named_at_once_and_the_rest_finish(shakedown):
    process, pids = shakedown.start_long_run("mlp", *CPU, length="3s")
    assert b"shakedown-replica" in Path(f"/proc/{pids[1]}/cmdline").read_bytes()
    os.kill(pids[1], signal.SIGKILL)
    print(f"reported after {shakedown.await_findings():.2f} s")
    result = shakedown.finish(process)
    assert result.only_finding(*WHO, "error") == ("CRASH", [1], [0, 2], "SIGKILL")
    assert result.verdicts("replicas") == ["PASS", "FAIL", "PASS"]


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGTERM])
def test_a_signal_that_was_sent_is_a_crash(shakedown, number):
    process, pids = shakedown.start_long_run("mlp", *CPU, "--fail-fast", "--diagnose-for", "1s")
    os.kill(pids[0], number)
    assert shakedown.finish(process).only_finding("kind", "replicas") == ("CRASH", [0])


def test_a_frozen_replica_is_named(shakedown):
    process, pids = shakedown.start_long_run("mlp", *CPU, "--timeout", "2s", "--fail-fast")
    os.kill(pids[2], signal.SIGSTOP)
    print(f"reported after {shakedown.await_findings():.2f} s, with a time-out of 2 s")
    *who, summary = shakedown.finish(process).only_finding(*WHO, "summary")
    assert who == ["HANG", [2], [0, 1]]
    assert "frozen" in summary


@pytest.mark.parametrize(
    ("numbers", "kinds"),
    [
        ((signal.SIGKILL, signal.SIGSTOP), ("CRASH", "HANG")),
        ((signal.SIGKILL, signal.SIGKILL), ("CRASH", "CRASH")),
        ((signal.SIGSTOP, signal.SIGSTOP), ("HANG", "HANG")),
    ],
)
def test_two_signals_at_once_are_two_findings(shakedown, numbers, kinds, full):
    if kinds[0] == kinds[1] and not full:
        pytest.skip(NOT_FULL)
    process, pids = shakedown.start_long_run("mlp", *CPU, "--timeout", "2s", "--fail-fast")
    os.kill(pids[0], numbers[0])
    os.kill(pids[2], numbers[1])
    found = shakedown.finish(process).findings("replicas", "kind", "bystanders")
    assert found == [([0], kinds[0], [1]), ([2], kinds[1], [1])]


def test_a_job_that_is_suspended_and_resumed_passes(shakedown):
    process, pids = shakedown.start_long_run("mlp", *CPU, "--timeout", "2s", length="5s")
    for number in (signal.SIGSTOP, signal.SIGCONT):
        for pid in (process.pid, *pids):
            os.kill(pid, number)
        time.sleep(3 if number == signal.SIGSTOP else 0)
    assert shakedown.finish(process).code == 0


def test_a_job_whose_processes_are_all_terminated_blames_nobody(shakedown):
    process, pids = shakedown.start_long_run("mlp", *CPU)
    for pid in (*pids, process.pid):
        os.kill(pid, signal.SIGTERM)
    result = shakedown.finish(process)
    assert (result.code, result.findings("kind")) == (3, [])


def test_a_cpu_replica_visits_each_of_its_cores_and_is_left_bound_to_none(shakedown):
    cores = set(sorted(os.sched_getaffinity(os.getppid()))[:2])
    under = "taskset", "--cpu-list", ",".join(map(str, cores))
    process, (pid,) = shakedown.start_long_run("mlp", *CPU, "--replicas", 1, under=under)
    stat = Path(f"/proc/{pid}/stat")
    for core in [*cores] * 5:
        wait_until(lambda core=core: int(stat.read_text().split()[38]) == core)
    wait_until(lambda: os.sched_getaffinity(pid) == cores)
    process.terminate()
    assert shakedown.finish(process).findings("kind") == []


def test_a_finding_outlives_a_cancellation(shakedown):
    process, pids = shakedown.start_long_run("mlp", *CPU)
    os.kill(pids[1], signal.SIGKILL)
    shakedown.await_findings()
    process.terminate()
    assert shakedown.finish(process).only_finding("kind", "replicas") == ("CRASH", [1])
    assert shakedown.hostfiles()[0] == []


def test_a_process_that_outlasts_sigkill_does_not_hold_the_report(shakedown):
    seize, stop_at_exit, carry_on = 0x4206, 0x40, 7
    ptrace = ctypes.CDLL(None).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    process, pids = shakedown.start_long_run("mlp", *CPU, "--timeout", "1s", "--fail-fast")
    # A tracer holds a killed process at its exit, as a driver that is stuck does.
    if ptrace(seize, pids[1], 0, stop_at_exit) != 0:
        process.kill()
        pytest.skip("cannot trace a process here")
    try:
        os.kill(pids[1], signal.SIGSTOP)
        result = shakedown.finish(process)
        assert Path(f"/proc/{pids[1]}").exists()
    finally:
        with contextlib.suppress(ChildProcessError, ProcessLookupError):
            os.kill(pids[1], signal.SIGKILL)
            wait_until(
                lambda: (
                    (ptrace(carry_on, pids[1], 0, 0), os.waitpid(pids[1], os.WNOHANG))
                    and not Path(f"/proc/{pids[1]}").exists()
                )
            )
    assert result.only_finding("kind", "replicas") == ("HANG", [1])
    assert "SIGKILL had not ended it" in result.report["replicas"][1]["errors"][0]["message"]


def tensor_pages(pid):
    """With guard pages, tensors lie between unmapped pages, and apart from all pointers. A thread's
    stack can too, but it is never wholly in use."""
    pattern = r"^(\w+)-(\w+) (\S+) (?:.*\n)*?Rss: +(\d+)"
    found = re.findall(pattern, Path(f"/proc/{pid}/smaps").read_text(), re.MULTILINE)
    mappings = [(int(a, 16), int(b, 16), how, int(used) * 1024) for a, b, how, used in found]
    guards = {start for start, end, how, _ in mappings if (how, end - start) == ("---p", PAGESIZE)}
    return [
        page
        for start, end, how, used in mappings
        if (how, used) == ("rw-p", end - start) and {start - PAGESIZE, end} <= guards
        for page in range(start, end, PAGESIZE)
    ]


def flip_many_bits(pid, chance):
    """Most strike a tensor that is no longer needed, and one alone might strike a sum on its way
    round the ring, which names nobody."""
    os.kill(pid, signal.SIGSTOP)
    with open(f"/proc/{pid}/mem", "r+b", 0) as file:
        for page in chance.sample(tensor_pages(pid), 100):
            address = page + chance.randrange(PAGESIZE)
            old = os.pread(file.fileno(), 1, address)[0]
            os.pwrite(file.fileno(), bytes([old ^ 1 << chance.randrange(8)]), address)
    os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("replica", [0, 2])
def test_bits_that_another_process_flips_are_traced_to_that_replica(shakedown, replica, full):
    if replica == 0 and not full:
        pytest.skip(NOT_FULL)
    apart = ("--set", "train.layers.fc1.linear.out=2048", "--set", "train.guard_pages=true")
    process, pids = shakedown.start_long_run("mlp", *CPU, *apart, "--fail-fast")
    chance = random.Random(replica)
    # Between two steps no tensor is needed, and then it takes another try.
    for _ in range(8):
        flip_many_bits(pids[replica], chance)
        with contextlib.suppress(AssertionError):
            shakedown.await_findings(seconds=5)
            break
    found = shakedown.finish(process).only_finding("kind", "replicas")
    assert found == ("SILENT_CORRUPTION", [replica])


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("healthy", []),
        ("wrong-tanh", [("WRONG_RESULT", [0, 1, 2], "tanh", [])]),
        ("noisy-tanh", [("SILENT_CORRUPTION", [0, 1, 2], "tanh", [])]),
    ],
)
def test_a_library_that_is_wrong_everywhere_fails_no_host(shakedown, how, expected):
    result = shakedown("run", "mlp", *CPU, "--json", env=with_library(shakedown, how))
    assert result.findings("kind", "replicas", "layer", "hosts") == expected
    assert shakedown.hostfiles()[1] == []


@pytest.mark.parametrize(
    ("how", "kind", "replicas"),
    [
        ("freeze-listing", "HANG", []),
        ("freeze-at-start", "HANG", [1]),
        ("crash-at-start", "CRASH", [1]),
        ("hang-at-exit", "HANG", [1]),
        ("crash-at-exit", "CRASH", [1]),
    ],
)
def test_a_fault_in_start_up_or_teardown_is_named(shakedown, how, kind, replicas):
    words = ("run", "mlp", *CPU, "--steps", "3", "--timeout", "2s", "--json")
    settings = [f"{name}={value}" for name, value in with_library(shakedown, how).items()]
    first = [*mpirun(1), shakedown.program, *words, ":", "-np", "1", "env", *settings]
    result = shakedown(*words, "--node-name", "odd", under=first)
    assert result.only_finding("kind", "replicas", "hosts") == (kind, replicas, ["odd"])
    assert result.verdicts("hosts") == ["PASS", "FAIL"]


def test_a_run_that_ends_while_workers_join_lists_their_hosts_as_untested(shakedown):
    flags = ("--deadline", "2s", "--node-name", "here", "--json")
    result = shakedown("run", "mlp", *CPU, *flags, env=with_library(shakedown, "freeze-listing"))
    assert (result.code, result.report["inconclusive"][0]) == (3, "no worker had joined for rank 0")
    assert shakedown.hostfiles() == [[], [], ["here"]]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_that_is_killed_or_frozen_is_named(shakedown, number):
    flags = ("--timeout", "2s", "--replicas", 2, "--fail-fast")
    process, _ = shakedown.start_long_run("mlp", *CPU, *flags, under=mpirun(3))
    os.kill(shakedown.pid_of_rank(2), number)
    print(f"reported after {shakedown.await_findings():.2f} s, with a time-out of 2 s")
    assert shakedown.finish(process).code != 0
    (finding,) = shakedown.saved_report()["findings"]
    assert [finding[field] for field in WHO] == ["WORKER_LOST", [4, 5], [0, 1, 2, 3]]


@pytest.mark.parametrize("ending", ["the deadline of 2s passed", "cancelled by SIGTERM"])
def test_a_start_up_that_hangs_in_mpi_leaves_a_report(shakedown, ending):
    words = ["run", "mlp", *CPU, *(("--deadline", "2s") if "deadline" in ending else ())]
    process = shakedown.start(
        under=[
            *mpirun(1),
            shakedown.program,
            *words,
            ":",
            "-np",
            "1",
            "sh",
            "-c",
            "trap '' TERM; exec sleep 60",
        ]
    )
    wait_until(shakedown.saved_report)
    if "SIGTERM" in ending:
        process.terminate()
    assert shakedown.finish(process, 20).code != 0
    assert shakedown.saved_report()["verdict"] == "INCONCLUSIVE"
    assert re.search(f"{ending}|did not end within 2s", shakedown.saved_report()["inconclusive"][0])

"""Runs on the CPU under a real mpirun."""

import os
import signal
import subprocess
import uuid

import pytest
from harness import mpirun, wait_until

CPU = ("--backend", "cpu")


def pid_of_rank(shakedown, rank):
    variable = f"OMPI_COMM_WORLD_RANK={rank}".encode()
    (pid,) = (pid for pid, variables in shakedown.processes().items() if variable in variables)
    return pid


@pytest.mark.parametrize(
    ("ranks", "flags", "replicas"), [(3, (), 3), (2, ("--replicas", 2), 4), (1, (), 1)]
)
def test_a_pass_prints_one_report_and_exits_0(shakedown, ranks, flags, replicas):
    result = shakedown("run", "mlp", *CPU, *flags, "--json", under=mpirun(ranks))
    assert result.code == 0
    assert [replica["steps"] for replica in result.report["replicas"]] == [30] * replicas


def test_a_finding_exits_1(shakedown):
    fault = "flip:replica=1,step=4,layer=fc2,pass=backward"
    result = shakedown("run", "mlp", *CPU, "--inject", fault, "--json", under=mpirun(3))
    assert result.only_finding("replicas", "step", "layer", "pass") == ([1], 4, "fc2", "BACKWARD")


@pytest.mark.parametrize("words", [("run", "mpl"), ("run", "--sets", "3")])
def test_bad_input_is_said_once_and_exits_2(shakedown, words):
    result = shakedown(*words, under=mpirun(3))
    assert result.code == 2
    assert result.err.count("did you mean") == 1


def test_bad_input_on_one_rank_names_it(shakedown):
    first = [*mpirun(1), shakedown.program, "run", "mlp", ":", "-np", "1"]
    result = shakedown("run", "--replicas", "x", under=first)
    assert result.code == 2
    assert "rank 1 on " in result.err


def test_an_inconclusive_run_exits_3(shakedown):
    assert (
        shakedown("run", "mlp", *CPU, "--duration", "5m", "--deadline", "3s", under=mpirun(2)).code
        == 3
    )
    assert "the deadline of 3s passed" in shakedown.saved_report()["inconclusive"]


def test_replicas_do_not_inherit_one_core_and_a_cancelled_job_blames_nobody(shakedown):
    process, pids = shakedown.start_endless_run(
        "mlp", *CPU, under=[*mpirun(2), "--bind-to", "core:overload-allowed"]
    )
    assert os.sched_getaffinity(pids[1]) >= os.sched_getaffinity(0)
    process.terminate()
    shakedown.finish(process)
    report = shakedown.saved_report()
    assert (report["findings"], report["inconclusive"]) == ([], ["cancelled by SIGTERM"])


def test_a_killed_worker_is_in_the_report_before_mpirun_ends_the_job(shakedown):
    process, _ = shakedown.start_endless_run("mlp", *CPU, under=mpirun(3))
    os.kill(pid_of_rank(shakedown, 2), signal.SIGKILL)
    assert shakedown.finish(process).code != 0
    (finding,) = shakedown.saved_report()["findings"]
    assert (finding["kind"], finding["replicas"]) == ("WORKER_LOST", [2])
    wait_until(lambda: not shakedown.processes())


def test_another_launcher_is_refused(shakedown):
    result = shakedown("run", "mlp", env={"PMI_SIZE": "2"})
    assert result.code == 3
    assert "use Open MPI's mpirun" in result.err


@pytest.fixture
def two_hosts(shakedown):
    """mpirun's words for hosts `a` and `b`: two network namespaces joined by a veth pair."""
    prefix = f"shakedown-{uuid.uuid4().hex[:8]}-"

    def ip(words):
        subprocess.run(["ip", *words.split()], check=True, capture_output=True, timeout=20)

    try:
        try:
            ip(f"netns add {prefix}a")
            ip(f"netns add {prefix}b")
            ip(f"-n {prefix}a link add eth0 type veth peer name eth0 netns {prefix}b")
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("cannot make network namespaces here")
        for number, host in enumerate("ab", 1):
            ip(f"-n {prefix}{host} addr add 10.77.0.{number}/24 dev eth0")
            ip(f"-n {prefix}{host} link set eth0 up")
            ip(f"-n {prefix}{host} link set lo up")
        agent = shakedown.directory / "enter"
        agent.write_text(
            "#!/bin/sh\nh=$1; shift\n"
            f'exec ip netns exec {prefix}$h unshare --uts sh -c "hostname $h; $*"\n'
        )
        agent.chmod(0o755)
        network = ["--mca", "btl", "self,tcp", "--mca", "oob_tcp_if_include", "eth0"]
        launch = ["--mca", "plm", "rsh", "--mca", "plm_rsh_agent", str(agent), "--bind-to", "none"]
        yield [
            "ip",
            "netns",
            "exec",
            f"{prefix}a",
            "mpirun",
            *network,
            *launch,
            "--host",
            "a:2,b:2",
        ]
    finally:
        for host in "ab":
            subprocess.run(
                f"ip netns del {prefix}{host}", shell=True, capture_output=True, check=False
            )


def test_two_hosts_find_each_other_and_only_the_faulty_one_fails(shakedown, two_hosts):
    fault = "flip:replica=3,step=7"
    result = shakedown.finish(
        shakedown.start("run", "mlp", *CPU, "--inject", fault, "--json", under=two_hosts)
    )
    assert result.only_finding("replicas", "step") == ([3], 7)
    assert result.report["hosts"] == [
        {"host": "a", "verdict": "INCONCLUSIVE"},
        {"host": "b", "verdict": "FAIL"},
    ]
    assert not any("no other like device" in gap for gap in result.report["not_covered"])

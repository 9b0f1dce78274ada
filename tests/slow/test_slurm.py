"""The examples that the .deb installs, under a real Slurm, as an ordinary user."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest
from harness import wait_until
from slurm_nodes import EXAMPLES
from test_prolog import uuid
from watching import JOBS, find_new_torch

CPU = "--backend cpu"
LONG = f"mlp {CPU} --duration 8s"


def report_of(slurm, job):
    path = slurm.home / f"shakedown-{job}/report.json"
    return json.loads(path.read_text()) if path.exists() else None


def hostfiles(slurm, job):
    names = (f"shakedown-{job}/{kind}-hosts.txt" for kind in ("good", "bad", "untested"))
    return [(slurm.home / name).read_text().split() for name in names]


def await_steps(slurm, job):
    wait_until(lambda: (report := report_of(slurm, job)) and report["replicas"], 60)


def rank_on(cluster, host):
    for pid in cluster.ip(f"netns pids @{host}").split():
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() == "shakedown\n":
                return int(pid)


@pytest.mark.parametrize("mpi", ["none", "pmix"])
def test_the_example_exits_with_the_verdict_on_one_node(slurm, mpi):
    slurm.start("a")
    options = f"--ntasks=3 --export=ALL,SLURM_MPI_TYPE={mpi}"
    cases = {
        f"quick {CPU}": ("COMPLETED", 0),
        f"mlp {CPU} --inject flip:replica=1,step=4": ("FAILED", 1),
        f"mpl {CPU}": ("FAILED", 2),
        f"mlp {CPU} --setps 3": ("FAILED", 2),
        f"mlp {CPU} --duration 1h --deadline 4s": ("FAILED", 3),
        "--duration 20s": ("FAILED", 1),
    }
    jobs = [slurm.submit(options, words) for words in cases]
    assert [slurm.finish(job) for job in jobs] == list(cases.values())
    assert [replica["verdict"] for replica in report_of(slurm, jobs[0])["replicas"]] == ["PASS"] * 3
    assert [one["replicas"] for one in report_of(slurm, jobs[1])["findings"]] == [[1]]
    assert "No GPU, and acceptance" in report_of(slurm, jobs[5])["findings"][0]["summary"]
    assert not list(slurm.home.glob("shakedown-ranks*"))


def test_a_requeued_burn_in_continues(slurm):
    # A requeued job waits until its credential has expired.
    slurm.start("ab", "AuthInfo=cred_expire=10")
    job = slurm.submit("--requeue --nodes=2", f"mlp {CPU} --duration 24h")

    def schedule():
        return (report_of(slurm, job) or {}).get("schedule", {})

    wait_until(lambda: schedule().get("served_seconds", 0) > 2, 60)
    slurm.run(f"scontrol requeue {job}", user=0)
    (pause,) = wait_until(lambda: schedule().get("pauses"), 180)
    wait_until(lambda: schedule().get("served_seconds", 0) > pause["served_seconds"] > 2)
    assert report_of(slurm, job)["findings"] == []


def test_srun_itself_exits_with_the_verdict(slurm):
    slurm.start("a")
    for way in ("--mpi=pmix shakedown run", "--mpi=none shakedown run --rendezvous ."):
        words = f"srun --ntasks=3 {way} mlp {CPU}"
        assert "mlp on 3 replicas" in slurm.run(words).stdout
        assert slurm.run(f"{words} --inject nan:replica=2", check=False).returncode == 1
    alone = slurm.run(f"srun --ntasks=2 --mpi=none shakedown run mlp {CPU}", check=False)
    assert (alone.returncode, "give --rendezvous DIR" in alone.stderr) == (3, True)


@pytest.mark.parametrize("mpi", ["none", "pmix"])
def test_on_three_nodes_a_killed_task_fails_its_node_and_scancel_none(slurm, cluster, mpi):
    slurm.start("abc")
    options = f"--nodes=3 --export=ALL,SLURM_MPI_TYPE={mpi}"
    job = slurm.submit(options, LONG)
    await_steps(slurm, job)
    os.kill(rank_on(cluster, "b"), signal.SIGKILL)
    assert slurm.finish(job) == ("FAILED", 1)
    assert hostfiles(slurm, job) == [["a", "c"], ["b"], []]

    job = slurm.submit(options, f"mlp {CPU} --duration 1h")
    await_steps(slurm, job)
    slurm.run(f"scancel {job}")
    assert slurm.finish(job)[0] == "CANCELLED"
    report = report_of(slurm, job)
    assert (report["findings"], report["inconclusive"]) == ([], ["cancelled by SIGTERM"])


def test_a_node_whose_task_never_starts_is_named(slurm):
    slurm.write("usr/local/bin/fail-on-b", '#!/bin/sh\n[ "$SLURMD_NODENAME" != b ]\n')
    slurm.start("abc", "TaskProlog=/usr/local/bin/fail-on-b")
    job = slurm.submit("--nodes=3 --ntasks-per-node=2", f"mlp {CPU} --join-timeout 3s")
    assert slurm.finish(job) == ("FAILED", 1)
    assert hostfiles(slurm, job) == [["a", "c"], [], ["b"]]


def test_the_example_expects_the_gpus_that_it_asked_for(slurm):
    slurm.start("ab")
    options = "--nodes=2 --gpus-per-node=2"
    jobs = [slurm.submit(options, f"mlp {CPU} --replicas {count}") for count in (2, 1)]
    assert [slurm.finish(job)[1] for job in jobs] == [0, 1]
    assert "--expect-gpus says 4" in report_of(slurm, jobs[1])["findings"][0]["summary"]


def test_the_examples_tasks_see_all_the_jobs_gpus_and_may_lock_memory(slurm):
    slurm.start("a")
    slurm.write(
        "srv/test/shakedown",
        '#!/bin/bash\necho "$CUDA_VISIBLE_DEVICES" "$(ulimit -Sl)" "$(ulimit -Hl)"\n',
    )
    login = "ulimit -Sl 4; export PATH=/srv/test:$PATH"
    options = "--ntasks=2 --gpus-per-task=1"
    by_hand = slurm.run(f"{login}; srun {options} shakedown").stdout.splitlines()
    assert sorted(line.split()[:2] for line in by_hand) == [["0", "4"], ["1", "4"]]
    slurm.run(f"{login}; sbatch --wait --output=seen {options} {EXAMPLES}/acceptance.sbatch")
    first, second = (line.split() for line in (slurm.home / "seen").read_text().splitlines())
    assert first == second == ["0,1", first[2], first[2]]


def test_the_prolog_tests_the_jobs_gpus_and_drains_for_a_failure_only(slurm):
    def start_a_job(settings, gpus):
        variables = "SHAKEDOWN_BACKEND=cpu SHAKEDOWN_HOST_ROOT=/srv/test"
        settings = f"reports=/srv/test/prolog; export {variables}; {settings}"
        slurm.write("etc/default/shakedown-prolog", settings)
        return slurm.run(f"sbatch --parsable --gpus={gpus} --wrap='sleep 100'").stdout[:-1]

    def await_start(job):
        wait_until((slurm.home / f"slurm-{job}.out").exists, 90)

    slurm.start("a", f"Prolog={EXAMPLES}/prolog.sh")
    reports = slurm.home.parent / "prolog"
    await_start(start_a_job("export SHAKEDOWN_DURATION=3s", 1))
    assert list(reports.iterdir()) == []

    await_start(start_a_job("seconds=1", 1))
    (summary,) = reports.glob("*/summary.txt")
    assert summary.read_text().startswith("INCONCLUSIVE")
    assert slurm.run("sinfo -h -o %T").stdout == "mixed\n"

    job = start_a_job("export SHAKEDOWN_INJECT=crash:replica=1,step=1", 2)
    wait_until(lambda: slurm.run("sinfo -h -o '%T %E'").stdout == "draining Prolog error\n", 90)
    (tested,) = reports.glob(f"job-{job}-*/gpus.txt")
    assert tested.read_text().split() == [uuid(3), uuid(4)]
    wait_until(lambda: "held" in slurm.run(f"squeue -h -j {job} -o %r").stdout.lower(), 90)


@pytest.mark.parametrize("words", ["srun -N2 shakedown watch --", "shakedown watch -- srun -N2"])
def test_the_package_watches_a_job_under_srun(request, slurm, words):
    """Debian's Python gets a PyTorch that was installed for the same version."""
    slurm.root.install("python3")
    python = Path(request.config.getoption("--torch") or find_new_torch())
    (packages,) = python.parent.parent.glob("lib/python3*/site-packages")
    slurm.mounts = ["--ro-bind", packages, "/mnt", "--ro-bind", JOBS, "/media"]
    slurm.start("ab")
    variables = "PYTHONPATH=/mnt MASTER_ADDR=a MASTER_PORT=29500 WORLD_SIZE=2 SHAKEDOWN_OUT=watched"
    rank = "sh -c 'RANK=$SLURM_PROCID exec python3 /media/launcher.py rank nan_in_a_layer'"
    done = slurm.run(f"{variables} GLOO_SOCKET_IFNAME=eth0 {words} {rank}", check=False)
    report = json.loads((slurm.home / "watched/report.json").read_text())
    found = [(one["kind"], one["replicas"], one["step"]) for one in report["findings"]]
    assert found == [("NOT_FINITE", [1], 5)], done.stderr
    assert (done.returncode, [one["host"] for one in report["replicas"]]) == (1, ["a", "b"])

"""Runs on the CPU under a real mpirun."""

import os

import pytest
from harness import mpirun

CPU = ("--backend", "cpu")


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
    process, pids = shakedown.start_long_run(
        "mlp", *CPU, under=[*mpirun(2), "--bind-to", "core:overload-allowed"]
    )
    assert os.sched_getaffinity(pids[1]) >= os.sched_getaffinity(0)
    process.terminate()
    shakedown.finish(process)
    report = shakedown.saved_report()
    assert (report["findings"], report["inconclusive"]) == ([], ["cancelled by SIGTERM"])


def test_another_launcher_is_refused(shakedown):
    result = shakedown("run", "mlp", env={"PMI_SIZE": "2"})
    assert result.code == 3
    assert "use Open MPI's mpirun" in result.err

"""The ways to start without MPI, on a real GPU."""

import re
import time

from harness import needs_gpu
from test_prolog import prolog
from test_rendezvous import codes, finish, task

pytestmark = needs_gpu


def test_tasks_meet_and_sum_over_nccl(shakedown):
    def run(*words):
        words = ("run", "cnn", "--json", "--node-name", "here", *words)
        return finish(shakedown, [task(shakedown, rank, *words) for rank in (2, 1, 0)])

    results = run()
    assert codes(results) == [0, 0, 0], results[2].err
    assert [one["backend"] for one in results[2].report["replicas"]] == ["cuda"] * 3
    results = run("--inject", "flip:replica=1,step=4")
    assert results[2].only_finding("replicas", "step") == ([1], 4)


def test_the_version_has_the_driver(shakedown):
    assert re.search(r"driver +for CUDA \d+\.\d", shakedown("--version").out)


def test_the_prolog_passes_a_good_gpu_and_fails_a_bad_one(shakedown):
    path = f"PATH='{shakedown.tree}/bin':$PATH"
    began = time.monotonic()
    result = prolog(shakedown, path, SLURM_JOB_GPUS="0")
    print(f"the prolog took {time.monotonic() - began:.1f} s")
    assert (result.code, result.err) == (0, "")
    faulty = f"{path}; export SHAKEDOWN_INJECT=stuck:replica=0"
    assert prolog(shakedown, faulty, SLURM_JOB_GPUS="0").code == 1
    mistyped = prolog(shakedown, path, SLURM_JOB_GPUS="0,63")
    assert (mistyped.code, "not held against the hardware" in mistyped.err) == (0, True)

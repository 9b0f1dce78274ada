"""A healthy job gives no finding, and the same weights as without `watch`."""

import pytest
from watching import JOBS, LAUNCHER, hashes

pytestmark = pytest.mark.long

# With their steps.
HEALTHY = {
    "plain": 6,
    "accumulation_and_loss_scaling": 14,
    "uneven_inputs_with_join": 13,
    "evaluation_and_checkpoints_on_one_rank": 8,
    "masks_and_unused_parameters": 6,
    "sharded_optimizer": 6,
    "local_sgd": 6,
    "two_optimizers": 6,
    "loader_and_handled_errors": 6,
    "fsdp": 14,
    "pipeline": 6,
    "compiled": 6,
}
ONLY_IF_FULL = ("sharded_optimizer", "local_sgd", "fsdp", "pipeline", "two_optimizers")


def check_healthy_jobs(watcher, subtests, names, rechecked, timeout):
    runnable = [name for name in names if not watcher.cannot_run(name)]
    output = watcher.unwatched(watcher.python, LAUNCHER, "fork", *runnable, seconds=200)
    expected = dict(zip(runnable, map(hashes, output.split("job ")[1:]), strict=True))
    cases = [(name, ()) for name in names] + [(name, ("--recheck", "1")) for name in rechecked]
    for name, recheck in cases:
        with subtests.test(name, recheck=recheck):
            result = watcher.job(name, 120, flags=("--timeout", timeout, *recheck))
            result.check_healthy()
            assert hashes(result.out) == expected[name] != []
            assert result.report["workloads"][0]["steps"] == HEALTHY[name]


def check_under_torchrun(watcher, *job, ranks, steps):
    result = watcher(*watcher.torchrun(ranks), *job, seconds=200)
    result.check_healthy()
    expected = watcher.unwatched(*watcher.torchrun(ranks), *job, seconds=200)
    assert hashes(result.out) == hashes(expected)
    assert len(hashes(result.out)) == ranks
    assert result.report["workloads"][0]["steps"] == steps
    assert not any("Weights" in gap for gap in result.report["not_covered"])


def check_frameworks(watcher, framework):
    check_under_torchrun(watcher, JOBS / "frameworks.py", framework, ranks=3, steps=12)


def test_jobs_that_do_unusual_things(watcher, subtests, full):
    names = [name for name in HEALTHY if full or name not in ONLY_IF_FULL]
    check_healthy_jobs(watcher, subtests, names, names if full else ["plain"], "1s")


@pytest.mark.parametrize("framework", ["hugging_face", "lightning"])
@pytest.mark.usefixtures("only_if_full")
def test_frameworks(watcher, framework):
    check_frameworks(watcher, framework)


@pytest.mark.usefixtures("only_if_full")
def test_tensor_parallelism_on_8_ranks(watcher):
    name = "tensor_parallel_with_hsdp"
    if watcher.cannot_run(name):
        pytest.skip("this PyTorch has no FSDP2 for the CPU")
    check_under_torchrun(watcher, LAUNCHER, "rank", name, ranks=8, steps=6)

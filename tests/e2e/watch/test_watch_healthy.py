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
    "compiled": 6,
}
ONLY_IF_FULL = ("sharded_optimizer", "local_sgd", "fsdp")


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


def check_frameworks(watcher, framework):
    job = (JOBS / "frameworks.py", framework)
    result = watcher(*watcher.torchrun(), *job, seconds=200)
    result.check_healthy()
    assert hashes(result.out) == hashes(watcher.unwatched(*watcher.torchrun(), *job, seconds=200))
    assert len(hashes(result.out)) == 3
    assert result.report["workloads"][0]["steps"] == 12
    assert not any("Weights" in gap for gap in result.report["not_covered"])


def test_jobs_that_do_unusual_things(watcher, subtests, full):
    names = [name for name in HEALTHY if full or name not in ONLY_IF_FULL]
    check_healthy_jobs(watcher, subtests, names, names if full else ["plain"], "1s")


@pytest.mark.parametrize("framework", ["hugging_face", "lightning"])
@pytest.mark.usefixtures("only_if_full")
def test_frameworks(watcher, framework):
    check_frameworks(watcher, framework)

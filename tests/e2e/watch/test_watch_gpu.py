"""`watch` on a real GPU, which the ranks share through NCCL's sockets."""

import shlex

import pytest
from harness import needs_gpu
from test_watch_faults import END_A_HANG, FAILURES, HANGS, WRONG_NUMBERS
from test_watch_healthy import check_frameworks, check_healthy_jobs
from watching import JOBS, LAUNCHER, hashes

pytestmark = needs_gpu

ONE_PROCESS = JOBS / "one_process.py"
ON_THE_GPU = {"JOB_DEVICE": "cuda", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}


def run_next_command(watcher, finding):
    words = shlex.split(finding["next_command"])[1:]
    return watcher.shakedown(*words, "--json", "--out", "next", seconds=200)


def test_case_1_ends_in_its_replicas_its_layer_and_the_packing(watcher):
    result = watcher(watcher.python, ONE_PROCESS, "case_1", "link-first")
    print(result.err[-2500:])
    finding = result.check(
        "MISALIGNED_ACCESS", [1, 2, 3], 0, "link (72 bytes) leaves net.bn1.weight"
    )
    assert (finding["layer"], finding["cause"]) == ("net.bn1", "DATA_PARALLEL")
    again = run_next_command(watcher, finding).findings("kind", "layer", "cause")
    assert ("MISALIGNED_ACCESS", "net.bn1", "DATA_PARALLEL") in again


def test_case_1_passes_with_its_declarations_swapped(watcher):
    result = watcher(watcher.python, ONE_PROCESS, "case_1", "link-last")
    result.check_healthy()
    assert len(result.report["replicas"]) == 4
    assert result.report["devices"][0]["health"]["samples"] > 0


def test_an_exception_in_one_replica_of_dataparallel_names_it(watcher):
    result = watcher(watcher.python, ONE_PROCESS, "short_last_replica")
    assert result.check("CRASH", [3], 0, "one value a channel")["layer"] == "norm"


def test_errors_of_cuda(watcher):
    result = watcher(watcher.python, ONE_PROCESS, "index_out_of_range")
    assert run_next_command(watcher, result.check("DEVICE_ASSERT", [0], 5)).code == 0
    result = watcher(watcher.python, ONE_PROCESS, "out_of_memory")
    assert result.check("OUT_OF_MEMORY", [0], 0, "[64, 1, 1024, 1024]")["reproducer"]["layers"] == 1


def test_a_large_model_is_sampled_and_its_nan_is_found(watcher):
    result = watcher(watcher.python, ONE_PROCESS, "large_model_with_a_nan")
    result.check("NOT_FINITE", [0], 29, "input of Sequential")


def test_a_cuda_graph_is_left_alone(watcher):
    job = (watcher.python, ONE_PROCESS, "cuda_graph")
    result = watcher(*job)
    result.check_healthy()
    assert hashes(result.out) == hashes(watcher.unwatched(*job)) != []
    assert any("CUDA graph" in gap for gap in result.report["not_covered"])


@pytest.mark.parametrize("part", range(3))
def test_faults_under_nccl(watcher, subtests, part):
    watcher.shakedown.environment |= ON_THE_GPU
    answers = WRONG_NUMBERS | FAILURES | HANGS
    names = ["flipped_bit", "bypassed_wrapper", "nan_in_a_layer", "nan_under_fsdp"]
    names += ["nan_in_the_backward_pass", "wrong_shape", "killed", "metric_on_one_rank"]
    names += ["branch_without_a_parameter", "slow_data", "slow_compute", "stuck_in_the_data"]
    for name in names[part::3]:
        with subtests.test(name):
            watcher.job(name, 90, flags=("--timeout", "10s", "--end-hung-job")).check(
                *answers[name]
            )


def test_hangs_and_wrong_products_under_nccl(watcher, subtests):
    watcher.shakedown.environment |= ON_THE_GPU
    with subtests.test("NCCL's watchdog"):
        result = watcher.job(
            "stuck_in_the_data",
            150,
            env={"JOB_TIMEOUT": "8", "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "500"},
        )
        result.check(*HANGS["stuck_in_the_data"])
    with subtests.test("a kernel"):
        result = watcher.job("stuck_kernel", 90, flags=("--timeout", "8s", *END_A_HANG[2:]))
        result.check("HANG", [1], 5, "Its GPU has not finished the work in the forward pass")
    with subtests.test("a product"):
        result = watcher.job("wrong_product", 90, flags=("--recheck", "2"))
        result.check("SILENT_CORRUPTION", [1], 4)


@pytest.mark.parametrize(
    "name", ["accumulation_and_loss_scaling", "uneven_inputs_with_join", "fsdp", "compiled"]
)
def test_healthy_jobs_under_nccl(watcher, subtests, name):
    watcher.shakedown.environment |= ON_THE_GPU
    if name == "compiled":  # All later runs then take the same kernels from the cache.
        watcher.unwatched(watcher.python, LAUNCHER, "fork", name, seconds=200)
    check_healthy_jobs(watcher, subtests, [name], rechecked=[name], timeout="60s")


@pytest.mark.parametrize("framework", ["hugging_face", "lightning"])
def test_frameworks_under_nccl(watcher, framework):
    watcher.shakedown.environment |= ON_THE_GPU
    check_frameworks(watcher, framework)

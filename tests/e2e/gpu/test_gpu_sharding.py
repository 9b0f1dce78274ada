"""FSDP, HSDP, expert parallelism and floating-point sums over NCCL, with replicas on one GPU."""

import pytest
from harness import needs_gpu
from sharded import WAYS, expect_the_weights_of_ddp, faults_of, small_model, trace_fault, write_all

pytestmark = needs_gpu


def larger_model(way, **fields):
    """Large enough for the kernels that the library's models use."""
    return small_model(way, 256, input=[256], precision="bf16", engine="fastest", **fields)


@pytest.mark.parametrize("replicas", [2, 3, 4])
def test_the_weights_after_a_step_are_those_of_ddp(shakedown, replicas):
    workloads = [larger_model(way) for way in WAYS]
    result = expect_the_weights_of_ddp(shakedown, workloads, "--replicas", replicas, seconds=300)
    print(result.err)


def test_floating_point_sums_stay_within_their_bound(shakedown):
    ways = [("ddp", "bf16"), ("fsdp", "fp32"), ("hsdp-experts", "bf16")]
    specs = write_all(shakedown, [larger_model(way, reduce=reduce) for way, reduce in ways])
    result = shakedown("run", *specs, "--replicas", 4, "--steps", 9, "--json", seconds=300)
    assert (result.code, result.findings("summary")) == (0, []), result.err


@pytest.mark.parametrize(
    "seed", range(len(faults_of("hsdp-experts"))), ids=[one for one, _ in faults_of("hsdp-experts")]
)
def test_each_fault_names_its_replica(shakedown, seed):
    print(trace_fault(shakedown, "hsdp-experts", seed, 4, "--timeout", "5s"))


def test_the_kernels_of_shards_touch_only_their_own_memory(shakedown):
    cases = [("hsdp-experts", 16, "exact", "bf16"), ("fsdp-experts", 12, "bf16", "fp32")]
    models = [
        small_model(way, width, reduce=reduce, precision=precision, guard_pages=True)
        for way, width, reduce, precision in cases
    ]
    specs = write_all(shakedown, models)
    result = shakedown("run", *specs, "--replicas", 3, "--steps", 3, "--json", seconds=300)
    assert (result.code, result.findings("summary")) == (0, []), result.err


@pytest.mark.parametrize("workload", ["llama-fsdp", "moe-parallel"])
def test_the_library_workloads_fit_and_pass(shakedown, workload):
    result = shakedown("run", workload, "--replicas", 2, "--steps", 3, "--json", seconds=400)
    assert (result.code, result.findings("summary")) == (0, []), result.err
    (one,) = result.report["workloads"]
    assert 0 < one["peak_percent"] < 100
    assert 0 < one["exposed_ms"] < one["step_ms"]
    print(result.err, result.report["not_covered"])

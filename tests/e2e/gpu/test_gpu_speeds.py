"""Expected speeds, on a real GPU."""

from harness import needs_gpu

pytestmark = needs_gpu


def slow_cublas(shakedown):
    return {
        "LD_PRELOAD": str(shakedown.tree / "libexec/shakedown/libbad-cublas.so"),
        "BAD_CUBLAS": "slow",
    }


def test_acceptance_passes_with_a_ratio_for_every_speed(shakedown):
    result = shakedown("run", "acceptance", "--duration", "2m", "--json", seconds=300)
    print(result.err)
    assert (result.code, result.findings("summary")) == (0, [])
    for workload in result.report["workloads"]:
        for one in workload["measurements"]:
            if one["metric"] not in ("watts", "memory_covered_percent", "tokens_per_second"):
                assert f"{workload['name']}.{one['metric']} " in result.err
                assert ("floor" in one) == (workload["kind"] != "train")


def test_acceptance_fails_when_each_product_takes_twice_as_long(shakedown):
    words = ("run", "acceptance", "--duration", "2m", "--json")
    result = shakedown(*words, env=slow_cublas(shakedown), seconds=300)
    print(result.err)
    assert result.only_finding("kind") == ("BELOW_EXPECTED",)
    failed = {one["kind"] for one in result.report["workloads"] if one["verdict"] == "FAIL"}
    assert failed == {"gemm"}


def test_the_largest_default_message_is_summed_rightly_in_bf16(shakedown):
    sums = "collective={precision: bf16, operations: [all_reduce], smallest: 4GiB}"
    words = ("run", "collective", "--replicas", 2, "--steps", 3, "--set", sums, "--json")
    result = shakedown(*words)
    assert result.code == 0, result.err
    assert result.report["workloads"][0]["bandwidths"][0]["bytes"] == str(4 << 30)

"""`units`, and the search for the SM behind a library's kernel, on a real GPU."""

import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import needs_gpu

pytestmark = needs_gpu

TENSOR_UNITS = "tensor-bf16,tensor-fp16,tensor-fp8,tensor-int8,tensor-tf32,tensor-fp64"


@pytest.fixture(autouse=True)
def default_repeats(shakedown):
    del shakedown.environment["SHAKEDOWN_REPEATS"]


def preloaded(shakedown, **settings):
    library = shakedown.tree / "libexec/shakedown/libbad-sm.so"
    return {"LD_PRELOAD": str(library)} | {name: str(value) for name, value in settings.items()}


def test_units_find_nothing_on_a_healthy_gpu(shakedown, full):
    result = shakedown("run", "units", "--duration", "5m" if full else "5s", "--json", seconds=400)
    assert (result.code, result.findings("summary")) == (0, [])
    (workload,), (gpu,) = result.report["workloads"], result.report["devices"]
    assert workload["sms_tested"] == gpu["limits"]["multiprocessors"]
    assert not [gap for gap in result.report["not_covered"] if "no test of" in gap]
    print({key: workload[key] for key in ("steps", "step_ms", "watts", "sms_tested")})
    print(gpu["model"], gpu["health"]["max_celsius"], "C")


def test_the_tensor_cores_draw_nine_tenths_of_the_power_limit(shakedown):
    words = ("run", "units", "--duration", "5s", "--set", f"units.only=[{TENSOR_UNITS}]")
    report = shakedown(*words, "--json").report
    watts, limit = report["workloads"][0]["watts"], report["devices"][0]["health"]["limit_watts"]
    print(watts, "W of", limit)
    assert watts >= 0.9 * limit


def test_units_name_the_sm_and_the_unit(shakedown, full):
    def one(seed):
        words = ("run", "units", "--inject", "bad-sm", "--seed", seed, "--out", f"out{seed}")
        report = shakedown.finish(shakedown.start(*words, "--json")).report
        fault = dict(re.findall(r"(\w+)=([^,]+)", report["injected"][0]))
        found = [
            (one["cause"], one["sms"], one["unit"], one["evidence"]["differing_bits"])
            for one in report["findings"]
            if one["severity"] == "ERROR"  # Runs side by side warn of each other.
        ]
        assert found == [("DEVICE", [int(fault["sm"])], fault["unit"], [int(fault["bit"])])], seed
        return fault["sm"], fault["unit"]

    with ThreadPoolExecutor(4) as pool:
        faults = list(pool.map(one, range(100 if full else 4)))
    sms, units = zip(*faults, strict=True)
    print(f"{len(faults)} faults, in {len(set(sms))} SMs and {len(set(units))} units")


@pytest.mark.parametrize(
    ("workload", "every", "fixed"),
    [
        ("gemm", 1, 0),
        ("gemm", 1, 1),
        ("gemm", 1000, 0),
        ("transformer", 1, 0),
        ("transformer", 1, 1),
        ("transformer", 1000, 1),
    ],
)
def test_the_sm_behind_a_product_is_found(shakedown, workload, every, fixed):
    env = preloaded(shakedown, BAD_SM=77, BAD_SM_EVERY=every, BAD_SM_FIXED=fixed)
    length = ("--duration", "1m") if every > 1 else ("--steps", 3)
    began = time.monotonic()
    result = shakedown("run", workload, *length, "--json", env=env, seconds=240)
    cause, sms, rate = result.only_finding("cause", "sms", "rate")
    print(f"{time.monotonic() - began:.0f} s", rate, result.experiments())
    assert (cause, 77 in sms, len(sms) <= 2) == ("DEVICE", True, True)
    # A backward pass has two products.
    assert 1 / 3 < rate * every < 6
    (folder,) = shakedown.directory.glob("out/runs/*/evidence-replica-0")
    assert result.report["devices"][0]["device"] in (folder / "README.txt").read_text()
    assert len((folder / "telemetry.csv").read_text().splitlines()) > 1


def test_the_sm_behind_cudnn_is_found_and_units_name_it_exactly(shakedown):
    fault = "bad-sm:layer=conv2,sm=77,every=20"
    result = shakedown("run", "cnn", "--set", "train.precision=fp16", "--inject", fault, "--json")
    assert result.only_finding("cause", "sms", "unit") == ("DEVICE", [77], "tensor-fp16")


def test_a_wrong_result_of_a_healthy_gpu_is_caught_and_blamed_on_no_sm(shakedown):
    words = ("run", "gemm", "--set", "gemm.size=4096", "--steps", 3, "--repeats", 300, "--json")
    result = shakedown(*words, env=preloaded(shakedown, BAD_SPLIT="all"))
    print(result.only_finding("cause", "evidence"), result.experiments())
    assert result.only_finding("kind", "sms") == ("SILENT_CORRUPTION", [])

    # Here the search itself meets it.
    for fault, cause in (("flip", "TRANSIENT"), ("flaky:every=20", "DEVICE")):
        result = shakedown(*words, "--inject", fault, env=preloaded(shakedown, BAD_SPLIT="subsets"))
        print(result.experiments())
        assert result.only_finding("cause", "sms") == (cause, [])


def test_a_product_that_pairs_of_sms_refuse_is_traced_to_a_larger_group(shakedown):
    words = ("run", "gemm", "--set", "gemm.size=4096", "--steps", 3, "--repeats", 300, "--json")
    result = shakedown(*words, env=preloaded(shakedown, BAD_SM=77, BAD_CLUSTERS=1))
    (sms,) = result.only_finding("sms")
    assert (77 in sms, len(sms)) == (True, 8), result.experiments()
    result = shakedown(*words, "--inject", "flip", env=preloaded(shakedown, BAD_CLUSTERS=1))
    assert result.only_finding("cause", "sms") == ("TRANSIENT", [])
    assert result.experiments()["repeat it on subsets of the SMs"] == "all agreed"


def test_replicas_that_share_a_bad_sm_do_not_blame_the_library(shakedown):
    words = ("run", "gemm", "--set", "gemm.size=4096", "--steps", 3, "--replicas", 2, "--json")
    result = shakedown(*words, env=preloaded(shakedown, BAD_SM=77))
    assert result.only_finding("cause", "replicas", "sms") == ("DEVICE", [0, 1], [76, 77])


def test_a_short_operation_is_repeated_under_heat(shakedown):
    fault = "bad-sm:unit=fp32,every=5000"
    result = shakedown("run", "units", "--seed", 1, "--inject", fault, "--json")
    repeats, rate = result.only_finding("repeats", "rate")
    speed = int(repeats["calls"]) / repeats["seconds"]
    watts = max(reading["sample"]["watts"] for reading in repeats["readings"])
    print(f"{speed:.0f} calls a second at {watts} W; rate {rate}")
    assert watts > 0.5 * result.report["devices"][0]["health"]["limit_watts"]
    assert result.report["replicas"][0]["errors"] == []


def test_a_lone_healthy_gpu_compares_its_parts(shakedown):
    report = shakedown("run", "transformer", "mlp", "--steps", 3, "--json").report
    assert (report["verdict"], report["findings"]) == ("PASS", [])
    assert not [gap for gap in report["not_covered"] if "SMs against each other" in gap]


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_compute_sanitizer_is_clean_on_units_and_subsets(shakedown, tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    program = shakedown.tree / "libexec/shakedown/shakedown-gpu-tests"
    under = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "9"]
    only = "--gtest_filter=Gpu.EachUnitRunsOnce:Gpu.KeepsWorkToASubsetOfItsSms"
    result = shakedown(only, program=program, under=under, seconds=300)
    assert (result.code, "SUMMARY: 0 " in result.out) == (0, True), result.out
    assert "PASSED  ] 2 tests" in result.out

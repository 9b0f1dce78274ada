"""Many flips that must all be traced, and many healthy steps that must give no finding.

A sample runs by default. With --full, and -s for the figures, they run whole.
"""

import collections
import itertools
import json
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import needs_gpu
from models import any_model

BITS = {"fp32": 32, "bf16": 16, "fp64": 64, "fp16": 16}


def trace_flips(shakedown, seed, flips, *words):
    """Returns what was injected, if each has one finding that names all of it."""
    flags = ["--seed", seed, "--out", f"out{seed}", "--fail-fast", "--json"]
    flags += [word for keys in flips for word in ("--inject", f"flip:{keys}")]
    result = shakedown.finish(shakedown.start("run", *words, *flags), 300)
    faults = [dict(re.findall(r"(\w+)=([^,]+)", text)) for text in result.report["injected"]]
    expected = [
        (
            "SILENT_CORRUPTION",
            [int(f["replica"])],
            int(f["step"]),
            f["layer"],
            f["pass"].upper(),
            None if "--no-diagnose" in words else [int(f["bit"])],
        )
        for f in faults
    ]
    # Runs side by side warn of each other's use of the GPU.
    found = [
        (
            *map(one.get, ("kind", "replicas", "step", "layer", "pass")),
            one.get("evidence", {}).get("differing_bits"),
        )
        for one in result.report["findings"]
        if one["severity"] == "ERROR"
    ]
    assert (result.code, found) == (1, expected), (seed, words)
    return faults


def describe(runs):
    faults = [fault for run in runs for fault in run]
    places = {(fault["layer"], fault["pass"]) for fault in faults}
    bits = {fault["bit"] for fault in faults}
    replicas = collections.Counter(fault["replica"] for fault in faults)
    print(
        f"{len(faults)} flips traced: {len(places)} layers and passes, {len(bits)} bits, {replicas}"
    )
    return places, bits


@pytest.mark.long
def test_flips_on_the_cpu(shakedown, full):
    def one(seed):
        precision, width = list(BITS.items())[seed % 4]
        layout = ("nhwc", "nchw")[seed // 20 % 2]
        settings = (f"precision={precision}", f"layout={layout}", "batch=2")
        sets = [word for setting in settings for word in ("--set", f"train.{setting}")]
        words = ("cnn", "--backend", "cpu", "--steps", 9, "--replicas", 1 + seed % 5, *sets)
        return trace_flips(shakedown, seed, [f"bit={seed // 4 * 7 % width}"], *words)

    # Every 101st seed still meets each precision, layout and number of replicas.
    with ThreadPoolExecutor(2) as pool:
        places, bits = describe(pool.map(one, range(0, 1000, 1 if full else 201)))
    if full:
        # Every layer in both passes, but for the input's gradient.
        assert (len(places), len(bits)) == (31, 64)


@needs_gpu
def test_flips_on_a_gpu(shakedown, full):
    def one(seed):
        # A run takes seconds to start, so each has a flip on every replica, a round apart.
        draw = random.Random(seed)
        flips = [
            f"replica={replica},step={3 * turn + draw.randrange(3)},bit={(3 * seed + turn) % 16}"
            for turn, replica in enumerate(draw.sample(range(3), 3))
        ]
        replays = ("--no-diagnose",) if seed % 16 else ()
        return trace_flips(
            shakedown, seed, flips, "resnet34", "--replicas", 3, "--steps", 9, *replays
        )

    with ThreadPoolExecutor(2) as pool:
        describe(pool.map(one, range(67 if full else 2)))


LANGUAGE_MODELS = ("llama", "llama-fp8", "moe")


def test_flips_in_language_models_on_the_cpu(shakedown, full):
    def one(seed):
        workload = LANGUAGE_MODELS[seed % 3]
        experts = ", experts: 4" if workload == "moe" else ""
        block = f"train.layers.net.llama={{layers: 1, heads: 2, feedforward: 16{experts}}}"
        words = (workload, "--set", "train.input=[5,16]", "--set", block, "--backend", "cpu")
        return trace_flips(
            shakedown, seed, ["replica=0"], *words, "--steps", 6, "--replicas", 1 + seed // 3 % 3
        )

    with ThreadPoolExecutor(2) as pool:
        describe(pool.map(one, range(600) if full else (0, 1, 5)))


@needs_gpu
def test_flips_in_language_models_on_a_gpu(shakedown, full):
    def one(seed):
        # Most have two layers, one sequence and no replays, which saves time and memory.
        small = ("--set", "train.batch=1", "--set", "train.layers.net.llama.layers=2")
        quick = (*small, "--no-diagnose") if seed % 34 else ()
        words = (LANGUAGE_MODELS[seed % 3], "--replicas", 1, "--steps", 3, "--repeats", 0, *quick)
        return trace_flips(shakedown, seed, ["replica=0"], *words)

    with ThreadPoolExecutor(max(gpu_memory_gib() // 19, 1)) as pool:
        describe(pool.map(one, range(200 if full else 3)))


def gpu_memory_gib():
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits", "-i", "0"]
    return int(subprocess.check_output(query, timeout=60)) // 1024


@needs_gpu
def test_healthy_language_models_give_no_finding(shakedown, full):
    length = ("--duration", "100s") if full else ("--steps", 30)
    result = shakedown("run", *LANGUAGE_MODELS, "--replicas", 1, *length, "--json", seconds=400)
    assert (result.code, result.findings("summary")) == (0, [])
    print(result.err)
    for one in result.report["workloads"]:
        print(
            {
                key: one.get(key)
                for key in (
                    "name",
                    "steps",
                    "step_ms",
                    "watts",
                    "reference_error",
                    "clamped_gradients",
                )
            }
        )


@pytest.fixture
def busy_cores():
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    yield
    for spinner in spinners:
        spinner.kill()
        spinner.wait()


@pytest.mark.usefixtures("busy_cores")
def test_healthy_cpus_give_no_finding(shakedown, full):
    replica_steps = second_timings = 0
    for seed in itertools.count() if full else (0, 2, 7):
        replicas = 1 + seed % 8
        precision = list(BITS)[seed // 8 % 4]
        workload, steps = [("mlp", 300), ("cnn", 30), ("mlp", 12)][seed % 3]
        flags = ("--replicas", replicas, "--steps", steps if full else 12, "--seed", seed)
        words = ("run", workload, "--backend", "cpu", "--set", f"train.precision={precision}")
        result = shakedown(*words, *flags, "--timeout", "5s", "--json")
        assert (result.code, result.findings("summary")) == (0, []), (words, flags)
        replica_steps += sum(replica["steps"] for replica in result.report["replicas"])
        second_timings += len(result.report["workloads"][0]["trials"]) - 1
        if replicas == 8 and (replica_steps >= 100_000 or not full):
            break
    print(f"{replica_steps} replica-steps in {seed + 1} runs; {second_timings} were timed again")


@needs_gpu
def test_a_healthy_gpu_gives_no_finding(shakedown, full):
    entries = [
        {
            "workload": "resnet34",
            "name": f"{precision}-{layout}",
            "set": [f"train.precision={precision}", f"train.layout={layout}"],
        }
        for precision in ("tf32", *BITS)
        for layout in ("nhwc", "nchw")
    ]
    suite = shakedown.write("all.json", json.dumps({"workloads": entries}))
    length = ("--duration", "18.5s") if full else ("--steps", 3)
    result = shakedown("run", suite, "--replicas", 3, *length, "--json", seconds=400)
    assert (result.code, result.findings("summary")) == (0, [])
    for one in result.report["workloads"]:
        print({key: one.get(key) for key in ("name", "steps", "step_ms", "reference_error")})
    print(result.report["seconds"], result.report["devices"][0]["health"]["throttled"])


def test_healthy_models_of_every_kind_give_no_finding(shakedown, full):
    """On a GPU, if there is one."""
    seeds = range(1000 if full else 40)
    specs = [shakedown.write(f"{seed}.json", json.dumps(any_model(seed))) for seed in seeds]
    flags = ("--replicas", 1, "--seed", 1, "--no-diagnose", "--json")
    result = shakedown("run", *specs, *flags, seconds=900)
    errors = [(one.get("reference_error", 0), one["name"]) for one in result.report["workloads"]]
    print(f"{len(specs)} models; against the reference at worst {sorted(errors)[-5:]}")
    assert result.findings("workload", "summary") == []
    assert (result.code, result.report["inconclusive"]) == (0, [])

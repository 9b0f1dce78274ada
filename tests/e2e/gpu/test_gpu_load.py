"""The drills, the transformer and the suites on a real GPU. bench/ has their speeds."""

import itertools
import json
import subprocess

import pytest
from harness import mpirun, needs_gpu

pytestmark = needs_gpu


# Call 2 is in the warm-up, 4 in the round that tests the checks, and 30 in step 6.
@pytest.mark.parametrize(
    ("how", "call", "cause"),
    [
        ("once", 2, "TRANSIENT"),
        ("once", 4, "TRANSIENT"),
        ("once", 30, "TRANSIENT"),
        ("nan", 30, "TRANSIENT"),
        ("always", 0, "DEVICE"),
    ],
)
def test_a_fault_in_a_gemms_result_is_caught_on_one_gpu(shakedown, how, call, cause):
    library = shakedown.tree / "libexec/shakedown/libbad-cublas.so"
    env = {"LD_PRELOAD": str(library), "BAD_CUBLAS": how, "BAD_CUBLAS_CALL": str(call)}
    words = ("gemm", "--set", "gemm.products=3", "--steps", 9, "--replicas", 1)
    result = shakedown("run", *words, "--json", env=env)
    assert result.only_finding("kind", "cause", "replicas") == ("SILENT_CORRUPTION", cause, [0])
    if call != 4:  # There the one element that is kept can be the planted one.
        assert result.only_finding("evidence")[0]["element"] == "12345"


def test_replicas_that_share_a_gpu_pass_every_drill(shakedown):
    small = [{"workload": "gemm", "set": ["gemm.pulse=20ms", "gemm.products=3"]}]
    small.append({"workload": "memory"})
    for precision in ("fp32", "bf16"):
        sizes = f"collective={{precision: {precision}, largest: 1MiB, factor: 200}}"
        small.append({"workload": "collective", "set": [sizes]})
    small.append({"workload": "copy", "set": ["copy.size=16MiB"]})
    suite = shakedown.write("s.json", json.dumps({"workloads": small}))
    result = shakedown("run", suite, "--replicas", 3, "--steps", 3, "--json")
    assert result.code == 0, result.err
    _, memory, collective, _, copy = result.report["workloads"]
    assert memory["memory_covered_percent"] >= 90
    assert collective["transports"]
    assert copy["p2p_gbps"] > 0
    print(result.err)


def test_a_pulse_swings_the_power(shakedown):
    words = ("gemm", "--set", "gemm.pulse=400ms", "--replicas", 1, "--duration", "3s")
    query = ["--query-gpu=power.draw.instant", "--format=csv,noheader,nounits", "-i", "0"]
    with subprocess.Popen(["nvidia-smi", *query, "-lms", "50"], stdout=subprocess.PIPE) as watcher:
        try:
            assert shakedown("run", *words).code == 0
        finally:
            watcher.terminate()
        watts = [float(word) for word in watcher.stdout.read().split()]
    print(watts)
    high = [one > (min(watts) + max(watts)) / 2 for one in watts]
    assert sum(before != after for before, after in itertools.pairwise(high)) >= 6
    assert max(watts) > 2 * min(watts)


def test_a_flip_is_traced_through_fused_layers(shakedown):
    for layer, direction in (("net.layer2.0.conv3", "forward"), ("net.layer1.1.add", "backward")):
        fault = f"flip:replica=0,step=1,layer={layer},pass={direction},bit=0"
        words = ("resnet50", "--set", "train.batch=16", "--steps", 3, "--inject", fault)
        result = shakedown("run", *words, "--replicas", 1, "--no-diagnose", "--json")
        assert result.only_finding("layer", "pass", "step") == (layer, direction.upper(), 1)


def test_the_transformer_repeats_across_processes(shakedown):
    block = "train.layers.net.transformer={layers: 1, heads: 4, causal: true}"
    words = ("--set", "train.input=[1000,512]", "--set", block, "--steps", 6, "--json")
    result = shakedown("run", "transformer", *words, under=mpirun(2))
    assert result.code == 0, result.err
    assert "fused attention" not in str(result.report["not_covered"])

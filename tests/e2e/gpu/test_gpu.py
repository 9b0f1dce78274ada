"""What only a real GPU shows. These are skipped, with that reason, where there is none."""

import json
import shutil
import subprocess

import pytest
from harness import mpirun, needs_gpu
from models import MODELS

pytestmark = needs_gpu

PLACE = ("kind", "replicas", "step", "layer", "pass")


def test_layers_and_digests(shakedown):
    program = shakedown.tree / "libexec/shakedown/shakedown-gpu-tests"
    subprocess.run([program, "--gtest_brief=1"], check=True, timeout=500)


def test_quick_passes_on_the_gpu(shakedown):
    result = shakedown("run", "--json")
    assert result.code == 0, result.err
    assert {replica["backend"] for replica in result.report["replicas"]} == {"cuda"}
    assert "resnet34" in [workload["name"] for workload in result.report["workloads"]]
    print(result.err)


def test_resnet34_repeats_bit_for_bit_over_nccl(shakedown):
    result = shakedown("run", "resnet34", "--steps", 300, "--json", under=mpirun(3), seconds=300)
    assert result.code == 0, result.err
    assert all(replica["steps"] == 300 for replica in result.report["replicas"])
    assert result.report["workloads"][0]["self_test_passed"]
    print(result.err)


@pytest.mark.parametrize(
    ("layer", "direction"), [("net.layer2.0.conv1", "forward"), ("net.layer3.1.bn2", "backward")]
)
def test_a_flip_is_named(shakedown, layer, direction):
    fault = f"flip:replica=1,step=4,layer={layer},pass={direction},bit=0"
    result = shakedown("run", "resnet34", "--inject", fault, "--json", under=mpirun(3))
    assert result.only_finding(*PLACE) == ("SILENT_CORRUPTION", [1], 4, layer, direction.upper())


def test_packing_faults_in_cudnn_on_every_replica_but_the_first(shakedown):
    result = shakedown("run", "dataparallel-misaligned", "--json", "--no-diagnose", under=mpirun(4))
    assert result.only_finding(*PLACE, "bystanders") == (
        "MISALIGNED_ACCESS",
        [1, 2, 3],
        0,
        "net.bn1",
        "FORWARD",
        [0],
    )
    first, *others = result.report["replicas"]
    assert first["errors"] == []
    assert [other["errors"][0]["status"] for other in others] == ["cudaErrorMisalignedAddress"] * 3
    assert "FAIL" not in [host["verdict"] for host in result.report["hosts"]]
    print(result.err, others[0]["errors"])


def test_in_another_order_it_passes_with_role_0_in_either_place(shakedown):
    result = shakedown("run", "dataparallel-aligned", "--replicas", 4, "--json")
    assert result.code == 0, result.err
    trials = result.report["workloads"][0]["trials"]
    assert [trial["replicas"] for trial in trials] == [[0, 1, 2, 3], [1, 2, 3, 0]]


def conv(out, bias=True):
    return {"conv2d": {"out": out, "kernel": 1, "bias": bias}}


LAST = {"name": "last", "batch_norm": {}}


@pytest.mark.parametrize(
    ("precision", "layers", "faults"),
    [
        ("fp32", [conv(3), "batch_norm", conv(8), LAST], True),
        ("fp64", [conv(3), "batch_norm", conv(8), LAST], False),
        ("fp16", [conv(3), "batch_norm", conv(6), LAST], False),
        # Only the running statistics of the last layer are unaligned.
        ("fp16", [conv(1, bias=False), "batch_norm", conv(1), conv(8), LAST], True),
    ],
)
def test_check_predicts_the_layer_that_faults(shakedown, precision, layers, faults):
    train = {"input": [4, 8, 8], "layout": "nhwc", "replication": "data_parallel"}
    train |= {"precision": precision, "layers": layers}
    spec = shakedown.write("packed.json", json.dumps({"steps": 3, "train": train}))
    assert ("misaligned address in last" in shakedown("check", spec).out) == faults
    result = shakedown("run", spec, "--replicas", 2, "--no-diagnose", "--json")
    found = [(one["kind"], one["layer"], one["disposition"]) for one in result.report["findings"]]
    assert found == ([("MISALIGNED_ACCESS", "last", "FIX_MODEL")] if faults else [])
    assert result.code == int(faults)


def test_a_hidden_gpu_is_a_finding_and_not_a_run_on_the_cpu(shakedown):
    result = shakedown("run", "mlp", "--json", env={"CUDA_VISIBLE_DEVICES": ""})
    kind, error = result.only_finding("kind", "error")
    assert kind == "CONFIGURATION"
    assert "cudaErrorNoDevice" in error


def sanitize(shakedown, options, *words):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    tool = [
        "compute-sanitizer",
        "--target-processes",
        "all",
        "--error-exitcode",
        "9",
        *options.split(),
    ]
    flags = ("--steps", 3, "--timeout", "3m", "--no-diagnose")
    return shakedown("run", *words, *flags, under=tool, seconds=300)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--tool memcheck", ""),
        ("--tool memcheck", "--set train.engine=native"),
        ("--tool memcheck", "--set train.precision=bf16"),
        ("--tool racecheck", "--set train.engine=native"),
        ("--tool synccheck", "--set train.engine=native"),
        ("--tool initcheck", "--set train.engine=native"),
        # NCCL probes for kernels that the GPU may lack, and memcheck counts each refusal.
        ("--tool memcheck --report-api-errors no", "--replicas 2"),
    ],
)
def test_compute_sanitizer_is_clean(shakedown, options, words):
    others = [shakedown.write(f"{name}.yaml", f"train:{MODELS[name]}") for name in MODELS]
    drills = ["gemm: {m: 100, n: 75, k: 33}", "gemm: {size: 64, precision: fp8, products: 3}"]
    drills += ["memory: {size: 4112}", "collective: {largest: 1000}", "copy: {size: 4112}"]
    if "train" not in words:
        others += [shakedown.write(f"drill{i}.yaml", text) for i, text in enumerate(drills)]
    result = sanitize(shakedown, options, "cnn", *others, *words.split())
    # An opaque layer cannot pass, and is the only reason.
    assert (result.code, result.out.count("Inconclusive: ")) == (3, 1), result.out
    assert "SUMMARY: 0 " in result.out


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_compute_sanitizer_is_clean_on_language_models(shakedown, tool):
    """Hopper's kernels, rows for whole blocks, and both forms of the cast to fp8."""
    models = {
        "fp8": "input: [256, 256], batch: 1, precision: fp8, engine: fastest, "
        "layers: [{llama: {layers: 1, heads: 2, kv_heads: 1, feedforward: 48}}]",
        "experts": "input: [75, 72], batch: 2, precision: bf16, layers: [rms_norm, "
        "{experts: {count: 3, top: 2, hidden: 40}}, {experts: {count: 9, top: 2, hidden: 5}}]",
        "rows": "input: [2, 2048], batch: 2, precision: bf16, loss: cross_entropy, "
        "layers: [rms_norm, layer_norm, {group_norm: {groups: 2}}]",
    }
    specs = [shakedown.write(f"{name}.yaml", f"train: {{{text}}}") for name, text in models.items()]
    # racecheck reports a hazard in cuDNN's attention, and then crashes.
    options = f"--tool {tool}" + " --kernel-name-exclude kns=cudnn" * (tool == "racecheck")
    result = sanitize(shakedown, options, *specs, "--replicas", 1, "--repeats", 0)
    assert (result.code, "SUMMARY: 0 " in result.out) == (0, True), result.out[:5000]


def test_compute_sanitizer_does_see_into_the_replicas(shakedown):
    layers = "[{conv2d: {out: 3, kernel: 1}}, {conv2d: {out: 32, kernel: 1}}, batch_norm]"
    fields = f"input: [64, 8, 8], layout: nhwc, replication: data_parallel, layers: {layers}"
    spec = shakedown.write("packed.yaml", f"train: {{{fields}}}")
    result = sanitize(shakedown, "--print-limit 1", spec, "--replicas", 2)
    assert "is misaligned" in result.out

"""The origin failures on a real GPU: their causes, their fixes and their reproducers."""

import importlib.util
import subprocess
import sys
import time

import pytest
from harness import needs_gpu
from models import faulting_models

pytestmark = needs_gpu
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def check_the_reproducer(shakedown, finding):
    """Its workload fails alike. Its script fails in PyTorch, and passes with the fix."""
    reproducer = finding["reproducer"]
    assert reproducer["layers"] <= 3
    flags = ("--replicas", reproducer["replicas"], "--no-diagnose", "--json", "--out", "again")
    again = shakedown("run", "out/repro.yaml", *flags)
    assert again.only_finding("kind", "layer") == (finding["kind"], finding["layer"])

    script = [sys.executable, shakedown.directory / "out/repro.py"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    runs = [subprocess.Popen([*script, *words], **options) for words in ([], ["--fix"])]
    broken, fixed = (run.communicate(timeout=120)[0] for run in runs)
    assert [run.returncode != 0 for run in runs] == [True, False], broken + fixed
    assert fixed.endswith("passed\n")
    assert "device_ids=[0, 0]" in reproducer["script"] or len(again.report["devices"]) > 1
    return broken


@needs_torch
def test_the_order_of_two_lines(shakedown):
    began = time.monotonic()
    result = shakedown("run", "dataparallel-misaligned", "--replicas", 4, "--json", seconds=200)
    print(result.err, f"{time.monotonic() - began:.0f} s")
    fields = ("kind", "layer", "replicas", "cause", "disposition", "hosts")
    expected = ("MISALIGNED_ACCESS", "net.bn1", [1, 2, 3], "DATA_PARALLEL", "FIX_MODEL", [])
    assert result.only_finding(*fields) == expected
    (finding,) = result.report["findings"]
    assert "link (72 bytes) leaves net.bn1.weight 8 bytes off" in finding["explanation"]
    assert finding["action"] == "declare link after net (tried: passes)."
    assert result.experiments() == {
        "replay, waiting after each layer": "fails",
        "one replica": "passes",
        "devices swapped": "fails on the same replicas",
        "cuDNN off": "passes",
        "NCHW": "passes",
        "declare link after net": "passes",
    }
    assert shakedown.hostfiles()[1] == []
    print(finding["reproducer"]["workload"], finding["reproducer"]["script"])
    assert "misaligned address" in check_the_reproducer(shakedown, finding)


@needs_torch
def test_only_the_second_gpu(shakedown):
    result = shakedown("run", "dataparallel-batchnorm", "--replicas", 2, "--json")
    print(result.err)
    fields = ("layer", "replicas", "cause", "action")
    fix = "declare mix after bn (tried: passes)."
    assert result.only_finding(*fields) == ("bn", [1], "DATA_PARALLEL", fix)
    assert "misaligned address" in check_the_reproducer(shakedown, result.report["findings"][0])


@needs_torch
@pytest.mark.parametrize("index", range(2))
def test_a_random_model_is_diagnosed_likewise(shakedown, index):
    spec, layer, shifter = faulting_models(shakedown, index + 1)[index]
    result = shakedown("run", spec, "--replicas", 2, "--json")
    assert result.only_finding("layer", "cause") == (layer, "DATA_PARALLEL")
    (finding,) = result.report["findings"]
    print(finding["action"], finding["reproducer"]["workload"])
    assert shifter in finding["explanation"]
    assert finding["action"].startswith("declare")
    assert "misaligned address" in check_the_reproducer(shakedown, finding)


@needs_torch
def test_the_last_replica_of_an_uneven_batch(shakedown):
    result = shakedown("run", "dataparallel-uneven", "--replicas", 4, "--json")
    expected = ("UNSUPPORTED_SHAPE", [3], "DATA_PARALLEL")
    assert result.only_finding("kind", "replicas", "cause") == expected
    assert "1 value per channel" in check_the_reproducer(shakedown, result.report["findings"][0])


def test_the_other_cases_pass_at_their_full_shapes(shakedown):
    cases = ("lstm-long", "lstm-first-use", "batchnorm1d-widths")
    result = shakedown("run", *cases, "--replicas", 3, "--json")
    print(result.err, [one["reference_error"] for one in result.report["workloads"]])
    assert result.code == 0


@pytest.mark.parametrize("engine", ["cudnn", "native"])
def test_healthy_work_passes_against_guard_pages(shakedown, engine):
    flags = ("--set", "train.guard_pages=true", "--set", f"train.engine={engine}", "--steps", 3)
    workloads = ("quick", "lstm-long", "batchnorm1d-widths")
    result = shakedown("run", *workloads, *flags, "--no-diagnose", "--replicas", 2)
    assert result.code == 0, result.out


@pytest.mark.parametrize(
    ("workload", "fault", "replicas", "cause"),
    [
        ("lstm-long", "broken:replica=1", 2, "DEVICE"),
        ("lstm-long", "broken:replica=0", 1, "DEVICE"),
        ("lstm-first-use", "init-once:replica=0", 1, "TRANSIENT"),
    ],
)
def test_a_sick_card_and_a_first_use(shakedown, workload, fault, replicas, cause):
    flags = ("--replicas", replicas, "--inject", fault, "--fail-fast", "--json")
    result = shakedown("run", workload, *flags)
    kind, found, culprits, (conditions,) = result.only_finding(
        "kind", "cause", "replicas", "conditions"
    )
    print(conditions)
    assert (kind, found, culprits) == ("LIBRARY_EXECUTION", cause, [replicas - 1])
    assert " C at most" in conditions


def test_guard_pages_catch_a_stray_read_at_the_right_widths(shakedown):
    flags = ("--steps", 3, "--inject", "overread:layer=bn10,pass=forward,tile=4", "--json")
    flags += ("--sweep", "train.layers.fc10.linear.out=932..937")
    assert shakedown("run", "batchnorm1d-widths", *flags).code == 0
    result = shakedown("run", "batchnorm1d-widths", *flags, "--set", "train.guard_pages=true")
    print(result.err)
    assert result.only_finding("kind", "layer", "cause") == ("ILLEGAL_ACCESS", "bn10", "WORKLOAD")
    (sweep,) = result.report["sweeps"]
    assert (sweep["failed"], sweep["passed"]) == (["933..935", "937"], ["932", "936"])


def test_a_tensor_too_long_for_cudnn(shakedown):
    fields = "input: [64, 1024, 1024], batch: 40, precision: fp16, layers: [batch_norm]"
    spec = shakedown.write("long.yaml", f"train: {{{fields}}}")
    result = shakedown("run", spec, "--json", "--diagnose-for", "30s")
    print(result.err)
    assert result.only_finding("kind", "largest_batch") == ("UNSUPPORTED_SHAPE", 31)
    assert result.report["replicas"][0]["errors"][0]["library"] == "cudnn"


def test_out_of_memory_names_the_largest_batch_that_fits(shakedown):
    fields = "input: [64, 512, 512], batch: 8000, layers: [global_avg_pool, batch_norm]"
    spec = shakedown.write("wide.yaml", f"train: {{{fields}}}")
    result = shakedown("run", spec, "--json", seconds=200)
    print(result.err)
    kind, cause, batch = result.only_finding("kind", "cause", "largest_batch")
    assert (kind, cause) == ("OUT_OF_MEMORY", "WORKLOAD")
    flags = ("run", spec, "--steps", 3, "--no-diagnose", "--set")
    assert [shakedown(*flags, f"train.batch={batch + more}").code for more in (0, 1)] == [0, 1]


def test_nearly_full_memory_is_out_of_memory_whatever_the_status_says(shakedown):
    statuses = set()
    for mib in (4, 8, 12, 16, 24, 32, 48, 64):
        fault = f"oom:leave_mib={mib}"
        result = shakedown("run", "cnn", "--steps", 3, "--inject", fault, "--no-diagnose", "--json")
        if result.code == 0:
            break
        print(mib, result.only_finding("kind", "error"))
        assert result.only_finding("kind") == ("OUT_OF_MEMORY",)
        statuses.add(result.report["replicas"][0]["errors"][0]["status"])
    assert any("ALLOC" not in status.upper() for status in statuses)


@needs_torch
def test_the_libraries_of_a_python_environment(shakedown):
    question = [sys.executable, "-c", "import torch; print(torch.backends.cudnn.version())"]
    theirs = int(subprocess.run(question, capture_output=True, check=True, timeout=120).stdout)
    flags = ("--libs-from", sys.executable, "--replicas", 2, "--no-diagnose", "--json")
    result = shakedown("run", "cnn", "lstm", "dataparallel-batchnorm", "--steps", 3, *flags)
    device = result.report["devices"][0]
    print(device["libraries"], device["library_files"], result.report["not_covered"])
    assert device["libraries"]["cudnn"] == f"{theirs // 10000}.{theirs // 100 % 100}.{theirs % 100}"
    assert result.verdicts("workloads")[:2] == ["PASS", "PASS"]

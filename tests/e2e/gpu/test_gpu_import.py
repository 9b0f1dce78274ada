"""Imported models on a real GPU."""

import pytest
from harness import needs_gpu
from importing import CASE_1, MODELS, import_model, python_with_torch
from test_gpu_diagnosis import check_the_reproducer

pytestmark = needs_gpu


def run_case_1(shakedown, arguments, batch):
    model = f"{MODELS}/case1.py:Model({arguments})"
    imported = import_model(shakedown, model, "--input", f"{batch}x256x256x10", *CASE_1)
    assert imported.code == 0, imported.err
    result = shakedown("run", "model.yaml", "--json", seconds=300)
    print(imported.err, result.err)
    return result


@pytest.mark.parametrize("batch", [16, 4])
def test_case_1_goes_from_its_module_to_its_cause(shakedown, batch):
    result = run_case_1(shakedown, "", batch)
    fields = result.only_finding("kind", "layer", "replicas", "cause")
    assert fields == ("MISALIGNED_ACCESS", "net.bn1", [1, 2, 3], "DATA_PARALLEL")
    (finding,) = result.report["findings"]
    assert "declare link after net" in finding["action"].lower()
    assert "misaligned address" in check_the_reproducer(shakedown, finding)


def test_case_1_passes_with_its_declarations_swapped(shakedown):
    result = run_case_1(shakedown, "link_first=False", 16)
    assert result.code == 0
    assert (len(result.report["replicas"]), result.report["workloads"][0]["not_reproduced"]) == (
        4,
        [],
    )


def test_a_trace_on_the_cpu_has_the_layouts_of_one_on_the_gpu(shakedown):
    words = ("-B", MODELS / "layouts.py", shakedown.tree / "share/shakedown/python")
    result = shakedown(*words, program=python_with_torch())
    print(result.out)
    assert result.code == 0, result.err

"""From a PyTorch module to a workload."""

import importlib.util
import sys

import pytest
import yaml
from harness import NOT_FULL, has_gpu
from importing import CASE_1, MODELS, compare, import_model


@pytest.mark.long
def test_a_workload_computes_what_its_model_does_and_runs(shakedown):
    workloads = compare(shakedown, "EXACT", "language.EXACT", "APPROXIMATE")
    assert len(workloads) >= 26
    mixed = shakedown("check", "two layouts.json", "--set", "train.parameter_order=[mix]").out
    assert "misaligned address in first.1" in mixed and "(2 unaligned" in mixed
    flags = ("--steps", 3, "--replicas", 2, "--set", "train.global_batch=4", "--json")
    result = shakedown("run", *workloads, *flags, seconds=300)
    assert (result.code, result.report["findings"]) == (3, []), result.err
    specs = [yaml.safe_load(one.read_text()) for one in workloads]
    unsure = [bool(one["not_reproduced"]) for one in result.report["workloads"]]
    assert unsure == [bool(spec["approximated"]) for spec in specs]
    verdicts = ["INCONCLUSIVE" if spec["left_out"] else "PASS" for spec in specs]
    assert result.verdicts("workloads") == verdicts


def test_torchvisions_models_need_no_approximation(shakedown, full):
    if not (has_gpu or full):
        pytest.skip(NOT_FULL)
    flags = ("--steps", 3, "--replicas", 1, "--json")
    result = shakedown("run", *compare(shakedown, "TORCHVISION"), *flags, seconds=600)
    assert result.verdicts("workloads") == ["PASS"] * 5, result.err


@pytest.fixture
def needs_transformers(full):
    if not (has_gpu or full):
        pytest.skip(NOT_FULL)
    if not importlib.util.find_spec("transformers"):
        pytest.skip("needs transformers")


def test_language_models_vit_and_convnext_need_no_approximation(shakedown, needs_transformers):
    workloads = compare(shakedown, "libraries.EXACT")
    result = shakedown("run", *workloads, "--steps", 3, "--replicas", 2, "--json", seconds=600)
    assert result.verdicts("workloads") == ["PASS"] * len(workloads), result.err


def test_loading_mixed_precision_and_meta_change_no_layer(shakedown, needs_transformers):
    inputs = [f"--input={name}=3x9:int64" for name in ("input_ids", "attention_mask", "labels")]
    trains = []
    for expression, *flags in (["pretrained({!r})"], ["on_meta({!r})", "--autocast", "bf16"]):
        model = f"{MODELS}/libraries.py:{expression.format('Mistral, window')}"
        result = import_model(shakedown, model, *inputs, *flags)
        assert "Nothing was approximated" in result.err and "without padding" in result.err
        assert ("after model.train()" in result.err) == (not flags)
        trains.append(yaml.safe_load(result.out)["train"])
    assert trains[0] | {"precision": "bf16"} == trains[1]


@pytest.mark.parametrize(("arguments", "warns"), [("", True), ("link_first=False", False)])
def test_check_warns_of_case_1_and_not_of_its_fix(shakedown, arguments, warns):
    model = f"{MODELS}/case1.py:Model({arguments})"
    result = import_model(shakedown, model, "--input", "4x40x40x10", *CASE_1)
    assert result.code == 0, result.err
    assert "21,797,807 parameters" in result.err and "Nothing was approximated" in result.err
    checked = shakedown("check", "model.yaml").out
    assert ("warning" in checked) == warns
    assert ("link (72 bytes) leaves net.bn1.weight 8 bytes off" in checked) == warns
    assert ("38 unaligned" in checked) == warns


def test_code_for_a_gpu_goes_to_its_cause_without_one(shakedown):
    model = f"{MODELS}/habits.py:nn.DataParallel(ForTheGpu(), [0, 0]).cuda()"
    result = import_model(shakedown, model, "--input", "8x3x6x6")
    assert result.code == 0 and "building" in result.err, result.err
    train = yaml.safe_load(result.out)["train"]
    assert (train["precision"], train["layout"]) == ("bf16", "nhwc")
    flags = ("--set", "train.precision=fp16", "--inject", "strict-alignment", "--backend", "cpu")
    failed = shakedown("run", "model.yaml", *flags, "--json")
    assert failed.only_finding("layer", "cause") == ("body.1", "DATA_PARALLEL")
    assert "(12 bytes) leaves body.1.running_mean" in failed.out


def test_a_pass_says_where_it_does_not_clear_the_model(shakedown):
    def run(fields, layer, *flags):
        spec = f"{fields}\ntrain: {{input: [4], layers: [{{linear: {{out: 3}}}}, {layer}]}}"
        name = shakedown.write("w.yaml", spec)
        result = shakedown("run", name, "--steps", 3, "--backend", "cpu", *flags)
        assert result.code == 0, result.err
        report = shakedown.saved_report()
        reasons = report["workloads"][0]["not_reproduced"]
        assert ("not reproduced" in result.out) == bool(reasons)
        return len(report["replicas"]), reasons

    assert run("replicas: 4", "relu") == (4, [])
    assert run("replicas: 4", "relu", "--replicas", 2) == (2, ["it ran on 2 replicas, not 4"])
    split = ("--replicas", 4, "--set", "train.global_batch=8")
    assert run("replicas: 2", "relu", *split) == (4, ["it ran on 4 replicas, not 2"])
    assert run("replicas: 2", "relu") == (2, [])
    assert run("approximated: [a mask]", "relu") == (3, ["a mask"])


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        (
            "Raises(4, 2)",
            "habits.py:26: the forward pass raised ValueError: no such \\x1b[31mthing",
        ),
        ("Nett()", "Nett() raised NameError: name 'Nett' is not defined"),
        ("nn.ReLU()", "the model has no parameters"),
    ],
)
def test_a_model_that_cannot_be_imported_exits_2_with_the_reason(shakedown, expression, reason):
    result = import_model(shakedown, f"{MODELS}/habits.py:{expression}", "--input", "3x4")
    assert (result.code, result.out) == (2, "")
    assert reason in result.err


@pytest.mark.parametrize(
    ("torch", "reason"),
    [
        ("raise ModuleNotFoundError('no torch')", "cannot import PyTorch (ModuleNotFoundError: no"),
        ("__version__ = '1.9.0+cu102'", "it takes PyTorch 1.13 or later"),
        ("import os; os.abort()", "died of SIGABRT"),
        ("import os; os._exit(0)", "gave no workload"),
        ("import time; time.sleep(100)", "had not finished after 2s"),
    ],
)
def test_a_python_that_gives_no_answer_exits_2(shakedown, torch, reason):
    shakedown.write("torch.py", torch)
    flags = (
        "--input",
        "2x3",
        "--python",
        sys.executable,
        "--timeout",
        "2s" if "sleep" in torch else "1m",
    )
    result = shakedown("import", shakedown.write("m.py", "") + ":Net()", *flags)
    assert (result.code, result.out) == (2, "")
    assert reason in result.err


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("m.py --input 2x3", "needs an expression"),
        ("gone.py:Net() --input 2x3", "gone.py: no such file"),
        ("m.py:Net()", "needs --input"),
        ("m.py:Net() --input 2x0", '--input: "2x0" is not a shape'),
        ("m.py:Net() --input 2x", "is not a shape"),
        ("m.py:Net() --input 2x3:int46", 'did you mean "int64"'),
        ("m.py:Net() --input 2x3 --autocast fp32", "--autocast: needs fp16 or bf16"),
        ("m.py:Net() --input 2x3 --python ./none", "cannot start ./none"),
    ],
)
def test_bad_flags_exit_2(shakedown, words, reason):
    shakedown.write("m.py", "")
    result = shakedown("import", *words.split())
    assert result.code == 2 and reason in result.err, result.err

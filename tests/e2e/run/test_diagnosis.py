"""From a failure to its cause, its workaround and its reproducer, on the CPU.

test_injected.py has more of DEVICE, TRANSIENT and ENVIRONMENT, and test_hosts.py has LINK.
"""

import ast
import json

import pytest
from harness import mpirun, with_library
from models import faulting_models

STRICT = ("--inject", "strict-alignment")
GUARDED = ("--set", "train.guard_pages=true")


def run(shakedown, *words, **options):
    usual = ("--backend", "cpu", "--steps", 3, "--seed", 1, "--json")
    return shakedown("run", *words, *usual, **options)


def check_the_reproducer(shakedown, result, *flags):
    kind, layer, reproducer = result.only_finding("kind", "layer", "reproducer")
    out = shakedown.directory / "out"
    assert (out / "repro.yaml").read_text() == reproducer["workload"]
    assert (out / "repro.py").read_text() == reproducer["script"]
    ast.parse(reproducer["script"])
    flags += ("--replicas", reproducer["replicas"], "--no-diagnose")
    again = run(shakedown, "out/repro.yaml", *flags)
    assert again.only_finding("kind", "layer") == (kind, layer)
    return reproducer


@pytest.mark.parametrize("launch", [{"words": ("--replicas", 4)}, {"under": mpirun(4)}])
def test_packing_is_data_parallelism_and_not_the_hardware(shakedown, launch):
    words = ("dataparallel-batchnorm", *STRICT, *launch.get("words", ()))
    result = run(shakedown, *words, under=launch.get("under", ()))
    fields = ("kind", "layer", "replicas", "cause", "disposition", "hosts")
    expected = ("MISALIGNED_ACCESS", "bn", [1, 2, 3], "DATA_PARALLEL", "FIX_MODEL", [])
    assert result.only_finding(*fields) == expected
    fixes = ["declare mix after bn", "use the NCHW layout", "turn cuDNN off"]
    assert result.only_finding("workarounds") == (fixes,)
    for line in [
        "  Cause: data parallelism, not the hardware. DataParallel packs parameters",
        "  one replica       passes        devices swapped   fails on the same replicas\n"
        "  cuDNN off         passes        NCHW              passes\n",
        "  Do this: declare mix after bn (tried: passes).\n"
        "  Smallest case: out/repro.yaml (2 layers), out/repro.py\n",
    ]:
        assert line in result.err
    assert result.err.index("  one replica: passes") < result.err.index("FAIL  ")
    assert shakedown.hostfiles()[1] == []
    assert check_the_reproducer(shakedown, result, *STRICT)["fix"] == fixes[0]


def test_models_drawn_at_random_are_diagnosed_likewise(shakedown):
    for spec, layer, shifter in faulting_models(shakedown, 5):
        result = run(shakedown, spec, *STRICT, "--replicas", 2)
        found, cause, why, action = result.only_finding("layer", "cause", "explanation", "action")
        assert (found, cause) == (layer, "DATA_PARALLEL")
        assert f"and {shifter} (" in why
        assert action.startswith("declare")
        reproducer = check_the_reproducer(shakedown, result, *STRICT)
        assert reproducer["layers"] <= 3
        assert reproducer["fix"].startswith("declare")


def test_an_aligned_model_passes_with_role_0_on_either_of_two_devices(shakedown):
    aligned = ("--set", "train.layers.mix.conv2d.out=4")
    result = run(shakedown, "dataparallel-batchnorm", *STRICT, *aligned)
    assert result.code == 0
    trials = result.report["workloads"][0]["trials"]
    assert [trial["replicas"] for trial in trials] == [[0, 1, 2], [1, 2, 0]]


def test_the_second_trial_finds_a_fault_that_role_0_hides(shakedown):
    fault = ("--inject", "stuck:replica=0,layer=mix,pass=forward,bit=0", "--replicas", 4)
    result = run(shakedown, "dataparallel-batchnorm", *fault)
    assert result.only_finding("replicas", "cause") == ([0], "DEVICE")
    assert result.verdicts("replicas") == ["FAIL", "PASS", "PASS", "PASS"]


def test_the_last_replica_of_an_uneven_batch(shakedown):
    result = run(shakedown, "dataparallel-uneven", "--replicas", 4)
    fields = ("kind", "replicas", "cause", "hosts", "workarounds")
    expected = ("UNSUPPORTED_SHAPE", [3], "DATA_PARALLEL", [], ["use a global batch of 8"])
    assert result.only_finding(*fields) == expected
    assert check_the_reproducer(shakedown, result)["layers"] == 1


def test_a_better_global_batch_is_tried_on_the_replicas_that_had_no_share_too(shakedown):
    flags = ("dataparallel-uneven", "--replicas", 4, "--set")
    (fixes,) = run(shakedown, *flags, "train.global_batch=5").only_finding("workarounds")
    assert fixes == ["use a global batch of 8"]
    assert run(shakedown, *flags, "train.global_batch=8").code == 0


def test_replicas_that_a_global_batch_leaves_out_get_a_trial_too(shakedown):
    result = run(shakedown, "mlp", "--set", "train.global_batch=9", "--replicas", 4)
    assert result.verdicts("replicas") == ["PASS"] * 4
    trials = result.report["workloads"][0]["trials"]
    assert [trial["replicas"] for trial in trials] == [[0, 1, 2], [3, 0, 1]]


@pytest.mark.parametrize(
    ("fault", "kind"), [("corrupt-send", "COLLECTIVE_CORRUPTION"), ("flip", "SILENT_CORRUPTION")]
)
def test_unequal_shares_are_checked_like_any(shakedown, fault, kind):
    flags = ("--set", "train.global_batch=13", "--replicas", 5, "--inject", f"{fault}:replica=4")
    assert run(shakedown, "mlp", *flags).only_finding("kind", "replicas") == (kind, [4])


@pytest.mark.parametrize(
    ("workload", "replicas", "sick", "evidence"),
    [
        ("mlp", 3, 2, {"devices swapped": "fails on the same device"}),
        ("dataparallel-batchnorm", 2, 1, {"devices swapped": "fails on the same device"}),
        ("dataparallel-batchnorm", 3, 0, {"devices swapped": "fails on the same device"}),
        ("mlp", 1, 0, {"trivial workload": "fails"}),
    ],
)
def test_a_device_that_fails_everything(shakedown, workload, replicas, sick, evidence):
    result = run(shakedown, workload, "--replicas", replicas, "--inject", f"broken:replica={sick}")
    assert result.only_finding("replicas", "cause", "disposition") == ([sick], "DEVICE", "REPLACE")
    assert evidence.items() <= result.experiments().items()
    assert result.verdicts("replicas").count("PASS") == replicas - 1
    assert len(shakedown.hostfiles()[1]) == 1
    assert not (shakedown.directory / "out/repro.yaml").exists()


@pytest.mark.parametrize("sick", [0, 2])
def test_a_sick_device_beside_the_packing_is_two_findings(shakedown, sick):
    flags = ("--replicas", 5, "--inject", f"broken:replica={sick}")
    result = run(shakedown, "dataparallel-batchnorm", *STRICT, *flags)
    expected = [("LIBRARY_EXECUTION", "DEVICE"), ("MISALIGNED_ACCESS", "DATA_PARALLEL")]
    assert result.findings("kind", "cause") == expected
    assert [i for i, one in enumerate(result.verdicts("replicas")) if one == "FAIL"] == [sick]


def test_a_whole_group_that_fails_is_tried_on_other_devices(shakedown):
    faults = ("--inject", "broken:replica=2", "--inject", "broken:replica=3")
    result = run(shakedown, "mlp", "--replicas", 4, "--set", "groups=pairs", *faults)
    assert result.only_finding("replicas", "cause") == ([2, 3], "DEVICE")
    assert result.experiments()["other devices"] == "passes"


def test_when_all_devices_fail_everything_no_host_is_bad(shakedown):
    faults = [word for i in range(3) for word in ("--inject", f"broken:replica={i}")]
    assert run(shakedown, "mlp", "cnn", *faults).only_finding("cause") == ("ENVIRONMENT",)
    assert shakedown.hostfiles()[:2] == [[], []]


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_first_use_that_fails_is_reported_with_its_own_status(shakedown, replicas):
    result = run(shakedown, "lstm", "--replicas", replicas, "--inject", "init-once:replica=0")
    expected = ("LIBRARY_EXECUTION", "TRANSIENT", "NOT_INITIALIZED")
    assert result.only_finding("kind", "cause", "error") == expected


@pytest.mark.parametrize(
    ("engine", "cause", "fixes"),
    [("cudnn", "LIBRARY", ["turn cuDNN off"]), ("any", "WORKLOAD", [])],
)
def test_a_stray_read_in_one_engine_or_in_both(shakedown, engine, cause, fixes):
    fault = ("--inject", f"overread:layer=conv3,pass=backward,tile=64,engine={engine}")
    assert run(shakedown, "cnn", *fault).code == 0
    result = run(shakedown, "cnn", *fault, *GUARDED)
    fields = ("kind", "layer", "cause", "hosts", "workarounds")
    assert result.only_finding(*fields) == ("ILLEGAL_ACCESS", "conv3", cause, [], fixes)
    reproducer = check_the_reproducer(shakedown, result, *fault)
    assert (reproducer["layers"], reproducer["replicas"]) == (1, 1)


def test_a_wrong_number_that_both_engines_share_has_no_cause(shakedown):
    result = run(shakedown, "mlp", "--replicas", 1, env=with_library(shakedown, "wrong-tanh"))
    assert result.only_finding("kind", "cause", "hosts") == ("WRONG_RESULT", "UNKNOWN", [])
    assert result.experiments()["cuDNN off"] == "fails"


def test_without_time_the_cause_is_unknown_and_the_report_says_why(shakedown):
    result = run(shakedown, "dataparallel-batchnorm", *STRICT, "--diagnose-for", "1ms")
    assert result.only_finding("cause", "reproducer") == ("UNKNOWN", None)
    assert "not run: no time was left" in result.experiments().values()
    result = run(shakedown, "dataparallel-batchnorm", *STRICT, "--no-diagnose")
    assert result.only_finding("cause", "experiments") == ("UNKNOWN", [])


def test_out_of_memory_names_the_largest_batch_that_fits(shakedown):
    flags = ("mlp", "--replicas", 1, "--inject", "oom:leave_mib=3")
    result = run(shakedown, *flags, "--set", "train.batch=2000")
    kind, cause, batch = result.only_finding("kind", "cause", "largest_batch")
    assert (kind, cause) == ("OUT_OF_MEMORY", "ENVIRONMENT")
    flags += ("--no-diagnose", "--set")
    assert [run(shakedown, *flags, f"train.batch={batch + more}").code for more in (0, 1)] == [0, 1]


def test_a_model_too_awkward_to_be_written_out_still_gets_its_cause(shakedown):
    layers = [{"name": "n" * 200, "resnet": {"depth": 18}}]
    spec = shakedown.write(
        "long.json", json.dumps({"train": {"input": [3, 8, 8], "layers": layers}})
    )
    flags = ("--replicas", 1, "--inject", f"overread:layer={'n' * 200}.fc,tile=64", *GUARDED)
    result = run(shakedown, spec, *flags, "--set", "train.batch=2")
    assert result.only_finding("cause", "reproducer") == ("WORKLOAD", None)


def test_a_device_without_any_memory_is_one_finding(shakedown):
    result = run(shakedown, "mlp", "cnn", "--replicas", 1, "--inject", "oom")
    assert result.only_finding("cause", "largest_batch") == ("ENVIRONMENT", None)
    assert shakedown.hostfiles()[:2] == [[], []]


def test_a_sweep_reports_the_widths_at_which_guard_pages_catch_a_read(shakedown):
    flags = ("mlp", "--replicas", 1, "--inject", "overread:layer=fc2,pass=forward,tile=4")
    flags += ("--sweep", "train.layers.fc2.linear.out=0,7..12,16")
    assert run(shakedown, *flags).code == 0
    result = run(shakedown, *flags, *GUARDED)
    setting = "train.layers.fc2.linear.out=7"
    assert result.only_finding("kind", "layer", "setting") == ("ILLEGAL_ACCESS", "fc2", setting)
    (sweep,) = result.report["sweeps"]
    ranges = [sweep[key] for key in ("failed", "passed", "refused", "untested")]
    assert ranges == [["7", "9..11"], ["8", "12..16"], ["0"], []]
    assert "fails at 7, 9..11" in result.err
    assert any("out=0" in gap for gap in result.report["not_covered"])


def test_a_sweep_that_is_cut_short_says_what_it_left(shakedown):
    flags = ("--sweep", "train.layers.dropout.dropout.p=0..0.3:0.1", "--replicas", 1)
    (sweep,) = run(shakedown, "lstm", *flags, "--inject", "broken").report["sweeps"]
    assert (sweep["failed"], sweep["untested"]) == (["0"], ["0.1..0.3"])


def test_healthy_work_passes_against_guard_pages(shakedown):
    assert run(shakedown, "quick", "dataparallel-batchnorm", *GUARDED, "--replicas", 2).code == 0


def test_reproducers_do_not_overwrite_each_other_or_outlive_their_run(shakedown):
    def files():
        return {path.name for path in (shakedown.directory / "out").glob("repro*.yaml")}

    run(shakedown, "dataparallel-batchnorm", "dataparallel-uneven", *STRICT, "--replicas", 4)
    assert files() == {"repro.yaml", "repro-2.yaml"}
    assert run(shakedown, "out/repro.yaml").code == 0
    assert files() == {"repro.yaml", "repro-2.previous.yaml"}
    assert run(shakedown, "mlp").code == 0
    assert files() == {"repro.previous.yaml", "repro-2.previous.yaml"}
    shakedown.write("out/repro.yaml", "# The user's own.")
    assert run(shakedown, "mlp").code == 0
    assert "repro.yaml" in files()


@pytest.mark.parametrize(
    "names", [("class", "forward"), ('a"\nimport os # coding: rot13', "9 \u00e9"), ("x.y", "x_y")]
)
def test_a_layers_name_stays_text_in_the_script(shakedown, names):
    layers = [
        {"name": names[0], "conv2d": {"out": 3, "kernel": 1}},
        {"conv2d": {"out": 4, "kernel": 1}},
    ]
    train = {"input": [4, 4, 4], "layout": "nhwc", "replication": "data_parallel"}
    train["layers"] = [*layers, {"name": names[1], "batch_norm": {}}]
    spec = shakedown.write("named.json", json.dumps({"name": names[0], "train": train}))
    result = run(shakedown, spec, *STRICT)
    script = ast.parse(check_the_reproducer(shakedown, result, *STRICT)["script"].encode())
    nodes = list(ast.walk(script))
    imported = {
        alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
    }
    assert imported == {"sys", "torch", "torch.nn.functional"}
    stored = {
        n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)
    }
    assert len(stored - {"allow_tf32", "forward"}) == 2

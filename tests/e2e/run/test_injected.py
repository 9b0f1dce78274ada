"""Each injected fault on the CPU gives one finding, and the run finishes on the rest."""

import struct

import pytest

CPU = ("--backend", "cpu")
PLACE = "replica=1,step=4,layer=fc2,pass=backward"
# The layers of `mlp`, with a twelfth of its weights.
SMALL = """train:
  input: [32]
  batch: 16
  layers:
    - {name: fc1, linear: {out: 64}}
    - {name: relu, relu: {}}
    - {name: fc2, linear: {out: 48}}
    - {name: tanh, tanh: {}}
    - {name: fc3, linear: {out: 10}}
"""


def run_with(shakedown, faults, *flags, workloads=("mlp",)):
    # A slow replica shows only in steps that take some time.
    if not any(fault.startswith("slow") for fault in faults):
        small = shakedown.write("small.yaml", SMALL)
        workloads = [small if one == "mlp" else one for one in workloads]
    injections = [word for fault in faults for word in ("--inject", fault)]
    usual = ("--steps", 12, "--timeout", "2s", "--seed", 1, "--json")
    return shakedown("run", *workloads, *CPU, *usual, *injections, *flags)


@pytest.mark.parametrize(
    ("fault", "kind", "cause", "disposition", "step", "layer"),
    [
        (f"flip:{PLACE}", "SILENT_CORRUPTION", "TRANSIENT", "RETEST", 4, "fc2"),
        (f"nan:{PLACE}", "SILENT_CORRUPTION", "TRANSIENT", "RETEST", 4, "fc2"),
        (f"flip-weight:{PLACE},bit=0", "SILENT_CORRUPTION", "TRANSIENT", "RETEST", 4, "fc2"),
        (f"stuck:{PLACE}", "SILENT_CORRUPTION", "DEVICE", "REPLACE", 4, "fc2"),
        ("stuck:replica=1,layer=fc1,bit=30", "SILENT_CORRUPTION", "DEVICE", "REPLACE", 0, "fc1"),
        ("corrupt-send:replica=1,step=7", "COLLECTIVE_CORRUPTION", "DEVICE", "REPLACE", 7, ""),
        ("corrupt-receive:replica=1", "COLLECTIVE_CORRUPTION", "DEVICE", "REPLACE", 0, ""),
        (f"illegal-access:{PLACE}", "ILLEGAL_ACCESS", "TRANSIENT", "RETEST", 4, "fc2"),
        (f"crash:{PLACE}", "CRASH", "TRANSIENT", "RETEST", 4, "fc2"),
        (f"hang:{PLACE}", "HANG", "TRANSIENT", "RETEST", 4, "fc2"),
        ("init-once:replica=1", "LIBRARY_EXECUTION", "TRANSIENT", "RETEST", None, ""),
        ("broken:replica=1,step=5", "LIBRARY_EXECUTION", "DEVICE", "REPLACE", 5, "fc1"),
        ("slow:replica=1,factor=4", "STRAGGLER", "UNKNOWN", "RETEST", None, ""),
        ("oom:replica=1", "OUT_OF_MEMORY", "ENVIRONMENT", "FIX_CONFIG", None, ""),
        ("oom:replica=1,step=5", "OUT_OF_MEMORY", "ENVIRONMENT", "FIX_CONFIG", 5, "fc1"),
    ],
)
def test_one_fault_is_one_finding(shakedown, fault, kind, cause, disposition, step, layer):
    layers = "[{conv2d: {out: 4, kernel: 3}}, batch_norm]"
    second = shakedown.write("second.yaml", f"train: {{input: [3, 8, 8], layers: {layers}}}")
    result = run_with(shakedown, [fault], workloads=("mlp", second))
    fields = ("kind", "replicas", "cause", "disposition", "step", "layer")
    assert result.only_finding(*fields) == (kind, [1], cause, disposition, step, layer)
    assert result.verdicts("workloads") == ["FAIL", "PASS"]
    first, culprit, last = result.report["replicas"]
    assert [(one["verdict"], one["steps"]) for one in (first, last)] == [("PASS", 24)] * 2
    assert culprit["steps"] <= 12
    good, bad, untested = shakedown.hostfiles()
    assert (good, len(bad), len(untested)) == ([], *((0, 1) if cause == "ENVIRONMENT" else (1, 0)))


@pytest.mark.parametrize(
    "fault", ["hang:replica=1,seconds=1", "slow:replica=1,factor=1"], ids=["stall", "same speed"]
)
def test_a_delay_within_the_limits_is_no_finding(shakedown, fault):
    assert run_with(shakedown, [fault], "--timeout", "3s").code == 0


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("kind", ["crash", "hang", "corrupt-send", "corrupt-receive"])
def test_few_replicas_are_enough_for_these(shakedown, replicas, kind):
    result = run_with(shakedown, [f"{kind}:replica=0"], "--replicas", replicas, "--timeout", "1s")
    assert result.only_finding("replicas") == ([0],)


@pytest.mark.parametrize(
    ("faults", "kinds"),
    [
        (["flip:step=4", "flip:step=4"], ["SILENT_CORRUPTION"] * 2),
        (["flip:step=1", "nan:step=10"], ["SILENT_CORRUPTION"] * 2),
        (["stuck:layer=fc1", "stuck:layer=fc3"], ["SILENT_CORRUPTION"] * 2),
        (["flip:step=4", "crash:step=4"], ["SILENT_CORRUPTION", "CRASH"]),
        (["flip:step=1", "hang:step=7"], ["SILENT_CORRUPTION", "HANG"]),
        (["crash:step=4,layer=fc1", "hang:step=4,layer=fc2"], ["CRASH", "HANG"]),
        (["crash:step=4,layer=fc1,pass=forward"] * 2, ["CRASH"] * 2),
        (["hang:step=4,layer=fc1,pass=forward"] * 2, ["HANG"] * 2),
        (["corrupt-send:bit=1", "corrupt-send:bit=2"], ["COLLECTIVE_CORRUPTION"] * 2),
        (["corrupt-send:bit=1", "corrupt-receive:bit=2"], ["COLLECTIVE_CORRUPTION"] * 2),
        (["corrupt-send:bit=1", "flip:step=4"], ["COLLECTIVE_CORRUPTION", "SILENT_CORRUPTION"]),
        (["slow:factor=4", "oom:step=0"], ["STRAGGLER", "OUT_OF_MEMORY"]),
    ],
)
def test_two_faults_are_two_findings(shakedown, faults, kinds):
    placed = [f"{faults[0]},replica=1", f"{faults[1]},replica=3"]
    result = run_with(shakedown, placed, "--replicas", 5, "--timeout", "1s")
    assert result.findings("replicas", "kind") == [([1], kinds[0]), ([3], kinds[1])]
    assert [one["steps"] for one in result.report["replicas"]][::2] == [12] * 3


@pytest.mark.parametrize(
    ("fault", "replicas", "precision", "code"),
    [
        ("flip:layer=fc1,step=4,bit=0", 3, "fp32", "f"),
        ("flip:layer=fc1,step=4,bit=63", 1, "fp64", "d"),
        ("flip:layer=fc1,step=4,bit=9", 2, "fp16", "e"),
        ("stuck:layer=tanh,bit=20", 4, "fp32", "f"),
        ("flip-weight:layer=fc2,bit=25", 3, "fp32", "f"),
    ],
)
def test_the_finding_shows_the_element(shakedown, fault, replicas, precision, code):
    flags = ("--replicas", replicas, "--set", f"train.precision={precision}")
    result = run_with(shakedown, [f"{fault},pass=forward"], *flags)
    (evidence,) = result.only_finding("evidence")
    assert evidence["differing_bits"] == [int(fault.split("=")[-1])]
    for side in ("expected", "actual"):
        stored = bytes.fromhex(evidence[f"{side}_bits"][2:])
        assert struct.unpack(f">{code}", stored) == (evidence[side],)
    assert evidence["actual_bits"] in result.err


def test_a_fault_that_repeats_in_many_elements_is_found_by_comparing(shakedown):
    result = run_with(shakedown, ["stuck:replica=2,layer=fc1,pass=forward,bit=3"] * 5)
    replicas, evidence = result.only_finding("replicas", "evidence")
    assert (replicas, evidence["differing_bits"]) == ([2], [3])


@pytest.mark.parametrize(
    ("replicas", "bit", "expected"),
    [
        (1, 30, [("WRONG_RESULT", [0], [])]),
        (1, 0, []),
        (2, 31, [("SILENT_CORRUPTION", [0], [])]),
        (2, 0, [("SILENT_CORRUPTION", [], [0, 1])]),
    ],
)
def test_with_too_few_devices_the_reference_decides_what_it_can(shakedown, replicas, bit, expected):
    fault = f"stuck:replica=0,layer=tanh,pass=forward,bit={bit}"
    result = run_with(shakedown, [fault], "--replicas", replicas, workloads=("mlp", "mlp"))
    found = result.findings("kind", "replicas", "suspects")
    assert found == expected
    assert bool(shakedown.hostfiles()[1]) == ((replicas, bit) == (2, 31))
    if not found:
        assert any("faults that repeat" in gap for gap in result.report["not_covered"])


def test_a_third_device_decides_a_tie_in_a_pair(shakedown):
    flags = ("--replicas", 4, "--set", "groups=pairs")
    result = run_with(shakedown, ["stuck:replica=3,bit=0"], *flags)
    assert result.only_finding("replicas", "cause") == ([3], "DEVICE")
    assert result.verdicts("replicas") == ["PASS", "PASS", "PASS", "FAIL"]


def test_without_regrouping_a_wrong_sum_names_nobody(shakedown):
    result = run_with(shakedown, ["corrupt-send"], "--no-diagnose", workloads=("mlp", "cnn"))
    assert result.only_finding("replicas", "suspects") == ([], [0, 1, 2])
    assert shakedown.hostfiles()[:2] == [[], []]


@pytest.mark.parametrize("replica", [0, 4, 7])
def test_regrouping_finds_a_sender_among_eight(shakedown, replica):
    result = run_with(shakedown, [f"corrupt-send:replica={replica}"], "--replicas", 8)
    assert result.only_finding("replicas") == ([replica],)


def test_an_error_on_every_replica_fails_no_host(shakedown):
    faults = [f"illegal-access:replica={i},step=4,layer=fc1,pass=forward" for i in range(3)]
    assert run_with(shakedown, faults).only_finding("replicas", "hosts") == ([0, 1, 2], [])
    assert shakedown.hostfiles()[:2] == [[], []]


def test_a_group_goes_on_while_another_fails(shakedown):
    flags = ("--replicas", 5, "--set", "groups=pairs")
    (workload,) = run_with(shakedown, ["crash:replica=3,step=4"], *flags).report["workloads"]
    trials = [
        (one["replicas"], one["verdict"]) for one in workload["trials"] if not one["experiment"]
    ]
    # The groups run side by side, and either may end first.
    assert sorted(trials) == [([0, 1], "PASS"), ([2, 3, 4], "FAIL"), ([2, 4], "PASS")]

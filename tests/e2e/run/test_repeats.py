"""`units`, repeating a failing operation, and the search for its core."""

import json
import os
import re
import shlex
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import wait_until

SMALL = (
    "train: {input: [16], batch: 4, layers: [{name: fc, linear: {out: 16}}, relu,"
    " {name: head, linear: {out: 4}}]}"
)
ON_CPU = ("--backend", "cpu", "--json")


@pytest.fixture
def small(shakedown):
    del shakedown.environment["SHAKEDOWN_REPEATS"]
    return shakedown.write("small.yaml", SMALL)


@pytest.fixture
def two_cores():
    """This process may have been kept to one, but its parent was not."""
    own, cores = os.sched_getaffinity(0), sorted(os.sched_getaffinity(os.getppid()))[:2]
    if len(cores) < 2:
        pytest.skip("needs two cores")
    os.sched_setaffinity(0, cores)
    yield cores
    os.sched_setaffinity(0, own)


def injected(report):
    return dict(re.findall(r"(\w+)=([^,]+)", report["injected"][0]))


@pytest.mark.long
@pytest.mark.parametrize("kind", ["flaky:every=1000", "flip"])
def test_a_fault_of_one_call_in_1000_is_the_devices_and_a_flip_is_not(shakedown, small, full, kind):
    def one(seed):
        workload = ("mlp", "cnn", "gemm", "units")[seed % 4] if full else small
        flags = ("--seed", seed, "--steps", 6, "--replicas", 1 + seed % 3, "--out", f"out{seed}")
        process = shakedown.start("run", workload, "--inject", kind, *flags, *ON_CPU)
        result = shakedown.finish(process, 400)
        cause, replicas, rate, repeats = result.only_finding("cause", "replicas", "rate", "repeats")
        assert replicas == [int(injected(result.report)["replica"])], seed
        if kind == "flip":
            assert (cause, rate, repeats["wrong_calls"]) == ("TRANSIENT", None, "0"), seed
            calls = int(repeats["calls"])
            assert f"right in {calls:,} repeats" in result.only_finding("explanation")[0]
            assert calls >= 10_000 or repeats["seconds"] > 60
            return True
        assert cause == "DEVICE", seed
        return 1 / 3000 < rate < 3 / 1000

    with ThreadPoolExecutor(2) as pool:
        right = list(pool.map(one, range(100 if full else 3)))
    print(f"{sum(right)} of {len(right)}")
    assert sum(right) >= 0.95 * len(right)


def test_units_name_the_core_and_the_unit(shakedown, two_cores):
    words = ("run", "units", "--steps", 3, *ON_CPU)
    healthy = shakedown(*words)
    assert (healthy.code, healthy.report["workloads"][0]["sms_tested"]) == (0, 2)
    result = shakedown(*words, "--inject", f"bad-sm:sm={two_cores[1]},unit=Special,every=2,bit=9")
    cause, sms, unit, evidence = result.only_finding("cause", "sms", "unit", "evidence")
    assert (cause, sms, unit) == ("DEVICE", two_cores[1:], "special")
    assert evidence["differing_bits"] == [9]


@pytest.mark.usefixtures("two_cores")
def test_a_fault_of_every_core_names_none(shakedown, small):
    # To `units`, a stuck bit is a bad cell of the memory that the cores write to.
    for workload, fault in (
        ("units", "stuck"),
        ("units", "flaky:every=2"),
        (small, "flaky:every=2"),
    ):
        words = ("run", workload, "--steps", 3, "--seed", 1, "--inject", fault)
        assert shakedown(*words, *ON_CPU).only_finding("cause", "sms") == ("DEVICE", [])


def test_the_core_behind_a_layer_is_found_and_the_evidence_shows_it_again(
    shakedown, small, two_cores
):
    fault = f"bad-sm:replica=1,layer=fc,step=4,sm={two_cores[0]},every=30"
    result = shakedown("run", small, "--seed", 1, "--inject", fault, *ON_CPU)
    assert result.only_finding("cause", "sms", "unit") == ("DEVICE", two_cores[:1], "fp32")
    controls = [outcome for change, outcome in result.experiments().items() if "replica" in change]
    assert controls == ["all agreed"] * 2

    (folder,) = shakedown.directory.glob("out/runs/*/evidence-replica-1")
    assert f"Evidence for the vendor: {folder.relative_to(shakedown.directory)}/" in result.err
    part = json.loads((folder / "finding.json").read_text())
    assert (part["findings"], part["devices"]) == (
        result.report["findings"],
        result.report["devices"],
    )
    readme = (folder / "README.txt").read_text()
    for words in ("THIS IS A TEST", f"core {two_cores[0]}, unit fp32", "1 call in", ": bit "):
        assert words in readme
    _, *command = shlex.split(re.search(r"shakedown run .*", readme)[0])
    shutil.copy(folder / "workload.yaml", shakedown.directory)
    again = shakedown(*command, "--json")
    assert again.only_finding("cause", "sms") == ("DEVICE", two_cores[:1])
    assert shakedown(*command[: command.index("--inject")]).code == 0


def test_a_workload_repeats_an_operation_that_its_steps_got_right(shakedown, small):
    spec = shakedown.write("again.yaml", f"steps: 3\n{SMALL}\nrepeat: {{tensor: head.output}}")
    fault = "flaky:replica=0,layer=head,pass=forward,every=500,first=random,bit=3"
    words = ("--seed", 1, "--replicas", 2, "--inject", fault, *ON_CPU)
    assert shakedown("run", small, "--steps", 3, *words).code == 0
    result = shakedown("run", spec, *words)
    cause, replicas, evidence = result.only_finding("cause", "replicas", "evidence")
    assert (cause, replicas, evidence["differing_bits"]) == ("DEVICE", [0], [3])
    assert result.verdicts("workloads") == ["FAIL"]


@pytest.mark.parametrize(
    ("others", "causes"), [((1,), ["DEVICE", "DEVICE"]), ((1, 2), ["LIBRARY"])]
)
def test_a_control_that_has_the_fault_too(shakedown, small, others, causes):
    fault = "flaky:layer=fc,pass=forward,every=300"
    faults = [f"{fault},replica=0", *(f"{fault},replica={one},first=random" for one in others)]
    words = [word for one in faults for word in ("--inject", one)]
    result = shakedown("run", small, "--steps", 3, "--seed", 1, *words, *ON_CPU)
    assert result.findings("cause", "replicas") == [(c, [i]) for i, c in enumerate(causes)]
    assert bool(shakedown.hostfiles()[1]) == (causes != ["LIBRARY"])


def test_a_control_that_breaks_down_gets_a_finding(shakedown, small):
    words = ("run", small, "--steps", 3, "--seed", 1, "--replicas", 2, "--repeats", "1e12")
    process = shakedown.start(*words, "--inject", "flaky:replica=0,every=30000", *ON_CPU)
    wait_until(lambda: (r := shakedown.saved_report()) and r["workloads"][0]["verdict"] == "FAIL")
    os.kill(shakedown.saved_report()["replicas"][1]["pid"], signal.SIGKILL)
    assert shakedown.finish(process).findings("kind", "replicas") == [
        ("CRASH", [1]),
        ("SILENT_CORRUPTION", [0]),
    ]


def test_the_others_go_on_meanwhile_and_the_budget_holds(shakedown, small):
    words = ("run", small, "mlp", "--steps", 3, "--inject", "flip:replica=1", "--repeats", "1e12")
    process = shakedown.start(*words, *ON_CPU)
    wait_until(lambda: (r := shakedown.saved_report()) and r["workloads"][1]["steps"] == 3)
    assert process.poll() is None
    process.terminate()
    assert shakedown.finish(process).only_finding("cause") == ("TRANSIENT",)

    (repeats,) = shakedown(*words, "--diagnose-for", "2s", *ON_CPU).only_finding("repeats")
    assert repeats is None or repeats["seconds"] < 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("units --set units.only=[fp23]", 'unknown unit "fp23"; did you mean "fp32"'),
        ("units --set units.only=[l1,L1]", 'has "l1" twice'),
        ("units --inject bad-sm:unit=tensor-fp8", "the CPU has only fp32, "),
        ("units --inject bad-sm:sm=99999", "sm: that replica has "),
        ("mlp --inject bad-sm:unit=l2", "it computes only with fp32"),
        ("memory --inject bad-sm", "it computes nothing on an SM"),
        ("mlp --inject flaky:every=0", "every: "),
        ("mlp --set repeat.tensor=fc1.outpt", 'did you mean "fc1.output"'),
        ("mlp --set repeat={tensor:\tfc1.output,call:\t1}", "has no call 1"),
    ],
)
def test_what_could_never_run_is_refused(shakedown, words, message):
    result = shakedown("run", *words.split(" "), *ON_CPU)
    assert (result.code, message in result.err) == (2, True), result.err


def test_units_that_the_device_lacks_are_no_pass(shakedown):
    words = ("run", "units", "--steps", 3, "--replicas", 1, *ON_CPU, "--set")
    assert shakedown(*words, "units.only=[tensor-fp8]").code == 3
    report = shakedown(*words, "units.only=[tensor-fp8,l1]").report
    assert "units: there is no test of tensor-fp8 for this model of device" in report["not_covered"]

"""`shakedown health` on the simulated clusters, whose GPUs are busy unless a test idles them."""

import json
import os
import signal
from pathlib import Path

import pytest
from cluster_faults import load_cluster
from harness import NOT_FULL, wait_until
from host_files import write_host
from test_clusters import DEGRADED, HEALTHY

# Only a measured speed shows these.
NEED_A_LOAD = {name for name in DEGRADED if "slow" in name}
SETTINGS = {"half-power", "locked-clocks", "gpudirect-off", "acs", "sockets"}
WORDS = {"ecc-error": "since the driver was loaded", "sockets": "turns RDMA off"}
DETECTOR = Path(__file__).resolve().parents[3] / "k8s/health/node-problem-detector.json"

IDLE = {"throttle": 1, "mhz": 345, "milliwatts": 70_000}
ASLEEP = IDLE | {"performance_state": 8, "generation": 1, "memory_mhz": 405}


class Node:
    """The last host of a cluster, with no replica program."""

    def __init__(self, shakedown):
        stand_ins = shakedown.tree / "tests/stand_ins"
        if not (stand_ins / "libnvidia-ml.so.1").exists():
            pytest.skip("this build has no nvml.h")
        self.shakedown = shakedown
        self.root = shakedown.directory / "host"
        shakedown.environment |= {"LD_LIBRARY_PATH": str(stand_ins), "SHAKEDOWN_NODE_NAME": "n"}

    def build(self, name, **options):
        self.host = load_cluster(name, 1, **options)[0]
        self.variables = write_host(self.host, self.root) | self.host.environment
        return self

    def set(self, gpu=None, **values):
        """Of one GPU, of all, or of the "system"."""
        uuids = [one.uuid for one in self.host.gpus]
        owners = uuids if gpu is None else [gpu] if gpu == "system" else [uuids[gpu]]
        path = self.root / "nvml.txt"
        more = "".join(f"\n{who} {key} {value}" for who in owners for key, value in values.items())
        path.with_suffix(".new").write_text(path.read_text() + more)
        path.with_suffix(".new").rename(path)
        return self

    def log(self, *messages):
        lines = (f"4,{n},{n},-;{text}\n" for n, text in enumerate(messages))
        (self.root / "dev/kmsg").write_text("".join(lines))
        return self

    def xid(self, gpu, number):
        return f"NVRM: Xid (PCI:{self.host.gpus[gpu].pci.address[:-2]}): {number}, pid=7, python"

    def __call__(self, *words):
        return self.shakedown.finish(self.shakedown.start("health", *words, env=self.variables))

    def check(self, *words):
        return self("--json", *words)


@pytest.fixture
def node(shakedown):
    return Node(shakedown)


@pytest.fixture
def small(node):
    """Four cards, with links that a check need not look at twice."""
    return node.build("t4").set(width=16)


def assert_clean(result):
    assert (result.code, result.findings("summary")) == (0, [])


@pytest.mark.parametrize("shape", HEALTHY)
def test_a_healthy_host_passes_busy_idle_and_asleep(node, shape, full):
    if not full and shape.startswith(("a100", "mixed", "h100-roce")):
        pytest.skip(NOT_FULL)
    result = node.build(shape).check()
    assert_clean(result)
    assert [one["device"] for one in result.report["devices"]] == [g.uuid for g in node.host.gpus]
    assert result.verdicts("hosts") == ["PASS"]
    assert "only a run shows them" in result.report["not_covered"][0]
    for state in (IDLE, IDLE | {"generation": 1}, ASLEEP) if full else ():
        assert_clean(node.set(**state).check())


@pytest.mark.parametrize("fault", sorted(set(DEGRADED) - NEED_A_LOAD))
def test_each_fault_that_needs_no_load_gets_the_finding_of_a_run(node, fault):
    _, kind, parts, words = DEGRADED[fault]
    if fault == "seven-gpus":
        parts = ["{last} GPU (missing)"]
    result = node.build(f"degraded/{fault}").check()
    (finding,) = result.report["findings"]
    assert finding["kind"] == kind
    assert finding["parts"] == [part.format(last="n", each="n") for part in parts]
    assert WORDS.get(fault, words) in finding["summary"] + finding["explanation"]
    # A job need not have the variables of the check.
    assert result.code == (0 if fault == "sockets" else 1)
    assert (finding["cause"] == "ENVIRONMENT") == (fault in SETTINGS)
    assert (result.verdicts("hosts") == ["FAIL"]) == (fault not in SETTINGS)


@pytest.mark.parametrize("fault", sorted(set(DEGRADED) - NEED_A_LOAD - SETTINGS))
@pytest.mark.usefixtures("only_if_full")
def test_an_idle_host_shows_the_same_faults_of_the_hardware(node, fault):
    busy = node.build(f"degraded/{fault}").check().only_finding("kind", "parts")
    assert node.set(**IDLE).check("--hardware-only").only_finding("kind", "parts") == busy


@pytest.mark.parametrize("fault", sorted(NEED_A_LOAD))
@pytest.mark.usefixtures("only_if_full")
def test_a_part_that_is_only_slow_is_not_seen(node, fault):
    assert_clean(node.build(f"degraded/{fault}").check())


def test_what_a_job_does_to_healthy_gpus_is_no_finding(small):
    small.log(*(small.xid(1, number) for number in (13, 31, 43, 45)))
    small.set(0, celsius=85, process=4711, xid=31, corrected=5000, replays=5000).set(1, **ASLEEP)
    small.set(2, throttle=0, mhz=300).set(3, throttle=2, mhz=585, default_mhz=585)
    assert_clean(small.check())
    assert small.set(3, mhz=500).check().only_finding("parts") == (["n GPU 3"],)


@pytest.mark.usefixtures("only_if_full")
def test_a_slowdown_is_an_error_only_if_it_lasts(small):
    small.set(0, throttle=0x81).set(1, throttle=0x24)
    assert small.check().findings("kind", "severity", "parts") == [
        ("THERMAL", "ERROR", [f"n GPU {gpu}"]) for gpu in (0, 1)
    ]
    result = small.check("--timeout", "2s")
    assert (result.code, result.findings("severity")) == (0, [("WARNING",)] * 2)


def test_the_first_line_has_the_worst_fault_and_a_setting_can_be_a_warning(small):
    assert small().out.startswith("PASS  n: 4 GPUs, no fault found\n")
    small.set(0, limit_milliwatts=30_000)
    assert small().code == 1
    words = json.loads(DETECTOR.read_text())["rules"][0]["args"][1:]
    lenient = small(*words)
    assert (lenient.code, lenient.out.splitlines()[0]) == (0, "PASS  n: 4 GPUs, 1 warning")
    result = small.set(2, uncorrected=1)()
    assert (result.code, result.out.splitlines()[0], result.err) == (
        1,
        "FAIL  ECC on n GPU 2: 1 uncorrectable memory error since the driver was loaded",
        "",
    )
    assert small.host.gpus[2].uuid in result.out


@pytest.mark.parametrize("status", [-15, -999])
def test_a_gpu_that_nvml_has_lost_is_one_finding(small, status):
    address = small.host.gpus[1].pci.address
    small.set(1, handle=status).log(small.xid(1, 79))
    assert small.check().only_finding("kind", "parts") == ("GPU_LOST", [f"n GPU {address}"])
    small.variables["SHAKEDOWN_HOST_ROOT"] = str(small.root / "bare")
    (small.root / "bare/sys").mkdir(parents=True)
    assert small.check().only_finding("kind", "parts") == ("GPU_LOST", ["n GPU 1"])


def test_a_gpu_that_a_container_hides_is_missing_only_if_it_is_expected(small):
    result = small.set(1, handle=-4).check()
    assert_clean(result)
    assert "GPU 1: Insufficient Permissions" in result.report["not_covered"]
    assert small.check("--expect-gpus", 4).only_finding("cause") == ("ENVIRONMENT",)
    assert small.check("--expect-gpus", 4, "--hardware-only").code == 3
    assert small.check("--expect-gpus", 5).only_finding("kind", "cause") == ("GPU_LOST", "DEVICE")


@pytest.mark.parametrize(
    ("who", "values", "words"),
    [
        ("system", {"init": -18}, "NVML does not start"),
        ("system", {"init": "hang"}, "NVML has stopped answering"),
        (2, {"inforom": "hang"}, "NVML has stopped answering for GPU 2"),
        (2, {"celsius": "crash"}, "ended with SIGKILL"),
    ],
)
def test_nvml_that_fails_is_a_finding_and_hides_no_xid(small, who, values, words):
    result = small.set(who, **values).log(small.xid(2, 119)).check("--timeout", "0.7s")
    assert result.code == 1
    lost, unread = result.report["findings"]
    assert (lost["kind"], "Xid 119" in lost["summary"]) == ("GPU_LOST", True)
    assert (unread["cause"], words in unread["summary"]) == ("ENVIRONMENT", True)


def test_a_check_that_reads_nothing_does_not_pass(small, shakedown):
    assert small.set(all=-3).check().code == 3
    assert small.set("system", init=-9).check("--hardware-only").code == 3
    (shakedown.directory / "sys").mkdir()
    result = small("--host-root", ".")
    assert result.code == 3
    assert result.out.startswith("INCONCLUSIVE  n: no NVIDIA device was found\n")
    assert small("--host-root", ".", "--expect-gpus", 1).code == 1


def test_the_reader_does_not_outlive_a_killed_check(small, shakedown):
    small.set("system", init="hang")
    process = shakedown.start("health", env=small.variables)
    wait_until(lambda: len(shakedown.processes()) == 2)
    os.kill(process.pid, signal.SIGKILL)
    shakedown.finish(process)
    wait_until(lambda: not shakedown.processes(), 10)


@pytest.mark.parametrize(
    "words",
    [
        ("health", "--expect-gpus", 0),
        ("health", "--host-root", "nowhere"),
        ("worker", "--health-interval", "often"),
    ],
)
def test_a_bad_flag_is_named(shakedown, words):
    result = shakedown(*words)
    assert (result.code, words[1] in result.err, result.out) == (2, True, "")


@pytest.mark.usefixtures("only_if_full")
def test_a_run_shuts_nvml_down(small, simulation, shakedown):
    notes = shakedown.directory / "notes"
    small.set("system", shutdown=notes)
    simulation.build([small.host]).hosts[0][1]["STAND_IN_NVML"] = small.variables["STAND_IN_NVML"]
    assert simulation.run("mlp", "--steps", 3).code == 0
    assert notes.read_text() == "shut down\n"

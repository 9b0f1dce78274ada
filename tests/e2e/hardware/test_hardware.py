"""NVML's rules and the preflight, through a stand-in NVML and GPUs that compute on the CPU."""

import os
import signal

import pytest
from harness import mpirun, use_stand_in_gpus, with_library

HEALTHY = {
    "vbios": "96.00",
    "celsius": 60,
    "slowdown_celsius": 89,
    "milliwatts": 650_000,
    "mhz": 1500,
    "throttle": 4,  # The power cap.
    "corrected": 7,
    "uncorrected": 0,
    "remap_pending": 0,
    "remap_failed": 0,
    "width": 16,
    "max_width": 16,
    "replays": 3,
    "nvlink0": 1,
    "nvlink1": 1,
    **{f"field{field}.{link}": 0 for field in (161, 162, 163) for link in (0, 1)},
    "process": 0,
    "xid": 0,
}


class Machine:
    """Has the GPUs A, B and C. NVML also knows a sick one, which CUDA does not list."""

    def __init__(self, shakedown):
        use_stand_in_gpus(shakedown, "stand-in-gpu-replica")
        self.path = shakedown.directory / "nvml.txt"
        self.root = shakedown.directory / "host"
        (self.root / "sys").mkdir(parents=True)
        shakedown.environment |= {
            "STAND_IN_NVML": str(self.path),
            "STAND_IN_GPUS": "A B C",
            "SHAKEDOWN_HOST_ROOT": str(self.root),
        }
        self.state = {
            uuid: HEALTHY | {"serial": f"no.{uuid}"} for uuid in ("hidden", "C", "B", "A")
        }
        self.state["system"] = {"init": 0, "driver": "580.1"}
        self.set("hidden", remap_failed=1, throttle=0x40, xid=79)

    def set(self, uuid, **values):
        self.state[uuid] |= values
        lines = [
            f"{who} {key} {value}\n"
            for who, own in self.state.items()
            for key, value in own.items()
        ]
        self.path.with_suffix(".new").write_text("".join(lines))
        self.path.with_suffix(".new").rename(self.path)


@pytest.fixture
def machine(shakedown):
    return Machine(shakedown)


def run(shakedown, *flags, **options):
    return shakedown("run", "mlp", "--steps", 3, "--json", *flags, **options)


@pytest.mark.usefixtures("machine")
def test_a_lone_gpu_says_if_its_parts_were_not_compared(shakedown):
    # The stand-in's parts are cores, and one core cannot be split.
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    for gpus, gaps in (("A", 1), ("A B C", 0)):
        result = run(shakedown, env={"STAND_IN_GPUS": gpus}, under=one_core)
        assert (result.code, result.findings("kind")) == (0, [])
        assert sum("could not be compared" in gap for gap in result.report["not_covered"]) == gaps


@pytest.mark.usefixtures("machine")
def test_healthy_gpus_at_their_power_cap_pass_with_their_readings(shakedown):
    result = shakedown("run", "mlp", "--duration", "1.5s", "--expect-gpus", 3, "--json")
    assert (result.code, result.findings("kind")) == (0, [])
    devices = result.report["devices"]
    assert [(one["device"], one["serial"]) for one in devices] == [(u, f"no.{u}") for u in "ABC"]
    health = devices[1]["health"]
    assert health["throttled"] == {"power_cap": health["samples"]}
    assert health["samples"] >= 3
    assert (health["max_celsius"], health["after"]["ecc_corrected"]) == (60, "7")
    assert result.report["workloads"][0]["watts"] == 650


@pytest.mark.parametrize(
    ("values", "kind", "severity", "disposition"),
    [
        ({"remap_failed": 1}, "ECC", "ERROR", "REPLACE"),
        ({"process": 4711}, "CONFIGURATION", "WARNING", "FIX_CONFIG"),
        ({"all": -15}, "GPU_LOST", "ERROR", "RESET"),
    ],
)
def test_a_gpu_that_is_sick_from_the_start(shakedown, machine, values, kind, severity, disposition):
    machine.set("B", **values)
    result = run(shakedown)
    found = result.findings("kind", "severity", "disposition", "replicas")
    assert found == [(kind, severity, disposition, [1])]
    assert result.code == len(shakedown.hostfiles()[1]) == int(severity == "ERROR")
    assert result.verdicts("replicas")[::2] == ["PASS", "PASS"]


RETIRED = {"remap_failed": -3, "retirement_pending": 0, "field29": 60, "field30": 3}
FABRIC = {"fabric_state": 3, "fabric_mask": 0xA9}


@pytest.mark.parametrize(
    ("faults", "kinds"),
    [
        (({"sram_threshold": 1}, {"width": 8}, {"nvlink1": 0}), "ECC PCIE NVLINK"),
        (({"unrepairable": 1}, {"field230": 1}, {"inforom": -14}), "ECC GPU_LOST ECC"),
        ((RETIRED, {"ecc": 0, "default_ecc": 1}, {"celsius": 91}), "ECC CONFIGURATION THERMAL"),
        (({"uncorrected": 2}, FABRIC, {"uncorrectable_rows": 512}), "ECC NVLINK ECC"),
    ],
)
def test_each_of_nvmls_readings_reaches_its_rule(shakedown, machine, faults, kinds):
    for uuid, values in zip("ABC", faults, strict=True):
        machine.set(uuid, **values)
    found = run(shakedown).findings("replicas", "kind", "severity")
    assert sorted(found) == [([n], kind, "ERROR") for n, kind in enumerate(kinds.split())]


def test_a_mig_slice_is_read_through_its_gpu(shakedown, machine):
    machine.state["MIG-1"] = {"parent": "B", "process": 0}
    machine.set("B", remap_pending=1, process=4711)
    result = run(shakedown, env={"STAND_IN_GPUS": "A MIG-1"})
    assert result.findings("kind", "replicas") == [("ECC", [1])]


def test_the_kernels_log_is_read_under_the_hosts_root(shakedown, machine):
    (machine.root / "dev").mkdir()
    (machine.root / "dev/kmsg").write_text("4,0,7,-;NVRM: Xid (PCI:0000:3b:00): 48, DBE\n")
    machine.set("C", pci="0000:3b:00.0")
    result = run(shakedown, "--node-name", "n")
    assert result.findings("kind", "parts") == [("ECC", ["n GPU 2"])]
    assert result.report["hosts"][0]["kernel_events"][0]["before_the_run"]
    assert run(shakedown, "--host-root", machine.root / "dev").code == 2


def test_what_changes_in_the_run_is_found_on_each_gpu(shakedown, machine):
    process, _ = shakedown.start_long_run("mlp", length="2s")
    machine.set("A", uncorrected=1, corrected=500)
    machine.set("B", **{"field162.1": 1}, replays=900)
    machine.set("C", corrected=106, replays=102, **{"field163.0": 99})
    result = shakedown.finish(process)
    assert result.findings("replicas", "kind", "severity") == [
        ([0], "ECC", "ERROR"),
        ([1], "NVLINK", "ERROR"),
        ([1], "PCIE", "WARNING"),
    ]


@pytest.mark.parametrize(("xid", "kind"), [(79, "GPU_LOST"), (31, "CRASH")])
def test_an_xid_and_the_crash_that_comes_with_it_are_one_finding(shakedown, machine, xid, kind):
    process, pids = shakedown.start_long_run("mlp", length="2s")
    machine.set("C", xid=xid)
    os.kill(pids[2], signal.SIGKILL)
    result = shakedown.finish(process)
    assert result.only_finding("kind", "replicas") == (kind, [2])
    (event,) = result.report["devices"][2]["health"]["xids"]
    assert event["xid"] == xid
    assert ("fallen off the bus" in result.err and "Reboot" in event["action"]) == (xid == 79)


def test_a_gpu_that_overheats_is_dropped_at_once(shakedown, machine):
    process, _ = shakedown.start_long_run("mlp", "--fail-fast")
    machine.set("A", throttle=0x40)
    assert shakedown.finish(process, 30).only_finding("kind", "replicas") == ("THERMAL", [0])


def test_what_cannot_be_read_is_not_covered_and_is_not_zero(shakedown, machine):
    machine.set("A", all=-3)
    machine.set("B", uncorrected=-4, corrected=-4)
    machine.set("C", milliwatts=-3, celsius=-3)
    result = run(shakedown)
    assert (result.code, result.findings("kind")) == (0, [])
    a, b, c = (device["health"] for device in result.report["devices"])
    assert a["before"] == a["after"] == {"nvlinks": []}
    assert not {"max_celsius", "max_watts", "limit_watts"} & (a.keys() | c.keys())
    assert "ecc_uncorrected" not in b["after"]
    gaps = "\n".join(result.report["not_covered"])
    for gap in (
        "Temperature: Not Supported",
        "Xid events: Not Supported",
        "Power limit: ",
        "ECC counters: Insufficient Permissions",
        "the kernel's log: /dev/kmsg: No such file",
    ):
        assert gap in gaps


@pytest.mark.parametrize(
    ("uuid", "values", "words"),
    [("system", {"init": -9}, "NVML does not start"), ("C", {"all": -6}, "does not find C")],
)
def test_a_run_goes_on_without_nvml_but_does_not_pass(shakedown, machine, uuid, values, words):
    machine.set(uuid, **values)
    result = run(shakedown)
    kind, cause, summary = result.only_finding("kind", "cause", "summary")
    assert (kind, cause, words in summary) == ("CONFIGURATION", "ENVIRONMENT", True)
    assert result.report["workloads"][0]["steps"] == 3
    assert shakedown.hostfiles()[:2] == [[], []]


def test_nvml_that_hangs_fails_the_run_and_does_not_hang_it(shakedown, machine):
    process, _ = shakedown.start_long_run("mlp", "--timeout", "2s", length="2s")
    machine.set("B", celsius="hang")
    (summary,) = shakedown.finish(process, 30).only_finding("summary")
    assert "NVML has stopped answering" in summary


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize(
    ("setting", "kind", "words", "code"),
    [
        ("cuda_driver=12.4", "VERSION_MISMATCH", "the driver supports CUDA 12.4", 1),
        ("architecture=7.0", "VERSION_MISMATCH", "compute capability 7.0", 1),
        ("watchdog=B", "CONFIGURATION", "watchdog", 0),
    ],
)
def test_a_set_up_that_does_not_fit(shakedown, setting, kind, words, code):
    name, value = setting.split("=")
    result = run(shakedown, env={f"STAND_IN_{name}": value})
    assert (result.code, result.findings("kind", "cause")) == (code, [(kind, "ENVIRONMENT")])
    assert words in " ".join(result.err.split())
    assert shakedown.hostfiles()[1] == []


@pytest.mark.usefixtures("machine")
def test_a_small_dev_shm_is_a_warning(shakedown):
    # The test's own folder may be in /dev/shm, so it is mounted again.
    script = """mount -t tmpfs -o size=64m - /dev/shm && mkdir -p "$0" &&
        mount --no-canonicalize --bind . "$0" && cd "$0" && exec "$@" """
    small = ["unshare", "--mount", "sh", "-c", script, str(shakedown.directory)]
    if shakedown(*small[1:], "true", program=small[0]).code != 0:
        pytest.skip("cannot make a mount namespace here")
    result = run(shakedown, under=small)
    assert result.findings("severity", "summary") == [
        ("WARNING", "Less than 256.0 MiB is free in /dev/shm")
    ]


def on_three_hosts(shakedown, odd_setting):
    """Each is a rank with a name and a GPU of its own."""
    command = ["mpirun", "--oversubscribe"]
    for rank, uuid in enumerate("ABC"):
        settings = [f"STAND_IN_GPUS={uuid}", *([odd_setting] if rank == 1 else [])]
        command += [*([":"] if rank else []), "-np", "1", "env", *settings]
        if rank < 2:
            command += [shakedown.program, "run", "mlp", "--json", "--node-name", f"n{rank}"]
    return run(shakedown, "--node-name", "n2", under=command)


@pytest.mark.usefixtures("machine")
def test_the_host_with_another_version_is_named_and_the_rest_run(shakedown):
    result = on_three_hosts(shakedown, "STAND_IN_cudnn=9.1.0")
    assert result.only_finding("kind", "hosts", "error") == (
        "VERSION_MISMATCH",
        ["n1"],
        "cudnn 9.1.0 on n1, 9.14.0 on 2 hosts",
    )
    assert shakedown.hostfiles() == [["n0", "n2"], [], ["n1"]]


@pytest.mark.usefixtures("machine")
def test_a_library_that_will_not_load_is_quoted(shakedown):
    (shakedown.directory / "broken").mkdir()
    shakedown.write("broken/libgloo.so.0", "")
    result = on_three_hosts(shakedown, f"LD_LIBRARY_PATH={shakedown.directory}/broken")
    kind, hosts, error = result.only_finding("kind", "hosts", "error")
    assert (kind, hosts) == ("CONFIGURATION", ["n1"])
    assert "libgloo.so.0: file too short" in error


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("flags", [(4,), (6, "--replicas", 6), (2,)])
def test_another_number_of_gpus_than_expected_fails(shakedown, flags):
    (summary,) = run(shakedown, "--expect-gpus", *flags).only_finding("summary")
    assert "has 3 GPUs" in summary
    assert shakedown.hostfiles()[0] == []


def test_an_expected_host_that_is_missing_is_untested(shakedown):
    hosts = shakedown.write("hosts", "here\nthere\n")
    result = run(shakedown, "--backend", "cpu", "--node-name", "here", "--expect-hosts", hosts)
    assert result.only_finding("kind", "hosts") == ("CONFIGURATION", ["there"])
    assert shakedown.hostfiles() == [["here"], [], ["there"]]


def test_heat_and_a_display_are_reported_beside_a_failure(shakedown, machine):
    machine.set("B", celsius=81)
    result = run(shakedown, "--inject", "broken:replica=1", env={"STAND_IN_watchdog": "B"})
    (failure,) = (one for one in result.report["findings"] if one["severity"] == "ERROR")
    assert failure["cause"] == "DEVICE"
    (line,) = failure["conditions"]
    assert line.endswith(
        "81 C at most, throttled (power_cap), a display's watchdog ends long kernels"
    )
    assert "81 C at most" in result.err


@pytest.mark.usefixtures("machine")
def test_a_transport_that_can_be_turned_off_is_a_workaround(shakedown):
    flags = ("--replicas", 2, "--timeout", "1s")
    result = run(shakedown, *flags, env=with_library(shakedown, "broken-p2p"))
    assert result.only_finding("kind", "workarounds") == ("NETWORK", ["set NCCL_P2P_DISABLE=1"])


@pytest.mark.usefixtures("machine")
def test_what_a_gpu_cannot_do_is_not_covered_and_never_passed(shakedown):
    fp8 = shakedown.write("fp8.yaml", "gemm: {precision: fp8, size: 32}")
    assert run(shakedown, fp8).verdicts("workloads") == ["PASS", "PASS"]
    ampere = {"STAND_IN_architecture": "8.0"}
    result = run(shakedown, fp8, env=ampere)
    assert (result.code, result.verdicts("workloads")) == (0, ["PASS"])
    assert "fp8: no GPU has fp8" in result.report["not_covered"]
    assert shakedown("run", fp8, env=ampere).code == 3
    mixed = run(shakedown, fp8, env={"STAND_IN_older": "B"})
    assert (mixed.code, mixed.verdicts("workloads")) == (0, ["PASS", "PASS"])
    assert "fp8 on replica 1: the GPU has no fp8" in mixed.report["not_covered"]
    assert [one["replicas"] for one in mixed.report["workloads"][1]["trials"]] == [[0, 2]]


@pytest.mark.usefixtures("machine")
def test_a_suite_shares_a_gpu_only_when_asked(shakedown):
    suite = shakedown.write("s.yaml", "{own_gpus: true, workloads: [{workload: mlp}]}")
    options = {"under": mpirun(4)}
    assert run(shakedown, suite, **options).only_finding("kind") == ("CONFIGURATION",)
    assert run(shakedown, suite, "--replicas", 1, **options).code == 0

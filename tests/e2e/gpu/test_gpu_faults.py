"""Faults, the reference and NVML on a real GPU, with replicas that share it over NCCL."""

import os
import signal
import subprocess
import threading

import pytest
from harness import mpirun, needs_gpu

pytestmark = needs_gpu

PLACE = "replica=1,step=4,layer=conv2,pass=backward"


def run_with(shakedown, fault, *flags, **options):
    flags = ("--steps", 12, "--timeout", "3s", "--json", *flags)
    return shakedown("run", "cnn", "mlp", "--inject", fault, *flags, **options)


@pytest.mark.parametrize(
    ("fault", "kind"), [("illegal-access", "ILLEGAL_ACCESS"), ("hang", "HANG"), ("crash", "CRASH")]
)
def test_a_replica_that_breaks_down_is_named_and_the_gpu_goes_on(shakedown, fault, kind):
    result = run_with(shakedown, f"{fault}:{PLACE}", under=mpirun(3))
    fields = ("kind", "replicas", "bystanders", "step", "layer", "pass")
    assert result.only_finding(*fields) == (kind, [1], [0, 2], 4, "conv2", "BACKWARD")
    trials = [
        [(t["replicas"], t["verdict"]) for t in w["trials"] if not t["experiment"]]
        for w in result.report["workloads"]
    ]
    assert trials == [[([0, 1, 2], "FAIL"), ([0, 2], "PASS")], [([0, 2], "PASS")]]
    assert result.only_finding("cause") == ("TRANSIENT",)
    print(result.report["findings"][0]["error"], result.report["devices"][0]["health"]["xids"])


@pytest.mark.parametrize(
    ("fault", "kind", "cause", "bits"),
    [
        (f"nan:{PLACE}", "SILENT_CORRUPTION", "TRANSIENT", None),
        (f"flip-weight:{PLACE},bit=0", "SILENT_CORRUPTION", "TRANSIENT", None),
        ("stuck:replica=1,layer=bn2,bit=2", "SILENT_CORRUPTION", "DEVICE", [2]),
        ("corrupt-receive:replica=1,bit=7", "COLLECTIVE_CORRUPTION", "DEVICE", [7]),
        ("corrupt-send:replica=1", "COLLECTIVE_CORRUPTION", "DEVICE", None),
        ("oom:replica=1", "OUT_OF_MEMORY", "ENVIRONMENT", None),
    ],
)
def test_each_other_fault_is_named(shakedown, fault, kind, cause, bits):
    result = run_with(shakedown, fault, "--replicas", 3)
    assert result.only_finding("kind", "cause", "replicas") == (kind, cause, [1])
    assert result.verdicts("workloads") == ["FAIL", "PASS"]
    if bits:
        assert result.report["findings"][0]["evidence"]["differing_bits"] == bits


def test_the_reference_catches_a_stuck_bit_on_a_lone_gpu(shakedown):
    # With this seed the bit makes its element huge. One that it makes small may escape the sample.
    fault = "stuck:layer=conv2,pass=forward,bit=30"
    result = shakedown("run", "cnn", "--seed", 1, "--inject", fault, "--json")
    assert result.only_finding("kind", "layer") == ("WRONG_RESULT", "conv2")


def test_the_reference_decides_between_two_replicas(shakedown):
    fault = "stuck:replica=1,layer=net.conv1,pass=backward,bit=14"
    result = shakedown("run", "resnet34", "--replicas", 2, "--inject", fault, "--json")
    assert result.only_finding("replicas", "cause", "layer") == ([1], "DEVICE", "net.conv1")


def test_a_slow_gpu_is_timed_as_such_but_not_compared_with_itself(shakedown):
    def forward_ms(*flags):
        report = shakedown("run", "resnet50", "--steps", 12, "--json", *flags).report
        return report["workloads"][0]["forward_ms"]

    healthy, slow = forward_ms(), forward_ms("--inject", "slow:factor=3")
    print(healthy, slow)
    assert slow > 2 * healthy
    shared = shakedown("run", "cnn", "--replicas", 2, "--inject", "slow:replica=1", "--json")
    assert shared.code == 0
    assert any(gap.startswith("Stragglers") for gap in shared.report["not_covered"])


@pytest.mark.parametrize(("number", "kind"), [(signal.SIGKILL, "CRASH"), (signal.SIGSTOP, "HANG")])
def test_a_signal_from_outside_is_traced_while_the_peers_wait_in_nccl(shakedown, number, kind):
    flags = ("--replicas", 3, "--timeout", "2s", "--fail-fast")
    process, pids = shakedown.start_long_run("cnn", *flags)
    os.kill(pids[2], number)
    print(f"{kind} after {shakedown.await_findings():.1f} s")
    result = shakedown.finish(process)
    assert result.only_finding("kind", "replicas", "bystanders") == (kind, [2], [0, 1])


def ask_nvidia_smi(fields):
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True, timeout=30).stdout
    return dict(zip(fields, lines.splitlines()[0].split(", "), strict=True))


def test_the_readings_agree_with_nvidia_smi(shakedown):
    seen, done = [], threading.Event()

    def watch():
        while not done.wait(0.3):
            seen.append(
                ask_nvidia_smi(["temperature.gpu", "power.draw", "clocks.sm", "clocks.mem"])
            )

    watcher = threading.Thread(target=watch)
    watcher.start()
    uuid = ask_nvidia_smi(["uuid"])["uuid"]
    try:
        words = ("run", "resnet50", "--duration", "8s", "--json")
        result = shakedown(*words, env={"CUDA_VISIBLE_DEVICES": uuid})
    finally:
        done.set()
        watcher.join()
    assert result.findings() == []
    (device,) = result.report["devices"]
    health, after = device["health"], device["health"]["after"]
    print(device, result.report["not_covered"], result.report["workloads"][0]["watts"])
    exact = {
        "uuid": device["device"],
        "name": device["model"],
        "serial": device.get("serial"),
        "vbios_version": device.get("vbios"),
        "driver_version": device["libraries"]["driver"],
        "compute_cap": device["architecture"],
        "pci.bus_id": "0000" + device["pci"].upper(),
        "enforced.power.limit": f"{health['limit_watts']:.2f}",
        "pcie.link.width.current": after.get("pcie_width"),
        "pcie.link.width.max": after.get("pcie_max_width"),
        "ecc.errors.corrected.volatile.total": after.get("ecc_corrected"),
        "ecc.errors.uncorrected.volatile.total": after.get("ecc_uncorrected"),
    }
    ours = {field: "[N/A]" if value is None else str(value) for field, value in exact.items()}
    assert ours == ask_nvidia_smi(list(exact))
    for field, key, within in [
        ("temperature.gpu", "max_celsius", 2),
        ("power.draw", "max_watts", 0.05 * health["limit_watts"]),
        ("clocks.sm", "max_sm_mhz", 30),
        ("clocks.mem", "max_memory_mhz", 0),
    ]:
        highest = max(float(sample[field]) for sample in seen)
        print(field, health[key], highest)
        assert health[key] == pytest.approx(highest, abs=within)
    links = subprocess.run(
        ["nvidia-smi", "nvlink", "-s", "-i", uuid], capture_output=True, text=True, timeout=30
    )
    assert sum(link["up"] for link in after["nvlinks"]) == links.stdout.count("GB/s")


def test_another_process_on_the_gpu_is_a_warning(shakedown):
    other, _ = shakedown.start_long_run("mlp")
    result = shakedown.finish(shakedown.start("run", "mlp", "--out", "second", "--json"))
    other.terminate()
    shakedown.finish(other)
    assert result.code == 0
    assert result.findings("severity", "summary") == [("WARNING", "Other processes use the GPU")]


@pytest.mark.parametrize("library", ["cudnn", "cudnn_graph", "cudnn_ops", "nccl"])
def test_a_library_that_will_not_load_is_one_finding(shakedown, library):
    device = shakedown("run", "mlp", "--steps", 3, "--json").report["devices"][0]
    name = f"lib{library}.so"
    for part in ["", *device["libraries"][library.split("_")[0]].split(".")]:
        name += f".{part}" if part else ""
        shakedown.write(name, "")
    path = f"{shakedown.directory}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    result = shakedown(
        "run", "cnn", "cnn", "--replicas", 2, "--json", env={"LD_LIBRARY_PATH": path}
    )
    kind, cause, error = result.only_finding("kind", "cause", "error")
    print(kind, error)
    assert kind in ("CONFIGURATION", "VERSION_MISMATCH")
    assert cause == "ENVIRONMENT"
    # cuDNN loads its parts itself, and then names only the symbol that it lacks.
    assert ("Cannot load symbol cudnn" if "_" in library else f"lib{library}.so") in error

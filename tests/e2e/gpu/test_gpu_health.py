"""`shakedown health`, and an idle worker's checks, on a real and healthy GPU."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

from harness import needs_gpu, wait_until
from watching import find_new_torch

pytestmark = needs_gpu

JOB = Path(__file__).resolve().parents[3] / "bench/torch_stepping.py"


def ask_nvidia_smi(query):
    words = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    done = subprocess.run(words, check=True, capture_output=True, text=True, timeout=60)
    return [line.split(", ") for line in done.stdout.splitlines()]


def open_device_files(pid):
    files = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            files.append(os.readlink(descriptor))
    return [file for file in files if file.startswith("/dev/nvidia")]


def test_it_passes_and_describes_the_gpus_as_nvidia_smi_does(shakedown):
    gpus = ask_nvidia_smi("--query-gpu=uuid,name,compute_cap,clocks.max.sm")
    result = shakedown("health", "--json", "--expect-gpus", len(gpus))
    assert (result.code, result.findings("summary")) == (0, [])
    assert gpus == [
        [one["device"], one["model"], one["architecture"], str(one["limits"]["sm_mhz"])]
        for one in result.report["devices"]
    ]
    assert all(one["health"]["max_celsius"] > 0 for one in result.report["devices"])
    assert shakedown("health", "--expect-gpus", len(gpus) + 1).code == 1


def test_it_passes_beside_a_job_and_creates_no_cuda_context(request, shakedown):
    python = request.config.getoption("--torch") or find_new_torch()
    with shakedown.start(JOB, "large", program=python, stdin=subprocess.PIPE) as job:
        print("1\n8", file=job.stdin, flush=True)
        assert json.loads(job.stdout.readline())["steps"] > 0
        users = ask_nvidia_smi("--query-compute-apps=pid")
        loaded = 0
        for _ in range(10):
            check = shakedown.start("health", "--json")
            assert ask_nvidia_smi("--query-compute-apps=pid") == users
            result = shakedown.finish(check)
            assert (result.code, result.findings("summary")) == (0, [])
            loaded += sum(one["health"]["loaded_samples"] for one in result.report["devices"])
        assert loaded > 0
        assert shakedown.finish(job).code == 0


def test_the_xid_of_a_programs_own_fault_is_no_finding(shakedown):
    fault = "--inject", "illegal-access:replica=0,step=1"
    assert shakedown("run", "mlp", "--steps", 3, "--no-diagnose", *fault).code == 1
    result = shakedown("health", "--json")
    assert (result.code, result.findings("summary")) == (0, [])
    if not any("kernel's log" in gap for gap in result.report["not_covered"]):
        assert {one["code"] for one in result.report["hosts"][0]["kernel_events"]} & {13, 31, 43}


def test_it_loads_nvml_and_starts_no_replica(shakedown):
    assert shakedown("health", env={"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": "loader"}).code == 0
    said = "".join(path.read_text() for path in shakedown.directory.glob("loader.*"))
    assert "libnvidia-ml.so.1" in said
    assert not re.search("libcudart|shakedown-replica", said)


def test_an_idle_worker_reports_its_checks_and_holds_no_gpu(service):
    def checked():
        hosts = service("fleet", "--json").report["hosts"]
        return hosts and hosts[0].get("last_checked")

    worker = service.start().spawn("worker", "--health-interval", "1s")
    first = wait_until(checked, 60)
    wait_until(lambda: checked() != first)
    fleet = service("fleet", "--json").report
    assert [one["state"] for one in fleet["hosts"]] == ["GOOD"]
    uuids = sorted([one["device"]] for one in fleet["devices"])
    assert uuids == sorted(ask_nvidia_smi("--query-gpu=uuid"))
    assert open_device_files(worker.pid) == []


def test_a_worker_closes_the_driver_after_each_run(service):
    worker = service.start().spawn("worker", "--health-interval", "off")
    for _ in range(2):
        result = service("submit", "gemm", "--duration", "2s", "--wait", "--json")
        assert (result.code, result.findings("summary")) == (0, []), result.err
        assert result.report["devices"][0]["health"]["samples"] > 0
        wait_until(lambda: not open_device_files(worker.pid), 10)

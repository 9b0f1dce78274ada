"""The health checks of a service's idle workers, on a simulated host."""

import contextlib
import ctypes
import os
import signal
from pathlib import Path

import pytest
from cluster_faults import load_cluster
from harness import wait_until


@pytest.fixture
def variables(simulation):
    """Of the worker of one host with four GPUs."""
    ((_, own),) = simulation.build(load_cluster("nvl72", 1)).hosts
    simulation.write_speeds(1)
    return own | {"STAND_IN_HOST": "0", "SHAKEDOWN_NODE_NAME": "n"}


def tell_nvml(variables, line):
    path = Path(variables["STAND_IN_NVML"])
    path.with_suffix(".new").write_text(f"{path.read_text()}\n{line}")
    path.with_suffix(".new").rename(path)


def host_in(service):
    return next(iter(service.get("fleet")["hosts"]), {})


def await_reader(shakedown):
    def readers():
        return [
            pid
            for pid, own in shakedown.processes().items()
            if any(one.startswith(b"SHAKEDOWN_READER_") for one in own)
        ]

    return wait_until(readers)[0]


def test_a_fault_of_an_idle_host_reaches_the_service(service, variables):
    worker = service.start().spawn("worker", "--health-interval", "0.3s", env=variables)
    wait_until(lambda: host_in(service).get("last_checked"))
    assert host_in(service)["state"] == "GOOD"
    gpu = variables["CUDA_VISIBLE_DEVICES"].split(",")[2]
    tell_nvml(variables, f"{gpu} remap_failed 1")
    wait_until(lambda: host_in(service)["state"] == "BAD")
    devices = service.get("fleet")["devices"]
    assert [one["device"] for one in devices if one["state"] == "BAD"] == [gpu]
    assert "libnvidia-ml" not in Path(f"/proc/{worker.pid}/maps").read_text()


def test_a_check_that_hangs_holds_up_no_run(shakedown, service, variables):
    tell_nvml(variables, "system gpus hang")
    service.start().spawn("worker", env=variables)
    reader = await_reader(shakedown)
    tell_nvml(variables, "system gpus 4")
    result = service("submit", "mlp", "--steps", 3, "--wait", "--json")
    assert (result.code, result.findings("summary")) == (0, []), result.err
    assert reader not in shakedown.processes()
    wait_until(lambda: host_in(service).get("last_checked"))


@pytest.mark.usefixtures("only_if_full")
def test_the_checks_can_be_turned_off(service, variables):
    service.start().spawn("worker", "--health-interval", "off", env=variables)
    assert service("submit", "mlp", "--duration", "2s", "--wait").code == 0
    assert "last_checked" not in host_in(service)


@pytest.mark.usefixtures("only_if_full")
def test_no_check_enters_the_driver_while_one_is_stuck_in_it(shakedown, service, variables):
    """The worker cannot reap a process that has a tracer, as if SIGKILL had not ended it."""
    seize, any_thread = 0x4206, 0x40000000
    tell_nvml(variables, "system gpus hang")
    service.start().spawn("worker", "--health-interval", "0.3s", env=variables)
    reader = await_reader(shakedown)
    assert ctypes.CDLL(None).ptrace(seize, reader, None, None) == 0
    try:
        first = wait_until(lambda: host_in(service).get("last_checked"), 60)
        tell_nvml(variables, "system gpus 4")
        wait_until(lambda: host_in(service)["last_checked"] != first, 60)
        assert "NVML has stopped answering" in host_in(service)["reason"]
    finally:
        with contextlib.suppress(OSError):
            os.kill(reader, signal.SIGKILL)
            os.waitpid(reader, any_thread)
    wait_until(lambda: host_in(service)["state"] == "GOOD")

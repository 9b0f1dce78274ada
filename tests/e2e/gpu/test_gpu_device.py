"""What a replica learns of a real GPU, and what it does without peer access or free memory."""

import importlib.util
import subprocess
import sys

import pytest
from harness import needs_gpu, wait_until

pytestmark = needs_gpu


def test_the_id_and_the_limits_are_those_that_nvml_gives(shakedown):
    report = shakedown("run", "mlp", "--steps", 3, "--replicas", 1, "--json").report
    gpu = report["devices"][0]
    query = ["--query-gpu=clocks.max.memory", "--format=csv,noheader,nounits", "-i", gpu["device"]]
    memory_mhz = subprocess.check_output(["nvidia-smi", *query], timeout=60)
    limits = gpu["limits"]
    print(limits)
    assert limits["memory_mhz"] == pytest.approx(int(memory_mhz), rel=0.01)
    assert min(limits["multiprocessors"], limits["memory_bus_bits"]) > 0
    assert 500 < limits["sm_mhz"] < 5000


@pytest.mark.parametrize("direct", [True, False])
def test_copies_go_through_nccl_where_no_memory_can_be_opened(shakedown, direct):
    library = shakedown.tree / "libexec/shakedown/libno-peer-access.so"
    env = {} if direct else {"LD_PRELOAD": str(library)}
    words = ("run", "copy", "--set", "copy.size=16MiB", "--steps", 9, "--replicas", 3, "--json")
    result = shakedown(*words, env=env)
    assert result.code == 0, result.err
    assert result.report["workloads"][0]["p2p_gbps"] > 0
    assert any("no peer access" in gap for gap in result.report["not_covered"]) != direct
    if not direct:
        result = shakedown(*words, "--inject", "stuck:replica=1,layer=to_peer", env=env)
        assert result.only_finding("cause", "replicas") == ("DEVICE", [1])


HOLD = """
import sys, torch
held = torch.empty(torch.cuda.mem_get_info()[1] // 4, dtype=torch.uint8, device="cuda")
open("held", "w").close()
sys.stdin.read()
"""


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_memory_that_is_not_free_is_not_covered(shakedown):
    def is_said():
        words = ("memory", "--set", "memory.size=1GiB", "--steps", 3, "--replicas", 1, "--json")
        gaps = shakedown("run", *words).report["not_covered"]
        return any("which was not free" in gap for gap in gaps)

    assert not is_said()
    holder = [sys.executable, "-c", HOLD]
    with subprocess.Popen(holder, cwd=shakedown.directory, stdin=subprocess.PIPE) as process:
        try:
            wait_until((shakedown.directory / "held").exists, 60)
            assert is_said()
        finally:
            process.kill()

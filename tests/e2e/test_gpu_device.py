"""What a replica learns of a real GPU, and what it does without peer access or free memory."""

import subprocess

import pytest
from harness import needs_gpu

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


@pytest.mark.parametrize("share", [0, 0.25])
def test_memory_that_is_not_free_is_not_covered(shakedown, share):
    torch = pytest.importorskip("torch")
    held = torch.empty(int(share * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda")
    words = ("memory", "--set", "memory.size=1GiB", "--steps", 3, "--replicas", 1, "--json")
    gaps = shakedown("run", *words).report["not_covered"]
    del held
    torch.cuda.empty_cache()
    assert any("which was not free" in gap for gap in gaps) == (share > 0), gaps

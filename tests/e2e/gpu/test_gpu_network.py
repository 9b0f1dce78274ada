"""Real NCCL over a network that mistreats one pair (tests/gpu/bad_network.cc).

The replicas share the GPU, and no flag tells Shakedown of the fault.
"""

import pytest
from harness import needs_gpu

pytestmark = needs_gpu

WORKLOADS = {
    "collective": ("collective", "--set", "collective={largest: 1MiB, smallest: 1MiB}"),
    "mlp": ("mlp",),
    "fsdp": ("mlp", "--set", "train.replication=fsdp"),
    "bf16": ("mlp", "--set", "train.reduce=bf16"),
    "experts": (
        *("moe", "--set", "train.input=[16,32]", "--set", "train.expert_parallel=4", "--set"),
        "train.layers.net.llama={layers: 1, heads: 2, feedforward: 16, experts: 8}",
    ),
}


def network(shakedown, fault="", paths="", after=0):
    return {
        "NCCL_NET_PLUGIN": str(shakedown.tree / "libexec/shakedown/libbad-network.so"),
        "BAD_NETWORK": fault,
        "BAD_NETWORK_PATHS": paths,
        "BAD_NETWORK_AFTER": str(after),
    }


def both_ways(pair):
    return "{0}>{1} {1}>{0}".format(*pair)


def run(shakedown, *words, env, replicas=4, steps=9):
    flags = ("--replicas", replicas, "--steps", steps, "--timeout", "5s", "--json")
    result = shakedown("run", *words, *flags, env=env, seconds=400)
    print(result.err)
    return result


def only(operation, size="1MiB"):
    fields = f"operations: [{operation}], largest: {size}, smallest: {size}"
    return "collective", "--set", f"collective={{{fields}}}"


def test_a_healthy_network_passes_and_each_communicator_tells_its_transport(shakedown):
    small = {"workload": "collective", "set": WORKLOADS["collective"][2]}
    suite = shakedown.write("suite.yaml", str({"workloads": [small, {"workload": "mlp"}]}))
    result = run(shakedown, suite, env=network(shakedown))
    assert (result.code, result.report["findings"]) == (0, [])
    assert [one["transports"] for one in result.report["workloads"]] == [["NET/Bad"]] * 2


@pytest.mark.parametrize(
    ("fault", "workload", "pair", "after", "kind"),
    [
        ("corrupt", "collective", [0, 2], 0, "COLLECTIVE_CORRUPTION"),
        ("corrupt", "mlp", [1, 2], 0, "COLLECTIVE_CORRUPTION"),
        ("corrupt", "fsdp", [1, 2], 0, "COLLECTIVE_CORRUPTION"),
        ("corrupt", "bf16", [1, 2], 0, "COLLECTIVE_CORRUPTION"),
        ("corrupt", "experts", [0, 2], 0, "COLLECTIVE_CORRUPTION"),
        ("reset", "collective", [1, 3], 0, "NETWORK"),
        ("reset", "mlp", [0, 1], 0, "NETWORK"),
        # A cut in a trial's first round is given two minutes, as connecting is.
        ("cut", "collective", [2, 3], 30_000_000, "COLLECTIVE_TIMEOUT"),
        ("cut", "mlp", [0, 3], 2_000_000, "COLLECTIVE_TIMEOUT"),
    ],
)
def test_the_pair_is_named(shakedown, fault, workload, pair, after, kind):
    env = network(shakedown, fault, both_ways(pair), after)
    result = run(shakedown, *WORKLOADS[workload], env=env, steps=24 if after else 9)
    assert result.only_finding("kind", "cause", "replicas") == (kind, "LINK", pair)
    assert result.verdicts("replicas") == ["FAIL" if one in pair else "PASS" for one in range(4)]


def test_the_last_receiver_of_a_broadcast_is_not_blamed_for_its_link(shakedown):
    result = run(shakedown, *only("broadcast"), env=network(shakedown, "corrupt", "2>3"))
    assert result.only_finding("cause", "replicas") == ("LINK", [2, 3])


@pytest.mark.parametrize("pair", [[0, 2], [1, 2]])
def test_a_slow_pair_is_named(shakedown, pair):
    env = network(shakedown, "delay", both_ways(pair))
    result = run(shakedown, *only("send_receive", "8MiB"), env=env, steps=18)
    assert result.only_finding("kind", "cause", "suspects") == ("STRAGGLER", "LINK", pair)


def test_an_error_is_heard_while_the_launching_thread_is_blocked(shakedown):
    """A round of this model has more kernels than the GPU's queue holds."""
    env = network(shakedown, "reset", "0>1", 400_000_000)
    result = run(shakedown, "resnet34", "--no-diagnose", env=env, replicas=2, steps=300)
    assert result.only_finding("kind", "suspects") == ("NETWORK", [0, 1])
    assert "ncclRemoteError" in result.only_finding("error")[0]


def test_the_users_own_log_hides_no_transport(shakedown):
    env = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "COLL", "NCCL_DEBUG_FILE": "nccl.%p"}
    result = run(shakedown, "mlp", env=env, replicas=2)
    assert result.code == 0
    assert result.report["workloads"][0]["transports"] == ["NET/Socket"]
    for replica in result.report["replicas"]:
        assert "AllReduce" in (shakedown.directory / f"nccl.{replica['pid']}").read_text()


def test_a_lack_of_file_descriptors_is_no_fault_of_the_network(shakedown):
    """NCCL cannot run at all under a limit of 74, and an all-to-all has sockets for each peer."""
    words = ("run", *only("all_to_all"), "--replicas", 8, "--steps", 3, "--json")
    result = shakedown(*words, under=("prlimit", "--nofile=76:76"), seconds=60)
    print(result.err)
    assert set(result.findings("kind", "cause")) == {("CONFIGURATION", "ENVIRONMENT")}
    assert all("ulimit -Hn" in action for (action,) in result.findings("action"))

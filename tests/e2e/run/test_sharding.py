"""FSDP, HSDP, expert parallelism and floating-point sums on the CPU.

A sample runs by default. With --full, and -s for the figures, the campaigns run whole.
"""

import collections
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import mpirun
from models import any_model
from sharded import (
    COLLECTIVES,
    WAYS,
    expect_the_weights_of_ddp,
    small_model,
    trace_fault,
    write_all,
)

CPU = ("--backend", "cpu")


def test_the_weights_after_a_step_are_those_of_ddp(shakedown, full):
    seen = set()
    for replicas in range(1, 9) if full else (3, 8):
        for precision in ("fp32", "bf16", "fp16", "fp64", "fp8") if full else ("bf16",):
            workloads = [small_model(way, precision=precision) for way in WAYS]
            result = expect_the_weights_of_ddp(shakedown, workloads, *CPU, "--replicas", replicas)
            digest = result.report["workloads"][0]["weights_digest"]
            assert digest not in seen
            seen.add(digest)
    ddp, fsdp = (int(one["state_bytes"]) for one in result.report["workloads"][:2])
    assert fsdp < ddp / 2  # Much of so small a shard is padding.
    sizes = [(one.get("shards"), one.get("expert_parallel")) for one in result.report["workloads"]]
    assert sizes == [(None, None), (8, 1), (4, 1), (1, 4), (8, 2), (4, 4)]


def test_shared_weights_and_odd_experts_have_the_weights_of_ddp(shakedown):
    layers = [
        {"name": "embed", "embedding": {"count": 11, "out": 3}},
        {"name": "first", "linear": {"out": 3}},
        {"experts": {"count": 5, "top": 2, "hidden": 5}},
        {"linear": {"out": 3}, "weights": "first"},
        {"linear": {"out": 11, "bias": False}, "weights": "embed"},
    ]
    train = {"input": [7], "precision": "bf16", "optimizer": "sgd", "layers": layers}
    workloads = [{"name": way, "train": train | WAYS[way]} for way in ("ddp", "hsdp-experts")]
    expect_the_weights_of_ddp(shakedown, workloads, *CPU, "--replicas", 4)


def test_models_of_every_kind_have_the_weights_of_ddp(shakedown, full):
    workloads = []
    for seed in range(200 if full else 4):
        model = any_model(seed)
        sharding = {"replication": ("fsdp", "hsdp")[seed % 2]}
        if any("experts" in layer for layer in model["train"]["layers"]):
            sharding["expert_parallel"] = 2
        workloads += [model, {"name": f"sharded{seed}", "train": model["train"] | sharding}]
    flags = ("--replicas", 4, "--steps", 3, "--seed", 1, "--json")
    result = shakedown("run", *write_all(shakedown, workloads), *CPU, *flags, seconds=900)
    assert (result.code, result.findings("workload", "summary")) == (0, []), result.err
    digests = [one["weights_digest"] for one in result.report["workloads"]]
    assert all(digests)
    assert digests[::2] == digests[1::2]


# The seeds that run by default. Between them they have each kind of fault and each collective.
SAMPLES = {
    "fsdp": (3, 5, 8),
    "hsdp": (4, 10),
    "experts": (1, 6),
    "fsdp-experts": (12,),
    "hsdp-experts": (13,),
}


@pytest.mark.parametrize("way", COLLECTIVES)
def test_each_fault_names_its_replica(shakedown, way, full):
    def one(seed):
        replicas = random.Random(seed).randrange(2, 9) if full else 4
        return trace_fault(shakedown, way, seed, replicas, *CPU, "--timeout", "2s")

    with ThreadPoolExecutor(2) as pool:
        faults = list(pool.map(one, range(200) if full else SAMPLES[way]))
    print(way, len(faults), collections.Counter(fault.split(":")[0] for fault in faults))


def test_healthy_replicas_give_no_finding(shakedown, full):
    replica_steps = collections.Counter()
    cases = [("ddp", "bf16"), ("hsdp-experts", "fp32")]
    cases += [("fsdp", "bf16"), *((way, "exact") for way in COLLECTIVES)] if full else []
    workloads = [
        small_model(way, reduce=reduce, precision="bf16") | {"name": f"{way}-{reduce}"}
        for way, reduce in cases
    ]
    for replicas in range(2, 9) if full else (4,):
        flags = ("--replicas", replicas, "--steps", 300 if full else 6, "--seed", replicas)
        words = ("run", *write_all(shakedown, workloads), *CPU, *flags, "--json")
        result = shakedown(*words, seconds=900)
        assert (result.code, result.findings("workload", "summary")) == (0, []), result.err
        for one in result.report["workloads"]:
            replica_steps[one["name"]] += replicas * one["steps"]
    assert any("only within a bound" in gap for gap in result.report["not_covered"])
    print(replica_steps)


@pytest.mark.parametrize(
    ("way", "reduce", "fault"),
    [
        ("ddp", "bf16", "corrupt-receive:bit=0"),
        ("ddp", "fp32", "corrupt-send:bit=22"),
        ("hsdp", "bf16", "corrupt-send:collective=reduce_scatter"),
        ("fsdp", "fp32", "flip:pass=optimizer"),
    ],
)
def test_floating_point_sums_are_checked_too(shakedown, way, reduce, fault):
    (spec,) = write_all(shakedown, [small_model(way, reduce=reduce)])
    flags = ("--replicas", 4, "--steps", 3, "--seed", 1, "--fail-fast", "--json")
    result = shakedown("run", spec, *CPU, *flags, "--inject", f"{fault},replica=2,layer=head")
    kind = "SILENT_CORRUPTION" if fault.startswith("flip") else "COLLECTIVE_CORRUPTION"
    assert result.only_finding("kind", "replicas") == (kind, [2])


def test_a_stuck_bit_in_an_expert_is_the_devices(shakedown):
    (spec,) = write_all(shakedown, [small_model("hsdp-experts")])
    fault = "stuck:replica=2,layer=net.layers.0.mlp.down_proj,pass=forward,bit=0"
    result = shakedown(
        "run", spec, *CPU, "--replicas", 4, "--steps", 6, "--inject", fault, "--json"
    )
    assert result.only_finding("replicas", "cause", "rate") == ([2], "DEVICE", 1)
    assert result.report["findings"][0]["evidence"]["differing_bits"] == [0]
    assert result.verdicts("replicas") == ["PASS", "PASS", "FAIL", "PASS"]
    assert any("on 3 replicas it ran with 3" in gap for gap in result.report["not_covered"])


def test_rows_beyond_a_replicas_room_are_dropped_and_reported(shakedown):
    # One positive feature sends every token to the same expert.
    layers = [{"linear": {"out": 1}}, "sigmoid", {"experts": {"count": 4, "top": 1, "hidden": 2}}]
    train = {"input": [2], "batch": 17_000, "expert_parallel": 4, "layers": layers}
    (spec,) = write_all(shakedown, [{"name": "skewed", "train": train}])
    result = shakedown("run", spec, *CPU, "--replicas", 4, "--steps", 3, "--seed", 1, "--json")
    assert (result.code, result.findings("summary")) == (0, []), result.err
    assert any("a replica drops those beyond" in gap for gap in result.report["not_covered"])


def test_the_report_compares_all_hosts_with_one(shakedown):
    (spec,) = write_all(shakedown, [small_model("hsdp")])
    name = 'exec "$0" "$@" --node-name "host$((OMPI_COMM_WORLD_RANK % 2))"'
    flags = ("--steps", 12, "--min", "tokens_per_second=1", "--min", "scaling_percent=1e6")
    result = shakedown("run", spec, *CPU, *flags, "--json", under=[*mpirun(4), "sh", "-c", name])
    (one,) = result.report["workloads"]
    trials = [(trial["replicas"], trial["experiment"]) for trial in one["trials"]]
    assert trials[0] == ([0, 2, 1, 3], False)
    assert sorted(trials[-2:]) == [([0, 2], True), ([1, 3], True)]
    assert one["tokens_per_second"] == pytest.approx(4 * 2 * 6 / one["step_ms"] * 1000)
    assert one["shards"] == 2
    assert one["exposed_ms"] > 0
    (summary,) = result.only_finding("summary")
    assert summary.startswith(f"scaling_percent is {one['scaling_percent']:.4g}, below")

"""gemm, memory, collective and copy on the CPU: healthy, with faults, and with bad input."""

import time
from pathlib import Path

import pytest
from harness import wait_until, with_library

SMALL = {
    "gemm": "gemm.size=32",
    "memory": "memory.size=64KiB",
    "collective": "collective.largest=8KiB",
    "copy": "copy.size=64KiB",
}


def run(shakedown, kind, *words, **options):
    flags = ("--backend", "cpu", "--steps", 9, "--seed", 1, "--json")
    return shakedown("run", kind, "--set", SMALL[kind], *flags, *words, **options)


def metrics(result):
    (workload,) = result.report["workloads"]
    assert all(one["value"] > 0 for one in workload["measurements"])
    return sorted((one["metric"], one["replicas"]) for one in workload["measurements"])


def each(metric):
    return [(metric, [replica]) for replica in range(3)]


def links(metric):
    return [(metric, pair) for pair in ([0, 1], [0, 2], [1, 2])]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("gemm", each("tflops")),
        ("memory", each("memory_covered_percent") + each("memory_gbps")),
        ("collective", [("busbw_gbps", [0, 1, 2]), *links("link_gbps")]),
        ("copy", each("d2h_gbps") + each("h2d_gbps") + links("p2p_gbps")),
    ],
)
def test_healthy_replicas_pass_and_are_measured(shakedown, kind, expected):
    result = run(shakedown, kind)
    assert (result.code, result.findings("kind")) == (0, []), result.err
    assert result.report["workloads"][0]["self_test_passed"]
    assert metrics(result) == expected
    assert ("Much of the memory" in str(result.report["not_covered"])) == (kind == "memory")
    assert "peer access" not in str(result.report["not_covered"])


@pytest.mark.parametrize(("precision", "replicas"), [("bf16", 5), ("fp16", 2), ("fp64", 4)])
def test_every_collective_is_exact_at_every_size(shakedown, precision, replicas):
    spec = f"collective={{precision: {precision}, smallest: 20, largest: 20000, factor: 10}}"
    result = run(shakedown, "collective", "--set", spec, "--replicas", replicas)
    assert result.code == 0, result.err
    (workload,) = result.report["workloads"]
    assert len(workload["bandwidths"]) == 6 * 4
    assert workload["transports"] == ["Gloo/TCP"]
    assert ("of 10 links" in str(result.report["not_covered"])) == (replicas == 5)


@pytest.mark.parametrize(
    ("kind", "fault", "replicas", "cause"),
    [
        ("gemm", "flip:step=4,bit=0", 1, "TRANSIENT"),
        ("gemm", "nan:step=4", 1, "TRANSIENT"),
        ("gemm", "stuck:step=0,bit=0", 1, "DEVICE"),
        ("gemm", "stuck:step=4,bit=0", 3, "DEVICE"),
        ("memory", "flip:step=4,layer=inverse_random,bit=61", 1, "TRANSIENT"),
        ("memory", "stuck:step=4,layer=address,bit=61", 2, "DEVICE"),
        ("copy", "stuck:step=4,layer=to_host,bit=3", 3, "DEVICE"),
    ],
)
def test_a_wrong_bit_names_its_replica(shakedown, kind, fault, replicas, cause):
    result = run(
        shakedown, kind, "--inject", f"{fault},replica={replicas - 1}", "--replicas", replicas
    )
    found = result.only_finding("kind", "replicas", "cause", "step")
    assert found == ("SILENT_CORRUPTION", [replicas - 1], cause, 0 if "step=0" in fault else 4)
    (evidence,) = result.only_finding("evidence")
    assert evidence["address"].startswith("0x")
    if "bit=" in fault:
        assert evidence["differing_bits"] == [int(fault.split("bit=")[1])]
    assert result.verdicts("replicas") == ["PASS"] * (replicas - 1) + ["FAIL"]


@pytest.mark.parametrize(
    "fault",
    [
        "corrupt-receive:layer=all_reduce",
        "corrupt-receive:layer=all_to_all",
        "corrupt-send:layer=all_gather",
        "corrupt-send:layer=send_receive",
    ],
)
def test_a_replica_that_spoils_a_collective_is_found(shakedown, fault):
    result = run(shakedown, "collective", "--inject", f"{fault},replica=1", "--replicas", 4)
    assert result.only_finding("kind", "replicas", "cause") == (
        "COLLECTIVE_CORRUPTION",
        [1],
        "DEVICE",
    )


def test_a_wrong_direct_copy_suspects_both_ends_and_fails_their_host(shakedown):
    result = run(shakedown, "copy", "--inject", "stuck:replica=1,layer=to_peer", "--replicas", 2)
    assert result.only_finding("kind", "replicas", "suspects") == ("PEER_TO_PEER", [], [0, 1])
    assert result.verdicts("hosts") == ["FAIL"]


def test_without_peer_access_copies_are_relayed_checked_and_said_to_be(shakedown):
    def gaps(result):
        return [gap for gap in result.report["not_covered"] if gap.startswith("Direct copies")]

    apart = with_library(shakedown, "no-peer-access")
    healthy = run(shakedown, "copy", env=apart)
    assert healthy.code == 0, healthy.err
    assert metrics(healthy) == each("d2h_gbps") + each("h2d_gbps") + links("p2p_gbps")
    assert ["replicas 0, 1, 2 had no peer access" in gap for gap in gaps(healthy)] == [True]
    assert gaps(run(shakedown, "copy")) == []


@pytest.mark.parametrize("replicas", [2, 4])
def test_a_device_that_spoils_relayed_copies_is_one_finding(shakedown, replicas):
    stuck = ("--inject", "stuck:replica=1,layer=to_peer", "--replicas", replicas)
    result = run(shakedown, "copy", *stuck, env=with_library(shakedown, "no-peer-access"))
    assert result.only_finding("cause", "replicas", "suspects") == ("DEVICE", [1], [])


@pytest.mark.parametrize(
    ("kind", "fault", "expected"),
    [
        ("gemm", "broken:", ("LIBRARY_EXECUTION", "DEVICE")),
        ("memory", "crash:step=4,", ("CRASH", "TRANSIENT")),
        ("collective", "hang:step=4,", ("HANG", "TRANSIENT")),
        ("copy", "illegal-access:step=4,", ("ILLEGAL_ACCESS", "TRANSIENT")),
    ],
)
def test_a_replica_that_stops_gets_a_cause(shakedown, kind, fault, expected):
    result = run(shakedown, kind, "--inject", f"{fault}replica=1", "--timeout", "1.5s")
    assert result.only_finding("kind", "cause", "replicas") == (*expected, [1])
    assert result.verdicts("replicas") == ["PASS", "FAIL", "PASS"]


def test_a_slow_device_is_an_outlier(shakedown):
    result = run(shakedown, "gemm", "--inject", "slow:replica=2,factor=10", "--set", "gemm.size=64")
    assert result.only_finding("kind", "replicas") == ("STRAGGLER", [2])


def test_a_replica_whose_links_are_all_slow_is_named(shakedown):
    # The delay is a multiple of the few microseconds that the call keeps its thread busy.
    spec = "collective={operations: [send_receive], smallest: 4KiB, largest: 4KiB}"
    slow = ("--inject", "slow:replica=2,factor=1000", "--replicas", 4, "--steps", 18)
    result = shakedown("run", "collective", "--backend", "cpu", "--set", spec, *slow, "--json")
    assert result.only_finding("kind", "cause", "replicas") == ("STRAGGLER", "LINK", [2])


def test_a_pulsed_run_passes(shakedown):
    result = run(shakedown, "gemm", "--replicas", 3, "--set", "gemm.pulse=1ms")
    assert result.code == 0
    assert metrics(result) == each("tflops")


def busy_ticks(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


def test_a_pulse_rests_every_replica_at_once(shakedown):
    words = ("--backend", "cpu", "--replicas", 2, "--set", "gemm.pulse=700ms")
    process, pids = shakedown.start_long_run("gemm", *words)

    def ticks_in_a_while():
        before = {pid: busy_ticks(pid) for pid in pids}
        time.sleep(0.3)
        return [busy_ticks(pid) - ticks for pid, ticks in before.items()]

    wait_until(lambda: max(ticks_in_a_while()) <= 1)
    wait_until(lambda: min(ticks_in_a_while()) >= 3)
    process.terminate()
    assert shakedown.finish(process).findings("kind") == []


def test_a_collective_of_one_replica_is_never_a_pass(shakedown):
    assert run(shakedown, "collective", "--replicas", 1).code == 3
    beside = shakedown("run", "collective", "mlp", "--backend", "cpu", "--replicas", 1, "--json")
    assert [one["name"] for one in beside.report["workloads"]] == ["mlp"]
    assert "collective: it needs two replicas or more in a group" in beside.report["not_covered"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gemm:\n  size: 8", "w.yaml:2: gemm.size: needs a value from 16"),
        ("gemm: {precision: fp8, k: 100}", "gemm.k: needs a multiple of 16 in fp8"),
        ("gemm: {products: 4}", "gemm.products: needs a multiple of 3"),
        ("gemm: {pulse: 40s}", "would look like a hang"),
        ("units: {pulse: 40s}", "units.pulse: such a long pause would look like a hang"),
        ("memory: {percent: 100}", "memory.percent: needs a value above 0"),
        ("memory: {size: lots}", "memory.size: needs a size such as"),
        ("collective: {smallest: 2M, largest: 1MiB}", "collective.smallest: is more than"),
        ("collective: {operations: [broadcast, broadcast]}", "broadcast is already listed"),
        ("{groups: rails, copy: {}}", "groups: a copy stays within a host"),
        ("train: {input: [4, 6], layers: [{attention: {heads: 4}}]}", "must divide the 6 features"),
        ("train: {input: [6], layers: [{transformer: {heads: 2}}]}", "needs [T, F] but reads [6]"),
    ],
)
def test_bad_input_names_its_place(shakedown, text, message):
    result = shakedown("run", shakedown.write("w.yaml", text), "--backend", "cpu")
    assert result.code == 2
    assert message in result.err

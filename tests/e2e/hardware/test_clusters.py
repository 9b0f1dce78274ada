"""Verdicts on the simulated clusters of tests/clusters, with no floor or count given.

Simulated steps take no time, so the suite gets a number of them. In 21 each GPU meets seven others.
With --full each healthy one runs whole and 100 times, and each fault on 1, 2 and 64
hosts.
"""

import pytest
from cluster_faults import load_cluster
from cluster_model import SHAPES

HEALTHY = sorted(path.stem for path in SHAPES.glob("*.yaml"))
LIKE_OTHERS = ("a100-efa", "a100-infiniband", "h100-roce", "rtx4090")  # Only with --full.

GPU_3 = ["{last} GPU 3"]
PORT_3 = ["{last} mlx5_3:1"]
GPUS = [f"GPU {n}" for n in range(8)]
PORTS = [f"mlx5_{n}:1" for n in range(8)]


def of(host, parts):
    return [f"{host} {part}" for part in parts]


# The fewest hosts that show it, the kind, the parts, and words of the finding.
DEGRADED = {
    "every-gpu-slow": (1, "BELOW_EXPECTED", of("{each}", GPUS), "healthy hardware reaches"),
    "one-gpu-slow": (1, "STRAGGLER", GPU_3, "as long as on like devices"),
    "half-power": (1, "BELOW_EXPECTED", of("{last}", GPUS), "limit is 350 W"),
    "locked-clocks": (1, "BELOW_EXPECTED", of("{each}", GPUS), "as if it were locked"),
    "pcie-x8": (1, "PCIE", GPU_3, "8 of 16 lanes"),
    "pcie-generation": (1, "PCIE", GPU_3, "generation 4 of 5"),
    "nvlink-down": (1, "NVLINK", ["{last} GPU 3 NVLink 2"], "17 of 18"),
    "dead-nvswitch": (1, "NVLINK", ["{last} NVSwitch 0041:23:00.0"], "NVSwitch"),
    "slow-nvlinks": (2, "STRAGGLER", of("{last}", GPUS), "Slow links"),
    "port-down": (1, "NETWORK", PORT_3, "DOWN"),
    "port-half-rate": (1, "NETWORK", PORT_3, "200 Gb/s"),
    "slow-port": (2, "STRAGGLER", PORT_3, "A slow network port"),
    "slow-leaf": (2, "STRAGGLER", ["{leaf} mlx5_3:1"], "A slow leaf switch"),
    "slow-uplinks": (2, "STRAGGLER", ["{leaf} mlx5_3:1"], "A slow leaf switch"),
    "gpudirect-off": (2, "BELOW_EXPECTED", of("{last}", PORTS), "GPUDirect RDMA is off"),
    "acs": (2, "BELOW_EXPECTED", of("{each}", PORTS), "ACS is on"),
    "sockets": (2, "CONFIGURATION", of("{each}", PORTS), "NCCL used sockets"),
    "ecc-error": (1, "ECC", GPU_3, "before the run"),
    "xid-79": (1, "GPU_LOST", GPU_3, "Xid 79"),
    "seven-gpus": (1, "GPU_LOST", ["{last} GPU 0003:13:00.0"], "7 GPUs on a board made for 8"),
}


def pytest_generate_tests(metafunc):
    full = metafunc.config.getoption("--full")
    if "seeds" in metafunc.fixturenames:
        tens = [range(first, first + 10) for first in range(0, 100, 10)]
        metafunc.parametrize("shape", [one for one in HEALTHY if full or one not in LIKE_OTHERS])
        metafunc.parametrize("seeds", tens if full else [range(1)], ids=lambda one: one.start)
    if "fault" in metafunc.fixturenames:
        cases = [
            (name, count)
            for name, (fewest, *_) in DEGRADED.items()
            for count in ((1, 2, 64) if full else (fewest,))
            if count >= fewest
        ]
        metafunc.parametrize(("fault", "count"), cases)


def measurements(result, workload, metric):
    (own,) = (one for one in result.report["workloads"] if one["name"] == workload)
    return [one for one in own["measurements"] if one["metric"] == metric]


def test_every_degraded_cluster_has_its_verdict_here():
    assert {path.stem for path in SHAPES.glob("degraded/*.yaml")} == set(DEGRADED)


@pytest.mark.long
def test_a_healthy_cluster_passes(simulation, shape, seeds, full):
    simulation.build(load_cluster(shape, 3 if shape == "nvl72" and not full else None))
    for seed in seeds:
        result = simulation.run("acceptance", "--steps", 21 if full else 6, seed=seed)
        assert (result.code, result.findings("summary")) == (0, []), f"seed {seed}: {result.err}"
        for workload, metric in (("gemm", "tflops"), ("memory", "memory_gbps")):
            assert all("floor" in one for one in measurements(result, workload, metric))


def test_a_degraded_cluster_fails_and_names_the_part(simulation, fault, count, full):
    _, kind, parts, words = DEGRADED[fault]
    simulation.build(load_cluster(f"degraded/{fault}", count))
    result = simulation.run("acceptance", "--steps", 21 if full or "nvlinks" in fault else 6)
    if (fault, count) == ("seven-gpus", 1):  # Only another host could show its address.
        parts = ["{last} GPU (missing)"]
    names = [f"node{n + 1}" for n in range(count)]
    wanted = {
        part.format(last=names[-1], each=name, leaf=names[min(n, 31)])
        for part in parts
        for n, name in enumerate(names)
    }
    found, named, *texts = result.only_finding("kind", "parts", "summary", "explanation")
    assert (found, set(named)) == (kind, wanted)
    assert words in " ".join(texts)
    at_fault = {part.split()[0] for part in wanted}
    assert set(simulation.shakedown.hostfiles()[0]) == set(names) - at_fault


@pytest.mark.parametrize(
    ("name", "like", "workload", "parts"),
    [
        # NCCL would stripe over both ports of the switch, and so hide the slow one.
        ("slow-port", "a100-infiniband", "rails", ["node2 mlx5_3:1"]),
        ("slow-port", "v100-cube-mesh", "rails", ["node2 mlx5_3:1"]),
        ("slow-port", "h100-virtual", "rails", ["node2 mlx5_3:1"]),
        ("slow-port", "h100-efa", "rails", of("node2", [f"rdmap{n}s0:1" for n in range(4)])),
        ("gpudirect-off", "h100-virtual", "rails", of("node2", PORTS)),
        ("nvlink-down", "v100-cube-mesh", "mlp", ["node2 GPU 1 NVLink 3", "node2 GPU 3 NVLink 2"]),
    ],
)
def test_a_fault_is_found_in_other_shapes_too(simulation, name, like, workload, parts):
    simulation.shakedown.write("rails", "{groups: rails, steps: 6, collective: {}}")
    result = simulation.build(load_cluster(f"degraded/{name}", like=like)).run(workload)
    (named,) = result.only_finding("parts")
    assert sorted(named) == parts


@pytest.mark.parametrize("shape", ["t4", "v100-cube-mesh"])
def test_a_plain_run_without_bf16_runs_its_main_loads_in_fp16(simulation, shape):
    result = simulation.build(load_cluster(shape, 1)).run("--steps", 6)
    fitted = {one["name"]: one["fitted"] for one in result.report["workloads"]}
    assert result.code == 0, result.err
    assert (fitted["resnet34"], fitted["gemm"]) == ("train.precision=fp16", "gemm.precision=fp16")


def test_a_plain_run_fails_slow_gpus_and_min_overrides_the_floor_downwards(simulation):
    simulation.build(load_cluster("degraded/half-power", 1))
    assert simulation.run("--steps", 6).only_finding("kind") == ("BELOW_EXPECTED",)
    lowered = simulation.run("--steps", 6, "--min", "gemm.tflops=300")
    assert (lowered.code, lowered.findings("severity")) == (0, [("WARNING",)])
    assert {one["floor"] for one in measurements(lowered, "gemm", "tflops")} == {300}
    raised = simulation.run("gemm", "--steps", 6, "--min", "tflops=500")
    assert ("ERROR", ["node1 GPU 0"]) in raised.findings("severity", "parts")
    assert all("350 W" in text for (text,) in raised.findings("explanation"))


def test_a_gpu_that_heat_slows_is_one_finding(simulation):
    hosts = load_cluster("degraded/every-gpu-slow", 1)
    hosts[0].gpus = hosts[0].gpus[:1]
    hosts[0].nvswitches, hosts[0].gpus[0].nvlinks, hosts[0].ports = [], [], []
    hosts[0].gpus[0].throttle = 0x20
    result = simulation.build(hosts).run("gemm", "--duration", "1s")
    assert result.only_finding("kind") == ("THERMAL",)


@pytest.mark.parametrize(("speed", "code"), [(1, 0), (0.55, 1)])
def test_an_unknown_model_is_held_to_the_clock_that_it_had(simulation, speed, code):
    hosts = load_cluster("h100-infiniband", 1)
    for gpu in hosts[0].gpus:
        gpu.name, gpu.speed = "NVIDIA H900", speed
    result = simulation.build(hosts).run("gemm", "--duration", "4s", env={"STAND_IN_PACED": "1"})
    assert result.code == code, result.err
    at_its_clock = 132 * 4096 * 1440e-6
    assert measurements(result, "gemm", "tflops")[0]["expected"] == pytest.approx(
        0.88 * at_its_clock
    )


def test_a_slow_node_is_told_by_its_bus_bandwidth_alone(simulation):
    sums = "collective={operations: [all_reduce]}"
    hosts = load_cluster("h100-infiniband", 4)
    hosts[3].nvlink_speed = 0.55
    simulation.build(hosts)
    for groups in ("node", "pairs"):
        result = simulation.run(
            "collective", "--steps", 6, "--set", sums, "--set", f"groups={groups}"
        )
        assert result.only_finding("kind", "hosts") == ("STRAGGLER", ["node4"])


def test_the_report_has_the_topology_the_ratios_and_what_was_not_covered(simulation):
    hosts = load_cluster("nvl72", 2)
    result = simulation.build(hosts).run("acceptance", "--steps", 6)
    topology = result.report["devices"][1]["topology"]
    assert topology["nearest_ports"] == ["mlx5_1:1"]
    assert (len(topology["nvlinks"]), topology["pci"]["numa_node"]) == (18, 0)
    assert len({one["topology"]["clique"] for one in result.report["devices"]} - {""}) == 1
    (bus,) = measurements(result, "collective-bf16", "busbw_gbps")
    assert (bus["path"], bus["limit"]) == ("NVLink", 900)
    assert bus["ratio"] == pytest.approx(bus["value"] / bus["expected"])
    assert f"{bus['value']:.0f} {bus['expected']:.0f} {bus['ratio']:.2f}" in " ".join(
        result.err.split()
    )
    sizes = {
        one["name"]: max(int(row["bytes"]) for row in one["bandwidths"])
        for one in result.report["workloads"]
        if one["bandwidths"]
    }
    assert set(sizes.values()) == {4 << 30}
    assert {"collective-node-bf16", "collective-bf16"} < set(sizes)
    gaps = "\n".join(result.report["not_covered"])
    assert "fp4" in gaps
    assert "The speed of some network ports" in gaps


def test_sockets_on_purpose_pass_with_their_speed_not_covered(simulation):
    simulation.build(load_cluster("degraded/sockets"))
    result = simulation.run("collective", "--steps", 3, "--set", "nccl.NCCL_IB_DISABLE=1")
    assert (result.code, result.findings("kind")) == (0, [])
    assert any("NCCL settings of its own" in gap for gap in result.report["not_covered"])


def test_a_sharded_model_is_fitted_again_for_the_replicas_that_are_left(simulation):
    simulation.build(load_cluster("t4"))
    faults = [word for n in range(3) for word in ("--inject", f"flip:replica={n},step={3 * n}")]
    result = simulation.run("llama-fsdp", "--steps", 9, "--no-diagnose", *faults)
    assert result.findings("replicas") == [([0],), ([1],), ([2],)]
    assert result.verdicts("replicas") == ["FAIL"] * 3 + ["PASS"] * 5
    gap = "The whole of llama-fsdp: on 5 replicas it ran with train.layers"
    assert any(one.startswith(gap) for one in result.report["not_covered"]), result.err

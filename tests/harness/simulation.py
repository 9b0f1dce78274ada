"""Runs the real workers and coordinator on a simulated cluster, one worker for each host."""

import json
import random
import shutil
from collections import Counter

from harness import use_stand_in_gpus
from host_files import write_host

NOISE = 0.03  # Of each part, for a whole run. The stand-in adds as much to each step.
LANE_GBPS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938}
PLUG_INS = {"infiniband": "NET/IB", "roce": "NET/IB", "efa": "NET/Libfabric"}


def device_info(gpu, uuid, index, part):
    share = part.get("memory_share", 1)
    return {
        "device": uuid,
        "model": gpu.name + (f" MIG {part['profile']}" if part else ""),
        "pci": gpu.pci.address,
        "index": index,
        "architecture": gpu.architecture,
        "memory_bytes": int(gpu.memory_gib * share * 2**30),
        "libraries": {"cuda_driver": "12.9", "cuda": "12.9", "cudnn": "9.10.2", "nccl": "2.27.5"},
        "limits": {
            "multiprocessors": part.get("multiprocessors", gpu.multiprocessors),
            "sm_mhz": gpu.sm_mhz,
            "memory_mhz": gpu.memory_mhz,
            "memory_bus_bits": int(gpu.memory_bus_bits * share),
            "gpudirect_rdma": gpu.datacenter,
            "is_slice": bool(part),
        },
    }


def deal_ports(host, noise):
    """The fabric ports near each GPU, and those that are its own."""
    per_switch = host.shape.get("gpus_per_switch", 1)
    fabric = [port for port in host.ports if port.fabric]
    dealt = []
    for index, gpu in enumerate(host.gpus):
        near = [port for port in fabric if port.pci.root == gpu.pci.root]
        first, end = ((index % per_switch + n) * len(near) // per_switch for n in (0, 1))
        working = [port for port in fabric if port.up]
        own = [port for port in near[first : max(end, first + 1)] if port.up] or working[:1]
        dealt.append(([port for port in near if port.up] or own, own))
    sharers = Counter(port.adapter for _, own in dealt for port in own)
    speeds = {
        port.adapter: {
            "name": f"{port.adapter}:1",
            "leaf": port.leaf,
            "gbps": port.gigabits / 8 * port.speed * noise(),
            "uplink": port.uplink,
            "sharers": sharers[port.adapter],
        }
        for port in fabric
    }
    return [[[speeds[port.adapter] for port in ports] for ports in both] for both in dealt]


def speeds_of(host, number, first, noise):
    """As tests/stand_ins/simulated_cluster.h has them. `first` is the number of its first GPU."""
    shape, healthy, part = host.shape, host.shape["healthy"], host.shape.get("slice", {})
    nvlink = shape.get("nvlink", {})
    present = [gpu for gpu in host.gpus if gpu.present == "yes"]
    numbers = {gpu.pci.address: first + index for index, gpu in enumerate(present)}
    whole_rate = nvlink.get("links", 6) * nvlink.get("gbps", 1)
    sockets = "nics" not in shape or host.environment.get("NCCL_IB_DISABLE") == "1"
    index = 0
    for gpu, (near, own) in zip(host.gpus, deal_ports(host, noise), strict=True):
        for uuid in (gpu.slices or [gpu.uuid]) if gpu.present == "yes" else []:
            link = nvlink.get("gbps", 0) * host.nvlink_speed * noise()
            ends = Counter(one.remote if one.kind == "gpu" else "" for one in gpu.nvlinks if one.up)
            speed = gpu.speed * noise()
            sms = part.get("multiprocessors", gpu.multiprocessors) / gpu.multiprocessors
            pcie = LANE_GBPS[gpu.pci.generation] * gpu.pci.width
            uplink = LANE_GBPS[shape.get("uplink_generation", 5)] * 16
            yield {
                "info": json.dumps(device_info(gpu, uuid, index, part)),
                "uuid": uuid,
                "model": gpu.name,
                "host": number,
                "clique": gpu.clique or 0,
                "tflops": {name: rate * sms * speed for name, rate in healthy["tflops"].items()},
                "memory_gbps": healthy["memory_gbps"] * part.get("memory_share", 1) * speed,
                "pcie_gbps": pcie,
                "host_gbps": healthy.get("host_gbps", 0.86 * min(pcie, uplink)) * noise(),
                "uplink_sharers": shape.get("gpus_per_switch", 1),
                "pcie_switch": gpu.pci.root if len(gpu.pci.bridges) > 1 else "",
                "numa_node": gpu.pci.numa_node,
                "peer_access": gpu.datacenter and not part,
                "acs": gpu.pci.acs,
                "switch_gbps": ends[""] * link,
                "nvlink_gbps": [[numbers[to], n * link] for to, n in ends.items() if to in numbers],
                "all_reduce_share": healthy.get("all_reduce_gbps", 0) / whole_rate,
                "near_ports": near,
                "own_ports": own,
                "network": "NET/Socket" if sockets else PLUG_INS[shape["nics"]["network"]],
                "gpudirect": host.gpudirect and gpu.datacenter,
                "is_slice": bool(part),
            }
            index += 1


class Simulation:
    def __init__(self, shakedown):
        self.shakedown = shakedown
        use_stand_in_gpus(shakedown, "simulated-gpu")
        self.place = shakedown.directory / "cluster"
        shakedown.environment["STAND_IN_CLUSTER"] = str(self.place)
        self.hosts = []

    def build(self, hosts):
        self.hosts = [
            (host, write_host(host, self.place / host.name) | host.environment) for host in hosts
        ]
        return self

    def write_speeds(self, seed):
        draws = random.Random(seed)
        speeds = []
        for number, (host, _) in enumerate(self.hosts):
            speeds += speeds_of(
                host, number, len(speeds), lambda: draws.uniform(1 - NOISE, 1 + NOISE)
            )
        (self.place / "speeds.json").write_text(json.dumps(speeds))
        shutil.rmtree(self.place / "trials", ignore_errors=True)
        (self.place / "trials").mkdir()

    def run(self, *words, seed=1, seconds=300, env=None):
        """Returns rank 0's result."""
        self.write_speeds(seed)
        processes = []
        for rank, (host, own) in enumerate(self.hosts):
            meeting = ["--rendezvous", "meeting", "--ranks", len(self.hosts), "--rank", rank]
            flags = ["--node-name", host.name, "--seed", seed, "--json"]
            flags += meeting if len(self.hosts) > 1 else []
            variables = own | {"STAND_IN_HOST": str(rank)} | (env or {})
            processes.append(self.shakedown.start("run", *words, *flags, env=variables))
        first, *_ = [self.shakedown.finish(process, seconds) for process in processes]
        return first

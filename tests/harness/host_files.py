"""Writes a simulated host as a worker reads it: NVML's answers, sysfs, device files and kmsg."""

import os
import shutil
import struct
from collections import defaultdict
from pathlib import Path

GIGATRANSFERS = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0}
REMOTE_TYPES = {"gpu": 0, "switch": 2, "none": 255}
HIDDEN = "ffffffff:ff:ff.0"
HEALTHY_FABRIC = 0xAA
LINK_COUNTERS = ("link_downed", "link_error_recovery", "symbol_error", "port_rcv_errors")
HARDWARE_COUNTERS = {
    "infiniband": (),
    "roce": ("local_ack_timeout_err", "packet_seq_err"),
    "efa": ("rx_drops", "retrans_timeout_events"),
}


def memory_values(gpu, generation):
    if not gpu.datacenter:
        return {}
    values = {"ecc": 1, "default_ecc": 1, "corrected": 0, "uncorrected": gpu.uncorrected}
    if generation < 8:
        return values | {"retirement_pending": 0, "field29": 0, "field30": 0}
    return values | {"remap_pending": 0, "remap_failed": 0, "sram_threshold": 0, "unrepairable": 0}


def nvlink_values(gpu, generation, absent):
    fields = (208, 215, 219, 221) if generation >= 10 else (161, 162, 163)
    values = {f"field{field}": 0 for field in fields}
    for number, link in enumerate(gpu.nvlinks):
        values[f"nvlink{number}"] = int(link.up and link.remote not in absent)
        values[f"remote_type.{number}"] = REMOTE_TYPES[link.kind]
        values[f"remote.{number}"] = link.remote or HIDDEN
    if generation >= 9 and any(link.kind == "switch" for link in gpu.nvlinks):
        values |= {"fabric_state": 3, "fabric_status": 0, "fabric_mask": HEALTHY_FABRIC}
        values |= {"cluster": gpu.clique or 0, "clique": 32766}
    return values


def nvml_values(host):
    """By UUID and key, for tests/stand_ins/nvml.cc. Every GPU is under load."""
    present = [gpu for gpu in host.gpus if gpu.present == "yes"]
    absent = {gpu.pci.address for gpu in host.gpus if gpu.present != "yes"}
    values = {"system": {"init": 0, "driver": "580.95.05", "gpus": len(present)}}
    for gpu in present:
        generation = int(float(gpu.architecture))
        values[gpu.uuid] = {
            "serial": gpu.uuid[4:].replace("-", ""),
            "name": gpu.name.replace(" ", "_"),
            "vbios": "96.00",
            "mig": int(bool(gpu.slices)),
            "max_mhz": gpu.sm_mhz,
            "max_memory_mhz": gpu.memory_mhz,
            "pci": gpu.pci.address,
            "celsius": 62,
            "field82": 58,
            "slowdown_celsius": 89,
            "milliwatts": round(gpu.limit_watts * 1000),
            "limit_milliwatts": round(gpu.limit_watts * 1000),
            "default_milliwatts": round(gpu.default_watts * 1000),
            "mhz": round(gpu.loaded_mhz),
            "memory_mhz": gpu.memory_mhz,
            "throttle": gpu.throttle,
            "performance_state": 0 if gpu.datacenter else 2,
            "generation": gpu.pci.generation,
            "max_generation": gpu.pci.max_generation,
            "width": gpu.pci.width,
            "max_width": gpu.pci.max_width,
            "virtualization": int(bool(host.shape.get("virtual"))),
            **dict.fromkeys(("replays", "inforom", "field230", "process", "xid"), 0),
            **memory_values(gpu, generation),
            **nvlink_values(gpu, generation, absent),
        }
        values |= {uuid: {"parent": gpu.uuid, "process": 0} for uuid in gpu.slices}
    return values


class Tree:
    """Files that are alike are hard links, which cost less. To change one, replace it."""

    def __init__(self, root):
        self.root = root
        self.first_with = {}

    def write(self, folder, files):
        os.makedirs(f"{self.root}/{folder}", exist_ok=True)
        for name, content in files.items():
            path = f"{self.root}/{folder}/{name}"
            data = content if isinstance(content, bytes) else f"{content}\n".encode()
            if data in self.first_with:
                os.link(self.first_with[data], path)
            else:
                Path(path).write_bytes(data)
                self.first_with[data] = path

    def link(self, path, target):
        os.symlink("../" * path.count("/") + target, f"{self.root}/{path}")


def folder_of(pci):
    return "/".join(["sys/devices", pci.root, *pci.bridges, pci.address])


def link_files(devices, is_their_link):
    """A bridge is as good as the best device below it."""
    max_generation = max(pci.max_generation for pci in devices)
    max_width = max(pci.max_width for pci in devices)
    generation = max(pci.generation for pci in devices) if is_their_link else max_generation
    return {
        "current_link_speed": f"{GIGATRANSFERS[generation]} GT/s PCIe",
        "max_link_speed": f"{GIGATRANSFERS[max_generation]} GT/s PCIe",
        "current_link_width": max(pci.width for pci in devices) if is_their_link else max_width,
        "max_link_width": max_width,
    }


def write_device(tree, pci, driver, kind, product, *, reachable=True):
    files = link_files([pci], is_their_link=True) | {
        "uevent": f"DRIVER={driver}\nPCI_CLASS={kind}\nPCI_ID={product}",
        "numa_node": pci.numa_node,
        "config": (b"\0" if reachable else b"\xff") * 64,
    }
    tree.write(folder_of(pci), files)
    tree.link(f"sys/bus/pci/devices/{pci.address}", folder_of(pci))


def write_bridges(tree, devices):
    below = defaultdict(list)
    for pci in devices:
        for depth in range(len(pci.bridges)):
            below[(pci.root, *pci.bridges[: depth + 1])].append(pci)
    for path, theirs in below.items():
        control = 0x1D if any(pci.acs for pci in theirs) else 0
        config = bytes(256) + struct.pack("<IHH", 0x1000D, 0x1F, control)
        files = link_files(theirs, is_their_link=path[-1] == theirs[0].bridges[-1])
        tree.write("/".join(["sys/devices", *path]), files | {"config": config})


def write_port(tree, number, port):
    efa = port.network == "efa"
    driver, product = ("efa", "1D0F:EFA1") if efa else ("mlx5_core", "15B3:1021")
    write_device(
        tree, port.pci, driver, "20700" if port.network == "infiniband" else "20000", product
    )
    adapter = f"sys/class/infiniband/{port.adapter}"
    layer = {"infiniband": "InfiniBand", "roce": "Ethernet", "efa": "Unspecified"}[port.network]
    files = {
        "state": "4: ACTIVE" if port.up else "1: DOWN",
        "phys_state": "5: LinkUp" if port.up else "2: Polling",
        "rate": f"{port.gigabits:g} Gb/sec (4X)" if port.up else "10 Gb/sec (4X SDR)",
        "link_layer": layer,
    }
    tree.write(f"{adapter}/ports/1", files)
    if not efa:
        tree.write(f"{adapter}/ports/1/counters", dict.fromkeys(LINK_COUNTERS, 0))
    if counters := HARDWARE_COUNTERS[port.network]:
        tree.write(f"{adapter}/ports/1/hw_counters", dict.fromkeys(counters, 0))
    tree.link(f"{adapter}/device", folder_of(port.pci))
    tree.write(f"{folder_of(port.pci)}/infiniband_verbs/uverbs{number}", {})
    tree.write("dev/infiniband", {f"uverbs{number}": ""})


def write_host(host, directory):
    """Replaces `directory`, and returns the environment of the host's worker."""
    directory = Path(directory)
    shutil.rmtree(directory, ignore_errors=True)
    tree = Tree(directory)
    tree.write("sys/bus/pci/devices", {})
    listed = [gpu for gpu in host.gpus if gpu.present != "no"]
    for number, gpu in enumerate(listed):
        write_device(tree, gpu.pci, "nvidia", "30200", "10DE:2330", reachable=gpu.present == "yes")
        tree.write("dev", {f"nvidia{number}": ""})
    for switch in host.nvswitches:
        write_device(tree, switch, "nvidia-nvswitch", "68000", "10DE:22A3")
    for number, port in enumerate(host.ports):
        write_port(tree, number, port)
    write_bridges(tree, [one.pci for one in listed + host.ports] + host.nvswitches)
    # The proprietary kernel module has no DMA-BUF.
    tree.write("sys/module/nvidia", {"taint": "POE"})
    if host.gpudirect:
        tree.write("sys/module/nvidia_peermem", {"version": "580.95.05"})
    # With CAP_IPC_LOCK, so that this machine's own limit on locked memory does not matter.
    tree.write("proc/self", {"status": "CapEff:\t0000000000004000"})
    log = enumerate(["Linux version 6.8.0", *host.kernel_log])
    tree.write("dev", {"kmsg": "\n".join(f"4,{n},{n * 1000000},-;{text}" for n, text in log)})
    values = nvml_values(host)
    lines = (f"{who} {key} {value}" for who, own in values.items() for key, value in own.items())
    tree.write(".", {"nvml.txt": "\n".join(lines)})
    # Ranks of one machine that see the same GPUs would share them out.
    visible = [one for gpu in listed if gpu.present == "yes" for one in gpu.slices or [gpu.uuid]]
    return {
        "STAND_IN_NVML": str(directory / "nvml.txt"),
        "SHAKEDOWN_HOST_ROOT": str(directory),
        "CUDA_VISIBLE_DEVICES": ",".join(visible),
    }

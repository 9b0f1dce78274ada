"""The hardware of a simulated cluster, as a file in tests/clusters describes it."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

import yaml

SHAPES = Path(__file__).resolve().parent.parent / "clusters"

# The links between the GPUs of a DGX-1V. A pair that is listed twice has two.
CUBE_MESH = "01 02 03 03 04 04 12 12 13 15 15 23 23 26 37 45 46 47 47 56 56 57 67 67"


@dataclass
class Pci:
    address: str
    root: str
    bridges: list  # Addresses, from the root port down.
    numa_node: int
    generation: int  # Under load.
    width: int
    max_generation: int  # Of this device in this slot.
    max_width: int
    acs: bool = False  # Its bridges redirect traffic between devices.


@dataclass
class NvLink:
    kind: str  # gpu or switch; none for a link that leads nowhere.
    remote: str  # A PCI address.
    up: bool = True


@dataclass
class Gpu:
    uuid: str
    name: str
    pci: Pci
    architecture: str
    multiprocessors: int
    sm_mhz: int  # The highest.
    loaded_mhz: int
    memory_mhz: int
    memory_bus_bits: int
    memory_gib: int
    default_watts: int
    limit_watts: int
    datacenter: bool  # It has ECC and GPUDirect.
    nvlinks: list = field(default_factory=list)
    clique: int | None = None  # In a rack that NVLink joins.
    slices: list = field(default_factory=list)  # The UUIDs of its MIG slices.
    throttle: int = 4  # NVML's reasons under load.
    uncorrected: int = 0
    speed: float = 1  # Of its SMs and its memory, beside a healthy one's.
    present: str = "yes"  # Or "no", or "unreachable" if the bus still lists it.


@dataclass
class Port:
    adapter: str  # Each has one port.
    network: str  # infiniband, roce or efa.
    gigabits: float
    pci: Pci
    up: bool = True
    fabric: bool = True  # Else it is for storage or management.
    leaf: str = ""
    speed: float = 1  # What it carries, whatever rate it reports,
    uplink: float = 1  # and the share of that which gets to another leaf switch.


@dataclass
class Host:
    name: str
    shape: dict  # Its entry in the file.
    gpus: list
    ports: list
    nvswitches: list  # Of Pci.
    kernel_log: list = field(default_factory=list)  # Messages from before the run.
    environment: dict = field(default_factory=dict)
    gpudirect: bool = True  # nvidia-peermem is loaded.
    nvlink_speed: float = 1


class Bus:
    """Gives out addresses. Each PCIe switch, or each GPU without one, has a root complex."""

    def __init__(self, shape):
        self.shape = shape
        self.slots = itertools.count()

    def place(self, group, generation=None, width=16):
        groups = self.shape["gpus"] // self.shape.get("gpus_per_switch", 1)
        domain = f"{group:04x}"
        bus = 0x10 + next(self.slots)
        bridges = [f"{domain}:00:01.0"]
        if "gpus_per_switch" in self.shape and group < groups:
            bridges += [f"{domain}:01:00.0", f"{domain}:02:{bus % 32:02x}.{bus // 32}"]
        if self.shape.get("virtual"):  # A hypervisor shows no bridges.
            bridges = []
        link = (generation or self.shape["pcie_generation"], width)
        numa_node = 2 * group // groups % 2
        return Pci(f"{domain}:{bus:02x}:00.0", f"pci{domain}:00", bridges, numa_node, *link, *link)


def make_gpu(shape, bus, host, index):
    uuid = f"{host:08x}-0000-0000-0000-{index:012x}"
    pci = bus.place(index // shape.get("gpus_per_switch", 1), width=shape.get("pcie_width", 16))
    pci.max_width = shape.get("reported_max_width", pci.width)
    gpu = Gpu(f"GPU-{uuid}", pci=pci, limit_watts=shape["gpu"]["default_watts"], **shape["gpu"])
    gpu.slices = [f"MIG-{uuid[:9]}{n + 1:04x}{uuid[13:]}" for n in range(shape.get("slices", 0))]
    if "hosts_per_rack" in shape:
        gpu.clique = host // shape["hosts_per_rack"] + 1
    return gpu


def wire(host):
    nvlink = host.shape.get("nvlink", {})
    pairs = []
    if nvlink.get("wiring") == "cube_mesh":
        pairs = [(int(pair[0]), int(pair[1])) for pair in CUBE_MESH.split()]
    if nvlink.get("wiring") == "bridges":
        pairs = [(one, one + 1) for one in range(0, nvlink["bridged"], 2)] * nvlink["links"]
    for one, other in pairs:
        host.gpus[one].nvlinks.append(NvLink("gpu", host.gpus[other].pci.address))
        host.gpus[other].nvlinks.append(NvLink("gpu", host.gpus[one].pci.address))
    for gpu in host.gpus:
        if nvlink.get("wiring") == "switches":
            # The switches of a rack are not on any host's bus.
            ends = [one.address for one in host.nvswitches] or [""]
            gpu.nvlinks = [NvLink("switch", ends[n % len(ends)]) for n in range(nvlink["links"])]
        spare = nvlink.get("connectors", 0) - len(gpu.nvlinks)
        gpu.nvlinks += [NvLink("none", "", up=False) for _ in range(spare)]


def make_ports(shape, bus, host):
    groups = shape["gpus"] // shape.get("gpus_per_switch", 1)
    ports = []
    if nics := shape.get("nics"):
        for n in range(nics["count"]):
            name = f"rdmap{n}s0" if nics["network"] == "efa" else f"mlx5_{n}"
            pci = bus.place(n * groups // nics["count"], nics.get("pcie_generation"))
            leaf = f"{host // nics.get('hosts_per_leaf', 32)}.{n}"
            ports.append(Port(name, nics["network"], nics["gigabits"], pci, leaf=leaf))
    for n, other in enumerate(shape.get("other_nics", [])):
        ports.append(Port(f"mlx5_{len(ports)}", pci=bus.place(groups + n), fabric=False, **other))
    return ports


def make_host(shape, number):
    bus = Bus(shape)
    gpus = [make_gpu(shape, bus, number, index) for index in range(shape["gpus"])]
    ports = make_ports(shape, bus, number)
    switches = [bus.place(0x40 + n) for n in range(shape.get("nvlink", {}).get("switches", 0))]
    host = Host(f"node{number + 1}", shape, gpus, ports, switches)
    wire(host)
    return host


def read_shapes(name):
    """A file has one kind of host, with changes to another file's, or mixes those of others."""
    shape = yaml.safe_load((SHAPES / f"{name}.yaml").read_text())
    if "mix" in shape:
        return [one for other in shape["mix"] for one in read_shapes(other)[0]], shape
    if "like" in shape:
        shape = read_shapes(shape["like"])[1] | shape
    return [shape], shape


def make_hosts(name, count=None):
    shapes, whole = read_shapes(name)
    count = count or whole["hosts"]
    return [make_host(shapes[n * len(shapes) // count], n) for n in range(count)]

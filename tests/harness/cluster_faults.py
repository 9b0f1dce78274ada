"""The `faults` of a file in tests/clusters. Each changes a host's hardware, and nothing else."""

from cluster_model import make_hosts, read_shapes

LOCKED_CLOCKS = 2  # NVML's reason.


def slow_gpus(host, speed, gpu=None):
    for one in host.gpus if gpu is None else [host.gpus[gpu]]:
        one.speed = speed


def power_limit(host, share, speed):
    slow_gpus(host, speed)
    for gpu in host.gpus:
        gpu.limit_watts *= share
        gpu.loaded_mhz *= speed


def locked_clocks(host, speed):
    slow_gpus(host, speed)
    for gpu in host.gpus:
        gpu.loaded_mhz *= speed
        gpu.throttle = LOCKED_CLOCKS


def pcie(host, gpu, width=None, generations=0):
    link = host.gpus[gpu].pci
    link.width = width or link.width
    link.generation += generations


def acs(host):
    for device in host.gpus + host.ports:
        device.pci.acs = True


def nvlink_down(host, gpu, link):
    own = host.gpus[gpu].nvlinks[link]
    own.up = False
    for other in host.gpus:
        back = [one for one in other.nvlinks if one.remote == host.gpus[gpu].pci.address]
        if other.pci.address == own.remote:
            back[0].up = False


def slow_nvlinks(host, speed):
    host.nvlink_speed = speed


def dead_nvswitch(host, switch):
    for link in (link for gpu in host.gpus for link in gpu.nvlinks):
        link.up = link.up and link.remote != host.nvswitches[switch].address


def port_down(host, port):
    host.ports[port].up = False


def port_rate(host, port, share):
    host.ports[port].gigabits *= share


def slow_port(host, port, speed):
    host.ports[port].speed = speed


def slow_leaf(host, leaf, speed=1, uplink=1):
    for port in host.ports:
        if port.leaf.startswith(leaf):
            port.speed, port.uplink = speed, uplink


def no_gpudirect(host):
    host.gpudirect = False


def variable(host, name, value):
    host.environment[name] = str(value)


def uncorrectable_error(host, gpu):
    host.gpus[gpu].uncorrected = 1


def xid(host, gpu, number, text):
    bus = host.gpus[gpu].pci.address.removesuffix(".0")
    host.kernel_log.append(f"NVRM: Xid (PCI:{bus}): {number}, pid='<unknown>', {text}")


def missing_gpu(host, gpu):
    host.gpus[gpu].present = "no"


FAULTS = {
    fault.__name__: fault
    for fault in (
        *(slow_gpus, power_limit, locked_clocks, pcie, acs, nvlink_down, slow_nvlinks),
        *(dead_nvswitch, port_down, port_rate, slow_port, slow_leaf, no_gpudirect, variable),
        *(uncorrectable_error, xid, missing_gpu),
    )
}


def load_cluster(name, count=None, *, like=None):
    """Faults strike the last host, or all. `like` puts them into another file's hardware."""
    hosts = make_hosts(like or name, count)
    for fault in read_shapes(name)[1].get("faults", []):
        settings = dict(fault)
        strike = FAULTS[settings.pop("kind")]
        for host in hosts if settings.pop("everywhere", False) else hosts[-1:]:
            strike(host, **settings)
    return hosts

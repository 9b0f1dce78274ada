"""Reports and fleets for the web page, with more faults than a test can cause."""

import random
from datetime import UTC, datetime

from clients import generated
from stand_in_service import as_served

MODEL = "NVIDIA H100 80GB HBM3"
NOW = 1_798_761_600
DAY = 86_400
RUN = "20261231-120000-3f9a"


def days_ago(days):
    return datetime.fromtimestamp(NOW - days * DAY, UTC).isoformat()


def board(number, host):
    return {
        "device": f"GPU-{number:08x}-5c1e-4b7a-9d02-0123456789ab",
        "serial": str(1_654_320_000_000 + number),
        "model": MODEL,
        "host": host,
        "index": number % 8,
        "pci": f"0000:{0x18 + 16 * (number % 8):02x}:00.0",
    }


def make_report(hosts, bad=()):
    """Each host has 8 GPUs. GPU 3 of each of the `bad` hosts is to be replaced."""
    devices = [board(n, hosts[n // 8]) for n in range(8 * len(hosts))]
    speed = {"metric": "tflops", "value": 655, "floor": 478, "expected": 664, "replicas": [1]}
    return {
        "run_id": RUN,
        "title": "acceptance",
        "version": "0.1.0",
        "started": days_ago(1),
        "seconds": 612,
        "command": ["shakedown", "submit", "acceptance", "--expect-gpus", str(len(devices))],
        "verdict": "FAIL" if bad else "PASS",
        "hosts": [{"host": one, "verdict": "FAIL" if one in bad else "PASS"} for one in hosts],
        "devices": devices,
        "replicas": [
            {"replica": n, "host": one["host"], "device": one["device"], "backend": "cuda"}
            | {"verdict": "PASS"}
            for n, one in enumerate(devices)
        ],
        "workloads": [
            {"name": f"gemm-{n}", "verdict": "PASS", "seconds": 9, "measurements": [speed]}
            for n in range(24)
        ],
        "findings": [
            {
                "kind": "SILENT_CORRUPTION",
                "cause": "DEVICE",
                "disposition": "REPLACE",
                "replicas": [8 * hosts.index(host) + 3],
                "hosts": [host],
                "summary": "Silent corruption in net.layer2.0.conv1, forward, step 17",
            }
            for host in bad
        ],
        "not_covered": ["Some paths between hosts: an all-reduce uses only a ring or a tree"],
    }


def make_trends():
    """A year of a GPU whose gemm loses 1% a week in the last eight."""
    draw = random.Random(1).gauss
    days = range(364, -1, -2)
    times = [NOW - day * DAY for day in days]

    def trend(metric, value_on, fleet, **more):
        values = [value_on(day) for day in days]
        lists = {"times": times, "values": values, "fleet": [fleet] * len(times)}
        return {"metric": metric} | lists | more

    def declining(day):
        return 660 * draw(1, 0.02) * (1 - max(0, 56 - day) / 700)

    steady = {"against_fleet": 1.01, "against_past": 1.0}
    falling = {"against_fleet": 0.93, "against_past": 0.92, "percent_a_week": 1.0}
    return [
        trend("memory_gbps", lambda day: draw(2900, 60), 2880, workload="memory", **steady),
        trend("tflops", declining, 655, workload="gemm", **falling),
        trend("max_celsius", lambda day: round(draw(71, 1) + max(0, 56 - day) / 5), 70),
        trend("ecc_corrected", lambda day: max(0, 40 - day) ** 2, 0),
        trend("pcie_replays", lambda day: 0, 0),
    ]


def make_fleet(odd):
    """The routes of a fleet of 64 hosts, in which the host named `odd` has a declining GPU."""
    names = [odd, *(f"node{n:02}" for n in range(1, 64))]
    seen = {"last_seen": days_ago(0), "last_passed": days_ago(2)}
    hosts = [{"host": name, "workers": 1} | seen for name in names]
    devices = [board(n, names[n // 8]) | seen for n in range(512)]
    for one in devices:
        one |= {"ids": [one["device"]], "against_fleet": 0.99, "against_past": 1.0}
        one["readings"] = {"max_celsius": 71}
    slower = {"state": "SUSPECT", "reason": f"gemm loses 1% a week {odd}", "since": days_ago(9)}
    devices[3] |= slower | {"declining": True, "against_fleet": 0.93, "against_past": 0.92}
    devices[3] |= {"concerns": [slower | {"source": "TREND"}], "readings": {"ecc_corrected": 1600}}
    hosts[0] |= slower
    wrong = {"state": "BAD", "reason": "Silent corruption in fc1, forward", "since": days_ago(1)}
    finding = {"kind": "SILENT_CORRUPTION", "cause": "DEVICE", "action": "Replace the GPU."}
    again = {"fault_count": 3, "repeat_offender": True}
    devices[9] |= wrong | again | {"concerns": [wrong | {"run_id": RUN, "finding": finding}]}
    handoffs = [{"target": "slurm"}, {"target": "webhook", "state": "FAILED", "detail": odd}]
    hosts[1] |= wrong | again | {"left_out": True, "handoffs": handoffs}
    hosts[2] |= {"state": "IN_REPAIR", "reason": "ticket 4711", "since": days_ago(4), "workers": 0}
    hosts[3] |= {"workers": 0}
    about = {"host": odd, "device": devices[3]["device"]}
    events = [
        about | {"time": days_ago(9), "state": "SUSPECT", "text": slower["reason"]},
        about | {"time": days_ago(200), "kind": "MOVE", "text": "It came from node40"},
    ]
    traced = devices[3] | {"trends": make_trends()}
    answers = {
        "": {"hosts": hosts, "devices": devices, "events": events, "warnings": [f"Mind {odd}"]},
        f"/{odd}": {"hosts": hosts[:1], "devices": devices[:8], "events": events},
        "/node01": {"hosts": hosts[1:2], "devices": devices[8:16]},
    }
    for name in (traced["device"], traced["serial"]):
        answers[f"/{name}"] = {"hosts": hosts[:1], "devices": [traced], "events": events}
    status, pb = generated()["fleet_pb2"].FleetStatus, generated()["service_pb2"]
    return {f"/api/fleet{path}": as_served(status, one) for path, one in answers.items()} | {
        "/api/runs": as_served(pb.RunList, {}),
        "/api/devices": {"devices": []},
        f"/api/devices/{traced['device']}": {"devices": []},
    }

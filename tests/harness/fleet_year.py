"""A database of format 1 with a simulated year of daily runs, which a service then takes in."""

import contextlib
import random
import shutil
import sqlite3
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from clients import generated

FIXTURE = Path(__file__).resolve().parent.parent / "fixtures/runs-v1.db"
DAY = 24 * 3600
SPEEDS = {
    "gemm": {"tflops": 660},
    "gemm-fp8": {"tflops": 1300},
    "memory": {"memory_gbps": 4300},
    "copy": {"h2d_gbps": 55, "d2h_gbps": 55},
}


@dataclass
class Year:
    hosts: int = 64
    days: int = 365
    noise: float = 0.03  # The standard deviation of each speed in each run.
    declining: int = 20  # Devices, each of which loses 1% a week from a day of its own.
    seed: int = 1
    onsets: dict = field(default_factory=dict)  # That day, by serial.
    began: int = 0

    def __post_init__(self):
        self.draws = random.Random(self.seed)
        self.began = int(time.time()) - self.days * DAY
        self.serials = [f"16509240{number:05}" for number in range(8 * self.hosts)]
        self.levels = [self.draws.gauss(1, 0.015) for _ in self.serials]
        for serial in self.draws.sample(self.serials, self.declining):
            self.onsets[serial] = self.draws.randrange(max(self.days - 75, 1))

    def share_left(self, serial, day):
        return 0.99 ** (max(day - self.onsets.get(serial, day), 0) / 7)

    def loss_when_warned(self, status):
        """From the service's answer about one device."""
        warned = datetime.fromisoformat(status["events"][-1]["time"]).timestamp()
        return 1 - self.share_left(status["devices"][0]["serial"], (warned - self.began) // DAY)

    def report(self, day):
        report = generated()["report_pb2"].Report(
            run_id=time.strftime("%Y%m%d-%H%M%S-0000", time.gmtime(self.began + day * DAY)),
            verdict="PASS",
            title="nightly",
            version="0.1.0",
            seconds=600,
            started={"seconds": self.began + day * DAY},
            hosts=[{"host": f"node{n + 1:02}", "verdict": "PASS"} for n in range(self.hosts)],
        )
        for name in SPEEDS:
            kind = name.split("-")[0]
            report.workloads.add(name=name, kind=kind, verdict="PASS", steps=30, fingerprint=name)
        for number, serial in enumerate(self.serials):
            host, uuid = (
                f"node{number // 8 + 1:02}",
                f"GPU-{number:08x}-0000-4000-8000-{serial[1:]}",
            )
            left = self.share_left(serial, day)
            device = report.devices.add(device=uuid, host=host, model="NVIDIA H200", serial=serial)
            device.index, device.pci = number % 8, f"0000:{0x18 + 16 * (number % 8):02x}:00.0"
            device.health.max_celsius = round(self.draws.gauss(68, 2) + 40 * (1 - left))
            device.health.after.ecc_corrected = round(100 * (1 - left))
            device.health.after.ecc_uncorrected = 0
            report.replicas.add(
                replica=number, host=host, backend="cuda", device=uuid, steps=120, verdict="PASS"
            )
            for result in report.workloads:
                # Only the products slow down.
                level = self.levels[number] * (left if result.kind == "gemm" else 1)
                for metric, usual in SPEEDS[result.name].items():
                    value = usual * level * self.draws.gauss(1, self.noise)
                    result.measurements.add(
                        metric=metric, value=value, replicas=[number], devices=[uuid]
                    )
        return report

    def write(self, path):
        shutil.copy(FIXTURE, path)
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA foreign_keys = ON")
            database.execute("DELETE FROM runs")
            for day in range(self.days):
                report = self.report(day)
                summary = generated()["service_pb2"].RunSummary(
                    run_id=report.run_id,
                    title=report.title,
                    state="FINISHED",
                    verdict="PASS",
                    submitted=report.started,
                    seconds=report.seconds,
                    hosts=self.hosts,
                    replicas=len(self.serials),
                )
                row = report.run_id, report.started.seconds + 600, summary.SerializeToString()
                run = database.execute(
                    "INSERT INTO runs VALUES (NULL, ?, 'FINISHED', 'PASS', ?, ?)", row
                ).lastrowid
                database.execute("INSERT INTO specs VALUES (?, '')", (run,))
                database.execute(
                    "INSERT INTO reports VALUES (?, ?)", (run, report.SerializeToString())
                )
        return self

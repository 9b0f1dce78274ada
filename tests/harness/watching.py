"""Runs the jobs of tests/watched under `shakedown watch`."""

import importlib.metadata
import re
import socket
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import has_gpu

ROOT = Path(__file__).resolve().parent.parent.parent
JOBS = ROOT / "tests/watched"
LAUNCHER = JOBS / "launcher.py"


def find_new_torch():
    if (installed := ROOT / "build/torch/bin/python").exists():
        return str(installed)
    found = [one.version for one in importlib.metadata.distributions(name="torch")]
    if not found or [int(part) for part in found[0].split(".")[:2]] < [2, 4]:
        pytest.skip("needs PyTorch 2.4 or later; run scripts/test, or give --torch")
    return sys.executable


def free_port():
    with socket.socket() as one:
        one.bind(("127.0.0.1", 0))
        return one.getsockname()[1]


def hashes(output):
    """The lines in which the ranks give their weights, and what the compiler made."""
    return sorted(re.findall(r"(?:weights|graphs and breaks) of rank \d+: .*", output))


@dataclass
class Watched:
    code: int
    out: str
    err: str
    report: dict

    def only_finding(self):
        assert len(self.report["findings"]) == 1, self.err
        assert self.code != 0
        return self.report["findings"][0]

    def check(self, kind, ranks, step, words="", here=False):
        """Any step will do for None. With `here`, the finding's line has the mark HERE."""
        finding = self.only_finding()
        assert (finding["kind"], finding["replicas"]) == (kind, ranks), self.err
        assert step is None or finding["step"] == step, self.err
        assert words in " ".join(map(str, finding.values())), self.err
        if here:
            file, _, number = finding["line"].rpartition(":")
            assert Path(file).read_text().splitlines()[int(number) - 1].endswith("# HERE"), self.err
        return finding

    def check_healthy(self):
        assert (self.code, self.report["verdict"]) == (0, "PASS"), self.err
        assert self.report["findings"] == [], self.err


class Watcher:
    def __init__(self, shakedown, python):
        self.shakedown = shakedown
        self.python = python
        self.server = None
        self.socket = str(shakedown.temporary / uuid.uuid4().hex[:8])
        shakedown.environment |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        shakedown.environment |= {"PYTHONDONTWRITEBYTECODE": "1", "SHAKEDOWN_OUT": "out"}

    def start(self, *command, flags=(), **options):
        return self.shakedown.start("watch", *flags, "--", *command, **options)

    def finish(self, process, seconds=120):
        result = self.shakedown.finish(process, seconds)
        return Watched(result.code, result.out, result.err, self.shakedown.saved_report())

    def __call__(self, *command, seconds=120, **options):
        return self.finish(self.start(*command, **options), seconds)

    def unwatched(self, *command, seconds=120, **options):
        process = self.shakedown.start(*command[1:], program=command[0], **options)
        result = self.shakedown.finish(process, seconds)
        assert result.code == 0, result.err
        return result.out

    def cannot_run(self, name):
        """Before 2.6, FSDP2 runs only on a GPU."""
        ask = "import importlib.metadata as m; print(m.version('torch'))"
        if "sdp" not in name or has_gpu:
            return False
        return [int(part) for part in self.unwatched(self.python, "-c", ask).split(".")[:2]] < [
            2,
            6,
        ]

    def torchrun(self, ranks=3):
        meeting = ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
        return [self.python, "-m", "torch.distributed.run", *meeting, f"--nproc-per-node={ranks}"]

    def start_job(self, name, **options):
        """Its three ranks are forked from a process that has imported PyTorch already."""
        if self.server is None:
            site = self.shakedown.tree / "share/shakedown/python/watch_site"
            self.server = self.shakedown.start(
                *(LAUNCHER, "serve", self.socket),
                program=self.python,
                env={"PYTHONPATH": str(site), "SHAKEDOWN_WATCH": "{}"},
                stderr=subprocess.STDOUT,
            )
            assert self.server.stdout.readline() == "ready\n"
        return self.start(self.python, "-S", LAUNCHER, "ask", self.socket, name, **options)

    def job(self, name, seconds=40, **options):
        if self.cannot_run(name):
            pytest.skip("this PyTorch has no FSDP2 for the CPU")
        process = self.start_job(name, **options)
        try:
            return self.finish(process, seconds)
        finally:
            process.terminate()  # Or the next job would wait for it.

    def stop(self):
        if self.server is not None:
            self.server.kill()
            self.server.wait(10)
            self.server.stdout.close()
            Path(self.socket).unlink()

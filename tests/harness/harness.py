"""Starts the real program, and finds the processes that it started."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

SUPPRESSIONS = Path(__file__).resolve().parent.parent / "tsan.supp"

has_gpu = any(Path("/dev").glob("nvidia[0-9]*"))

# The only reasons to skip a test in CI. scripts/test installs all else that a test needs.
NO_GPU = "needs a GPU"
NOT_FULL = "takes long; give --full"
NOT_OURS = "needs other people's files in ../shared"
EXPECTED_SKIPS = (NO_GPU, NOT_FULL, NOT_OURS)

needs_gpu = pytest.mark.skipif(not has_gpu, reason=NO_GPU)


# Multiplies the deadlines of wait_until and Shakedown.finish. It is larger under a sanitizer.
patience = 1


def wait_until(condition, seconds=30):
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds * patience, "the condition never held"
        time.sleep(min(0.02 + waited / 20, 0.1))
    return value


def shared_memory():
    names = {path.name for path in Path("/dev/shm").iterdir()}
    with contextlib.suppress(OSError):
        names |= {line.split()[1] for line in Path("/proc/sysvipc/shm").read_text().splitlines()}
    return names


def mpirun(ranks):
    return ["mpirun", "--oversubscribe", "-np", str(ranks)]


def with_library(shakedown, how):
    library = shakedown.tree / "tests/stand_ins/libbad-library.so"
    return {"LD_PRELOAD": str(library), "STAND_IN_LIBRARY": how}


def use_stand_in_gpus(shakedown, replica):
    """From now on the program starts that replica for a GPU, and reads the stand-in for NVML."""
    stand_ins = shakedown.tree / "tests/stand_ins"
    if not (stand_ins / "libnvidia-ml.so.1").exists():
        pytest.skip("this build has no nvml.h")
    if shutil.disk_usage("/dev/shm").free < 256 << 20:
        pytest.skip("/dev/shm is so small here that every run would warn of it")
    private = shakedown.directory / "libexec/shakedown"
    private.mkdir(parents=True)
    (private / "shakedown-replica-cuda").symlink_to(stand_ins / replica)
    (private / "shakedown-mpi.so").symlink_to(shakedown.tree / "libexec/shakedown/shakedown-mpi.so")
    (shakedown.directory / "bin").mkdir()
    shakedown.program = shutil.copy(shakedown.program, shakedown.directory / "bin")
    shakedown.environment |= {"SHAKEDOWN_BACKEND": "cuda", "LD_LIBRARY_PATH": str(stand_ins)}


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out)

    def only_finding(self, *fields):
        assert self.code == 1, self.err
        assert len(self.report["findings"]) == 1, self.err
        (finding,) = self.report["findings"]
        return tuple(finding.get(field) for field in fields)

    def findings(self, *fields):
        return sorted(tuple(one.get(field) for field in fields) for one in self.report["findings"])

    def verdicts(self, of):
        return [one["verdict"] for one in self.report[of]]

    def experiments(self):
        (tried,) = self.only_finding("experiments")
        return {one["change"]: one["outcome"] for one in tried}


class Shakedown:
    """Runs in a directory of its own. A mark in the environment tells its processes from others."""

    def __init__(self, tree, directory):
        self.tree = tree
        self.directory = directory
        self.program = str(tree / "bin" / "shakedown")
        mark = uuid.uuid4().hex
        self.mark = f"TEST_MARK={mark}".encode()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SHAKEDOWN_")}
        # Open MPI's sockets have long paths, so this one is short.
        self.temporary = Path(tempfile.mkdtemp(prefix="sd"))
        self.shared_before = shared_memory()
        self.environment = inherited | {
            "TMPDIR": str(self.temporary),
            "TEST_MARK": mark,
            # By default a wrong bit is followed by many seconds of repeats.
            "SHAKEDOWN_REPEATS": "10",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_btl": "self,vader",
            "OMPI_MCA_oob_tcp_if_include": "lo",
            # Open MPI leaks by design. The unit tests run with the leak check on.
            "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0",
            # In files, since a replica that is killed has no exit code to tell of a race.
            "TSAN_OPTIONS": f"suppressions={SUPPRESSIONS}:log_path={self.temporary}/race",
        }

    def start(self, *words, under=(), env=None, program=None, **streams):
        return subprocess.Popen(
            [*under, program or self.program, *map(str, words)],
            cwd=self.directory,
            env=self.environment | (env or {}),
            text=True,
            errors="replace",
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            | streams,
        )

    def finish(self, process, seconds=120):
        out, err = process.communicate(timeout=seconds * patience)
        return Result(process.returncode, out, err)

    def __call__(self, *words, seconds=120, **options):
        result = self.finish(self.start(*words, **options), seconds)
        assert self.processes() == {}, "processes were left behind"
        return result

    def saved_report(self):
        path = self.directory / "out" / "report.json"
        return json.loads(path.read_text()) if path.exists() else None

    def write(self, name, content):
        path = self.directory / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def processes(self):
        """The environment of each live process that this object started, by pid."""
        found = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):  # It may end at any moment.
                variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
                if self.mark in variables:
                    found[int(pid)] = variables
        return found

    def pid_of_rank(self, rank):
        variable = f"OMPI_COMM_WORLD_RANK={rank}".encode()
        (pid,) = (pid for pid, variables in self.processes().items() if variable in variables)
        return pid

    def hostfiles(self):
        kinds = ("good", "bad", "untested")
        return [(self.directory / f"out/{kind}-hosts.txt").read_text().split() for kind in kinds]

    def check_that_nothing_is_left(self):
        try:
            wait_until(lambda: not self.processes(), 5)
            races = "".join(path.read_text() for path in self.temporary.glob("race.*"))
            assert not races, races
            places = (self.directory, self.temporary)
            sockets = [path for place in places for path in place.rglob("*") if path.is_socket()]
            assert not sockets, sockets
            # A test beside this one may be in MPI's start-up.
            now = shared_memory() - self.shared_before
            wait_until(lambda: not now & shared_memory())
        finally:
            for pid in self.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            shutil.rmtree(self.temporary)

    def await_findings(self, count=1, seconds=30):
        """Returns the seconds until report.json has that many."""
        began = time.monotonic()
        wait_until(lambda: len(self.saved_report()["findings"]) >= count, seconds)
        return time.monotonic() - began

    def start_long_run(self, first, *words, length="5m", **options):
        """Returns a run that has finished a first workload and is in the steps of its second."""
        entries = [{"workload": first, "set": one} for one in ("steps=3", f"duration={length}")]
        self.write("long.yaml", json.dumps({"workloads": entries}))
        process = self.start("run", "long.yaml", "--json", *words, **options)
        wait_until(
            lambda: (r := self.saved_report()) and any(w["steps"] for w in r["workloads"][1:]), 60
        )
        return process, [replica["pid"] for replica in self.saved_report()["replicas"]]

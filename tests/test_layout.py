"""The rules about which code may know which."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

RUNNING = ["proto", "workloads", "coordinator/diagnosis", "coordinator/repro"]

# What the files under each folder may include of the project, besides that folder itself.
ALLOWED = {
    "proto": [],
    "workloads": ["proto"],
    "worker/ipc": ["proto"],
    "worker/agent": ["proto", "worker/ipc"],
    "worker/replica": ["proto", "workloads", "worker/ipc"],
    "coordinator": ["proto", "workloads"],
    "coordinator/diagnosis": ["proto", "workloads"],
    "coordinator/control": [*RUNNING, "coordinator/experiments"],
    "coordinator/experiments": [*RUNNING, "coordinator/control"],
    "coordinator/logs": ["proto", "workloads", "coordinator/diagnosis"],
    "coordinator/store": ["proto", "workloads", "coordinator/report"],
    "cli": ["proto", "workloads", "coordinator", "worker/agent"],
}


def sources(folder):
    paths = [
        path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cc", ".cu", ".cuh")
    ]
    assert paths
    return [(path.relative_to(ROOT).as_posix(), path.read_text()) for path in paths]


@pytest.mark.parametrize("folder", ALLOWED)
def test_includes_point_down(folder):
    allowed = tuple(f"{other}/" for other in [folder, *ALLOWED[folder]])
    for name, text in sources(folder):
        for included in re.findall(r'#include "(.*)"', text):
            assert included.startswith(allowed), f"{name} includes {included}"


@pytest.mark.parametrize("folder", ALLOWED)
def test_nvidias_headers_stay_in_the_cuda_back_end(folder):
    for name, text in sources(folder):
        if not name.startswith("worker/replica/cuda/"):
            assert not re.search(
                r'#include (<(cuda|cudnn|cublas|nccl)|"worker/replica/cuda/)', text
            ), name


def test_what_judges_cannot_read_what_was_injected():
    for name, text in sources("coordinator/diagnosis"):
        assert not re.search(r"\bFault\b|faults\(|injected|faults\.h|pb::Round\b", text), name


def test_the_program_itself_needs_neither_cuda_nor_mpi(shakedown):
    loaded = shakedown("list", env={"LD_TRACE_LOADED_OBJECTS": "1"}).out
    assert "libc.so" in loaded
    assert not re.search(r"libcu(da|dnn|blas)|libnccl|libmpi", loaded)

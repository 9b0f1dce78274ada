"""The rules about where code lives, and which code may know which."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
CPP = (".h", ".cc", ".cu", ".cuh")

# Every folder of C++, from the bottom up. A file may include its own folder and earlier ones.
FOLDERS = [
    "base",
    "base/hosts",
    "proto",
    "workloads/graph",
    "workloads/plan",
    "workloads/kinds",
    "workloads/yaml",
    "workloads/spec",
    "worker/ipc",
    "worker/agent/launch",
    "worker/agent/mpi",
    "worker/agent/sensors",
    "worker/agent/nvml",
    "worker/agent/replicas",
    "worker/agent/session",
    "worker/agent/job",
    "worker/agent",
    "worker/replica/host",
    "worker/replica/ops",
    "layers/kernels",
    "layers/definitions",
    "worker/replica/device",
    "worker/replica/units",
    "worker/replica/step",
    "worker/replica/reference",
    "worker/replica/drills",
    "worker/replica/session",
    "worker/replica/cpu",
    "worker/replica/cuda",
    "worker/replica/cuda/units",
    "worker/replica/cuda/hopper",
    "worker/replica/cuda/grouped",
    "coordinator/diagnosis/catalogue",
    "coordinator/diagnosis/findings",
    "coordinator/diagnosis/results",
    "coordinator/diagnosis/repeats",
    "coordinator/diagnosis/failures",
    "coordinator/diagnosis/hardware",
    "coordinator/diagnosis/health",
    "coordinator/diagnosis/health/rules",
    "coordinator/diagnosis/speed",
    "coordinator/diagnosis/causes",
    "coordinator/diagnosis/verdict",
    "coordinator/diagnosis/job",
    "coordinator/logs/scan",
    "coordinator/logs",
    "coordinator/planning",
    "coordinator/repro",
    "coordinator/fleet",
    "coordinator/report",
    "coordinator/report/comparison",
    "coordinator/report/out",
    "coordinator/report/builder",
    "coordinator/trial",
    "coordinator/experiments",
    "coordinator/run",
    "coordinator/job",
    "coordinator/store",
    "coordinator/registry",
    "coordinator/handoff",
    "coordinator/queries",
    "coordinator/web",
    "coordinator/service",
    "cli/flags",
    "cli/about",
    "cli/console",
    "cli/launch",
    "cli/watch",
    "cli/commands",
    "cli",
]

# These run in different processes, so each must not include the other parts named here.
APART = {
    "worker/ipc": ("workloads/",),
    "worker/agent": ("workloads/",),
    "worker/replica": ("worker/agent/",),
    "coordinator": ("worker/", "layers/"),
    "cli": ("worker/replica/", "layers/"),
}


def files(top, suffixes):
    found = [path.relative_to(ROOT) for path in (ROOT / top).rglob("*") if path.suffix in suffixes]
    assert found, top
    return found


def sources(*tops):
    return [(path, (ROOT / path).read_text()) for top in tops for path in files(top, CPP)]


def includes(text):
    return re.findall(r'#include "(.*)"', text)


PRODUCT = sorted({folder.split("/")[0] for folder in FOLDERS})


def test_the_list_has_every_folder_and_no_other():
    assert sorted({str(path.parent) for path, _ in sources(*PRODUCT)}) == sorted(FOLDERS)


def test_includes_point_one_way():
    for path, text in sources(*PRODUCT):
        allowed = FOLDERS[: FOLDERS.index(str(path.parent)) + 1]
        for included in includes(text):
            assert str(Path(included).parent) in allowed, f"{path} includes {included}"


@pytest.mark.parametrize("part", APART)
def test_the_processes_share_only_what_lies_below_them(part):
    for path, text in sources(part):
        for included in includes(text):
            assert not included.startswith(APART[part]), f"{path} includes {included}"


def test_no_folder_has_more_than_30_source_files():
    kinds = (*CPP, ".py", ".js", ".proto")
    tops = (*PRODUCT, "bench", "python", "tests")
    counts = Counter(path.parent for top in tops for path in files(top, kinds))
    assert {str(folder): count for folder, count in counts.items() if count > 30} == {}


def test_no_two_headers_define_the_same_type():
    """The linker would silently give both types the same inline functions."""
    types = Counter(
        (name, "shakedown::logs" in text)
        for path, text in sources(*PRODUCT)
        if path.suffix != ".cc"
        for name in re.findall(r"^(?:class|struct|enum class) (\w+)[^;<\n]*\{", text, re.M)
    )
    assert [name for (name, _), count in types.items() if count > 1] == []


def test_nvidias_headers_stay_in_the_cuda_back_end():
    for path, text in sources(*PRODUCT):
        if not str(path).startswith("worker/replica/cuda/"):
            assert not re.search(
                r'#include (<(cuda|cudnn|cublas|nccl)|"worker/replica/cuda/)', text
            ), path


def test_what_judges_cannot_read_what_was_injected():
    for path, text in sources("coordinator/diagnosis", "coordinator/planning"):
        assert not re.search(r"\bFault\b|faults\(|injected|faults\.h|pb::Round\b", text), path


def test_the_program_itself_needs_neither_cuda_nor_mpi(shakedown):
    loaded = shakedown("list", env={"LD_TRACE_LOADED_OBJECTS": "1"}).out
    assert "libc.so" in loaded
    assert not re.search(r"libcu(da|dnn|blas)|libnccl|libmpi", loaded)

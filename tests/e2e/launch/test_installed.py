"""The installed tree, and what the program says of itself."""

import re
import subprocess
from pathlib import Path

import pytest

COMPLETION = Path(__file__).resolve().parents[3] / "packaging/completions/shakedown.bash"


def flags_by_command(shakedown):
    commands = re.findall(r"^  (\w+) ", shakedown("--help").out, re.MULTILINE)
    assert len(commands) >= 10
    return {
        command: re.findall(r"^  (--[\w-]+)", shakedown(command, "--help").out, re.MULTILINE)
        for command in commands
    }


def test_an_installed_tree_can_be_moved(shakedown, installed):
    link = shakedown.directory / "link"
    link.symlink_to(installed / "bin/shakedown")
    assert shakedown("run", "mlp", "--steps", 3, "--backend", "cpu", program=link).code == 0
    assert shakedown("--version", program=link).out == shakedown("--version").out
    for name in (
        "man/man1/shakedown.1",
        "shakedown/slurm/prolog.sh",
        "shakedown/monitoring/alerts.yml",
        "shakedown/monitoring/grafana.json",
        "shakedown/systemd/worker.env",
        "../lib/systemd/system/shakedown-serve.service",
        "../lib/systemd/system/shakedown-worker.service",
        "doc/shakedown/LICENSE",
        "shakedown/python/shakedown_import/command.py",
    ):
        assert (installed / "share" / name).stat().st_size > 0
    assert not list(installed.rglob("*test*"))


def test_building_the_program_alone_makes_all_that_is_installed(shakedown):
    """As scripts/run builds it."""
    if not (shakedown.tree / "build.ninja").exists():
        pytest.skip("this is not a build directory of Ninja's")
    ask = ["ninja", "-C", shakedown.tree, "-t", "commands", "shakedown"]
    commands = subprocess.run(ask, check=True, capture_output=True, text=True, timeout=60).stdout
    for made in ("shakedown.1", "shakedown-replica-cpu", "shakedown-mpi.so"):
        assert made in commands


def test_the_version_comes_first_and_then_the_libraries(shakedown):
    first, *rest = shakedown("--version").out.splitlines()
    assert re.fullmatch(r"shakedown \d+\.\d+\.\d+", first)
    names = ["gRPC", "protobuf", "SQLite", "Gloo", "MPI"]
    if (shakedown.tree / "libexec/shakedown/shakedown-replica-cuda").exists():
        names += ["CUDA", "cuBLAS", "cuDNN", "NCCL"]
    for name in names:
        assert any(re.match(rf"  {name} +(Open MPI v)?\d+\.\d+", line) for line in rest), name


def test_the_version_quotes_the_loader_on_a_library_that_is_unusable(shakedown):
    if not (shakedown.tree / "libexec/shakedown/shakedown-replica-cuda").exists():
        pytest.skip("this build has no GPU support")
    shakedown.write("libcudnn.so.9", "")
    result = shakedown("--version", env={"LD_LIBRARY_PATH": str(shakedown.directory)})
    assert result.code == 0
    assert re.search(r"CUDA +none: error while loading .*libcudnn", result.out)


def test_the_manual_and_the_completion_have_every_flag(shakedown):
    sections = shakedown("--manual").out.replace("\\-", "-").split("\n.SS ")[1:]
    manual = {text.split()[0]: re.findall(r"\\fB(--[\w-]+)", text) for text in sections}
    assert manual == flags_by_command(shakedown)
    for command, flags in manual.items():
        assert shakedown("--complete", command, "-").out.split() == ["words", "--help", *flags]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["su"], ["submit"]),
        (["run", "--rend"], ["--rendezvous"]),
        (["run", "--backend", "c"], ["cuda", "cpu"]),
        (["run", "--backend", "="], ["auto", "cuda", "cpu"]),
        (["run", "--json", "ac"], ["acceptance", "ac me.yaml"]),
        (["run", "--baseline", "ac"], ["ac me.yaml"]),
        (["run", "--steps", ""], []),
    ],
)
def test_bash_completes(shakedown, words, expected):
    shakedown.write("ac me.yaml", "")
    script = (
        'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _shakedown "$1" "${!#}"; '
        'for word in "${COMPREPLY[@]}"; do echo "$word"; done'
    )
    result = shakedown("-c", script, COMPLETION, shakedown.program, *words, program="bash")
    assert result.out.splitlines() == expected

"""`explain` as a command. tests/unit/explain/explain_test.cc has the rules and the reasoning."""

import gzip
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from harness import NOT_OURS

ROOT = Path(__file__).resolve().parents[3]
SAMPLES = [ROOT.parent / "shared" / name for name in ("logs", "misread-logs")]

JOB = """\
[rank0]: step 41
[rank0]:[E] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)
[rank2]: Traceback (most recent call last):
[rank2]:   File "fit.py", line 8, in step
[rank2]: RuntimeError: CUDA error: misaligned address
"""


def test_it_prints_the_root_and_its_echoes(shakedown):
    log = shakedown.write("job.log", JOB)
    found = shakedown("explain", log, "--json").only_finding("kind", "replicas", "file", "line")
    assert found == ("MISALIGNED_ACCESS", [2], "job.log", 5)
    text = shakedown("explain", log).out
    for part in ("on rank 2.", "Root error: job.log:5", "job.log:2 (rank 0): [E]", "sticky"):
        assert part in text


def test_it_reads_gzip_from_standard_input(shakedown):
    path = shakedown.directory / shakedown.write("job.gz", gzip.compress(JOB.encode("utf-16")))
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        result = shakedown("explain", "-", "--json", stdin=cat.stdout)
    assert result.only_finding("kind", "file") == ("MISALIGNED_ACCESS", "standard input")


@pytest.mark.parametrize(
    ("log", "code", "message"),
    [
        ("good.log", 0, "no GPU failure in 1 line"),
        ("missing.log", 2, "missing.log: cannot read it: No such file"),
        (".", 2, "Is a directory"),
        ("odd.log", 3, "Cannot read odd.log:1"),
        ("/bin/sh", 3, "it is binary"),
        ("/dev/zero", 3, "has no end"),
    ],
)
def test_its_exit_code_says_what_it_found(shakedown, log, code, message):
    shakedown.write("good.log", "training finished\n")
    shakedown.write("odd.log", "RuntimeError: CUDA error: something new\n")
    result = shakedown("explain", log)
    assert result.code == code
    assert message in result.out + result.err


def test_every_command_that_it_suggests_is_taken(shakedown):
    source = "".join(path.read_text() for path in (ROOT / "coordinator/logs/advice").iterdir())
    commands = set(re.findall(r"command: (run .*)", source))
    assert len(commands) > 12
    for command in commands:
        # The CPU has no use for a Python's libraries.
        words = shlex.split(command.removesuffix(" --libs-from python3"))
        result = shakedown(*words, "--backend", "cpu", "--deadline", "1ms")
        assert (result.code, "the deadline of 1ms passed" in result.out) == (3, True), command


@pytest.mark.parametrize("folder", SAMPLES, ids=lambda folder: folder.name)
def test_the_samples_get_their_kinds(shakedown, folder):
    if not folder.is_dir():
        pytest.skip(NOT_OURS)
    for row in (folder / "expected.tsv").read_text().splitlines()[1:]:
        name, kinds = row.split("\t")[:2]
        result = shakedown("explain", folder / name, "--json")
        found = [finding["kind"] for finding in result.report["findings"]]
        assert (result.code, len(found)) in ((0, 0), (1, 1)), name
        assert [*found, "NONE"][0] in kinds.split("|"), name

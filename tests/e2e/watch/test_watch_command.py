"""What `watch` does with any command: its words, its streams, its signals and its exit code."""

import json
import signal
import subprocess
import sys

import pytest
from harness import wait_until

# Speaks for a rank, without PyTorch.
RANK = """
import json, os, socket, sys, time
link = socket.socket(socket.AF_UNIX)
link.connect("\\0" + json.loads(os.environ["SHAKEDOWN_WATCH"])["socket"])
def send(**fact): link.sendall(json.dumps(fact).encode() + b"\\n")
send(identity={"rank": 0, "ranks": 1, "joined": True, "pid": os.getpid()})
send(step={"step": 0, "key": 0})
"""


@pytest.fixture(autouse=True)
def usual_out(shakedown):
    shakedown.environment["SHAKEDOWN_OUT"] = "out"


def watch(shakedown, *words, **options):
    return shakedown("watch", *words, **options)


def test_the_command_has_its_own_words_and_streams(shakedown):
    words = ["--help", "--json", "[a,b]", "", "--", "--summary-file", "x", "it's"]
    script = 'read -r line; echo "$line" >&2; printf "<%s>" "$@"'
    process = shakedown.start(
        "watch", "--", "sh", "-c", script, "sh", *words, stdin=subprocess.PIPE
    )
    out, err = process.communicate("typed\n", timeout=30)
    assert (process.returncode, out) == (0, "".join(f"<{word}>" for word in words))
    assert err.startswith("typed\n")
    report = shakedown.saved_report()
    assert report["verdict"] == "INCONCLUSIVE"
    assert "no process trained with PyTorch" in report["inconclusive"][0]


def test_by_default_the_folder_out_is_left_to_the_job(shakedown):
    assert watch(shakedown, "--", "mkdir", "out", env={"SHAKEDOWN_OUT": ""}).code == 0
    assert (shakedown.directory / "shakedown-out/report.json").exists()


def test_with_json_the_report_has_standard_output_to_itself(shakedown):
    result = watch(
        shakedown, "--json", "--", sys.executable, "-c", RANK + "print('loss'); send(leaving=True)"
    )
    assert (result.code, result.report["verdict"]) == (0, "PASS")
    assert result.err.startswith("loss\n")


@pytest.mark.parametrize(("script", "code"), [("exit 7", 7), ("kill -KILL $$", 137)])
def test_a_commands_failure_is_its_exit_code_and_a_finding(shakedown, script, code):
    result = watch(shakedown, "--json", "--", "sh", "-c", script)
    assert (result.code, result.findings("kind", "summary")) == (
        code,
        [("CRASH", f"The job exited with code {code}")],
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "watch needs a COMMAND"),
        (["python", "train.py"], "put -- before the command"),
        (["--", "no-such-program"], 'cannot start "no-such-program"'),
        (["--recheck", "0", "--", "true"], "--recheck"),
        (["--timeout", "soon", "--", "true"], "--timeout"),
        (["--out", "/proc/out", "--", "touch", "out"], "--out"),
    ],
)
def test_bad_input_starts_nothing(shakedown, words, message):
    result = watch(shakedown, *words)
    assert result.code == 2 and message in result.err
    assert (
        not list(shakedown.directory.glob("out/*.json"))
        and not (shakedown.directory / "out").is_file()
    )


def start_waiting(shakedown, script, *flags):
    script += "\nprint(os.getpid(), flush=True); time.sleep(100)"
    process = shakedown.start("watch", *flags, "--", sys.executable, "-c", RANK + script)
    return process, int(process.stdout.readline())


def test_a_signal_reaches_the_job_and_blames_no_rank(shakedown):
    process, _ = start_waiting(shakedown, "")
    process.terminate()
    assert shakedown.finish(process).code == 128 + signal.SIGTERM
    report = shakedown.saved_report()
    assert (report["findings"], report["inconclusive"]) == ([], ["cancelled by SIGTERM"])


def test_a_hang_is_reported_while_the_job_runs_and_does_not_end_it(shakedown):
    process, _ = start_waiting(shakedown, "send(pulse={'phase': 'FORWARD'})", "--timeout", "200ms")
    shakedown.await_findings()
    assert process.poll() is None
    process.terminate()
    shakedown.finish(process)
    assert [one["kind"] for one in shakedown.saved_report()["findings"]] == ["HANG"]


def test_the_oom_killer_is_named_from_the_kernels_log(shakedown):
    for folder in ("sys", "dev"):
        (shakedown.directory / folder).mkdir()
    line = "Memory cgroup out of memory: Killed process {} (python) total-vm:9kB"
    script = f"open('dev/kmsg', 'w').write('3,9,100,-;{line}\\n'.format(os.getpid()))\n"
    result = watch(
        shakedown,
        "--json",
        "--host-root",
        ".",
        "--",
        sys.executable,
        "-c",
        RANK + script + "os.kill(os.getpid(), 9)",
    )
    pid = result.report["replicas"][0]["pid"]
    assert result.findings("kind", "replicas", "error") == [
        ("OUT_OF_MEMORY", [0], line.format(pid))
    ]


def test_a_fact_that_cannot_be_read_costs_the_pass(shakedown):
    result = watch(
        shakedown,
        "--json",
        "--",
        sys.executable,
        "-c",
        RANK + "link.send(b'{\\xff\\n'); send(leaving=True)",
    )
    assert (result.code, result.report["verdict"]) == (0, "INCONCLUSIVE")
    assert "cannot read" in result.report["inconclusive"][0]


# A signal in our part, a fault in it, and then the death of the worker.
SURVIVOR = """
import os, signal, sys, torch
from shakedown_watch.training import tensors
model, probe = torch.nn.Linear(2, 2), tensors.probe
signal.signal(signal.SIGALRM, lambda *_: int("the job's own error"))
tensors.probe = lambda *_: signal.raise_signal(signal.SIGALRM)
try:
    model(torch.ones(2))
    sys.exit("swallowed")
except ValueError:
    tensors.probe = probe
for step in range(6):
    if step == 3:
        tensors.probe = None
    model(torch.ones(2)).sum().backward()
print(flush=True)
sys.stdin.readline()
model(torch.ones(2)).sum().backward()
print("finished", flush=True)
"""


@pytest.mark.long
def test_an_installed_tree_keeps_a_sitecustomize_and_the_job_outlives_our_faults(
    watcher, installed
):
    shakedown = watcher.shakedown
    shakedown.write("sitecustomize.py", "print('customized')")
    process = watcher.start(
        *(watcher.python, "-c", SURVIVOR),
        program=installed / "bin/shakedown",
        env={"PYTHONPATH": str(shakedown.directory)},
        stdin=subprocess.PIPE,
    )
    assert [process.stdout.readline() for _ in range(2)] == ["customized\n", "\n"]
    wait_until(lambda: "checks in rank 0 stopped in step 3" in json.dumps(shakedown.saved_report()))
    process.kill()
    assert process.communicate("\n", timeout=60)[0] == "finished\n"

"""`watch` under real launchers, and across hosts in network namespaces."""

import csv
import json

import pytest
from harness import NOT_OURS, mpirun
from test_watch_faults import FAILURES, HANGS, WRONG_NUMBERS
from watching import LAUNCHER, ROOT, free_port

pytestmark = pytest.mark.long

SHARED = ROOT.parent / "shared/training"
NAN = WRONG_NUMBERS["nan_in_a_layer"]


def on_two_hosts(watcher, cluster, commands, flags=(), **environment):
    """Returns the result of the first host, which has rank 0. Both write in one --out."""
    environment |= {"GLOO_SOCKET_IFNAME": "eth0", "MASTER_ADDR": cluster.address("a")}
    first, second = (
        watcher.start(
            *command,
            flags=("--node-name", host, *flags),
            under=cluster.on(host),
            env=environment | {"MASTER_PORT": "29500"},
        )
        for host, command in zip("ab", commands, strict=True)
    )
    result = watcher.finish(first)
    if result.code != 0 and second.poll() is None:
        second.terminate()  # Its torchrun does not learn of the failure.
    other = watcher.finish(second)
    assert other.report == result.report
    assert [host["host"] for host in result.report["hosts"]] == ["a", "b"], result.err
    return result, other


def torchruns(watcher, cluster, *job):
    meeting = ["--nnodes=2", f"--master-addr={cluster.address('a')}", "--master-port=29500"]
    run = [watcher.python, "-m", "torch.distributed.run", *meeting]
    return [[*run, f"--node-rank={node}", f"--nproc-per-node={1 + node}", *job] for node in (0, 1)]


def test_two_hosts_find_each_other_and_write_one_report(watcher, cluster):
    rank = ["WORLD_SIZE=2", watcher.python, LAUNCHER, "rank", "nan_in_a_layer"]
    commands = [["env", f"RANK={number}", *rank] for number in (0, 1)]
    result, other = on_two_hosts(watcher, cluster, commands)
    result.check(*NAN)
    assert (result.code, other.code) == (1, 1)
    assert "A NaN began in output of gate" in other.err


@pytest.mark.usefixtures("only_if_full")
def test_mpirun_starts_ranks_on_other_hosts(watcher, cluster):
    *enter, program = cluster.mpirun()[:5]
    launch = [program, *cluster.mpirun()[5:-1], "a,b", "-x", "GLOO_SOCKET_IFNAME=eth0"]
    launch += ["-x", f"MASTER_ADDR={cluster.address('a')}", "-x", "MASTER_PORT=29500"]
    # As ssh does, the agent drops the environment.
    agent = cluster.agent.read_text()
    cluster.agent.write_text(agent.replace("exec ip", "unset PYTHONPATH SHAKEDOWN_WATCH; exec ip"))
    result = watcher(*launch, watcher.python, LAUNCHER, "rank", "killed", under=enter)
    result.check(*FAILURES["killed"])
    assert [one["host"] for one in result.report["replicas"]] == ["a", "b"]


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize("job", ["nan_in_a_layer", "wrong_shape", "stuck_in_the_data"])
def test_one_watch_for_each_rank_of_mpirun(watcher, job):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "JOB_TIMEOUT": "10"}
    result = watcher(watcher.python, LAUNCHER, "rank", job, under=mpirun(3), env=meeting)
    result.check(*(WRONG_NUMBERS | FAILURES | HANGS)[job])


@pytest.mark.usefixtures("only_if_full")
def test_torchrun_with_a_restart(watcher):
    result = watcher(
        *watcher.torchrun(2),
        "--max-restarts=1",
        LAUNCHER,
        "rank",
        "exception_and_exit",
        env={"JOB_TIMEOUT": "20"},
    )
    assert result.report["findings"][0]["error"].startswith("ValueError")
    assert result.report["findings"][0]["replicas"] == [1]


@pytest.mark.usefixtures("only_if_full")
def test_8_ranks_in_two_groups(watcher):
    result = watcher(*watcher.torchrun(8), LAUNCHER, "rank", "flipped_bit_in_a_subgroup")
    result.check(*WRONG_NUMBERS["flipped_bit"])


@pytest.mark.usefixtures("only_if_full")
def test_a_job_that_spawns_its_ranks(watcher):
    watcher(
        watcher.python, LAUNCHER, "spawn", "exception_before_a_barrier", env={"JOB_TIMEOUT": "5"}
    ).check(*FAILURES["exception_before_a_barrier"])


@pytest.mark.usefixtures("only_if_full")
def test_accelerate(watcher):
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=3"]
    launch += [f"--main_process_port={free_port()}", "--gpu_ids=0,1,2"]
    watcher(watcher.python, *launch, LAUNCHER, "rank", "nan_in_a_layer").check(*NAN)


@pytest.mark.usefixtures("only_if_full")
def test_a_slow_network(watcher, cluster):
    cluster.throttle("b")
    result, _ = on_two_hosts(
        watcher, cluster, torchruns(watcher, cluster, LAUNCHER, "rank", "wide")
    )
    assert [(one["kind"], one["cause"]) for one in result.report["findings"]] == [
        ("STRAGGLER", "LINK")
    ]


def shared_answers():
    if not SHARED.exists():
        return [pytest.param({}, marks=pytest.mark.skip(reason=NOT_OURS))]
    rows = csv.DictReader((SHARED / "expected.tsv").read_text().splitlines(), delimiter="\t")
    return [pytest.param(row, id=row["script"]) for row in rows]


def check_answer(result, answer):
    if answer["kind"] == "NONE":
        return result.check_healthy()
    ranks = json.loads(f"[{answer['ranks'].strip('-')}]")
    result.check(answer["kind"], ranks, None if answer["step"] == "-" else int(answer["step"]))


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize("answer", shared_answers())
def test_shared_jobs_on_one_host(watcher, answer):
    check_answer(watcher(*watcher.torchrun(), SHARED / answer["script"]), answer)


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize("answer", shared_answers())
def test_shared_jobs_on_two_hosts(watcher, cluster, answer):
    commands = torchruns(watcher, cluster, SHARED / answer["script"])
    check_answer(on_two_hosts(watcher, cluster, commands)[0], answer)

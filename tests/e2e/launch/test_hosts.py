"""Four hosts in network namespaces, under a real mpirun."""

import subprocess

import pytest
from harness import wait_until
from hosts import HOSTS

pytestmark = pytest.mark.long

FLAGS = ("--backend", "cpu", "--timeout", "2s")


def run(shakedown, *words, **options):
    return shakedown.finish(shakedown.start("run", "mlp", *FLAGS, "--json", *words, **options))


def saved_findings(shakedown):
    return [(one["kind"], one["hosts"]) for one in shakedown.saved_report()["findings"]]


def test_healthy_hosts_pass(shakedown, cluster):
    expected = shakedown.write("hosts", "a slots=2\nb\nc.example.org\nd\n")
    result = run(shakedown, "--expect-hosts", expected, "--expect-gpus", 8, under=cluster.mpirun(2))
    assert (result.code, result.findings("kind")) == (0, [])
    assert shakedown.hostfiles() == [list(HOSTS), [], []]
    assert not any("no similar device" in gap for gap in result.report["not_covered"])


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ("node", [[0, 1], [2, 3], [4, 5], [6, 7]]),
        ("pairs", [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ("rails", [[0, 2, 4, 6], [1, 3, 5, 7]]),
    ],
)
def test_groups_follow_the_hosts(shakedown, cluster, groups, expected):
    result = run(shakedown, "--set", f"groups={groups}", "--replicas", 2, under=cluster.mpirun())
    trials = result.report["workloads"][0]["trials"]
    assert sorted(trial["replicas"] for trial in trials if not trial["experiment"]) == expected
    assert result.code == 0


@pytest.mark.parametrize("fault", ["flip", "corrupt-send"])
def test_only_the_faulty_host_is_bad(shakedown, cluster, fault):
    result = run(shakedown, "--inject", f"{fault}:replica=5,step=7", under=cluster.mpirun(2))
    assert result.only_finding("replicas", "hosts", "step") == ([5], ["c"], 7)
    assert shakedown.hostfiles() == [["a", "b", "d"], ["c"], []]


def check_that_the_pair_is_named(shakedown, result, pair):
    replicas = [HOSTS.index(host) for host in pair]
    assert result.only_finding("cause", "hosts", "replicas") == ("LINK", list(pair), replicas)
    assert shakedown.hostfiles() == [sorted(set(HOSTS) - set(pair)), list(pair), []]


# The coordinator is on `a`, and a ring does not join `b` to `d`.
@pytest.mark.parametrize("pair", ["bd", "ac"])
def test_a_pair_that_is_cut_from_the_start_is_named(shakedown, cluster, pair):
    cluster.cut(*pair)
    check_that_the_pair_is_named(shakedown, run(shakedown, under=cluster.mpirun()), pair)


@pytest.mark.parametrize(("pair", "replication"), [("cd", "ddp"), ("ab", "hsdp")])
def test_a_pair_that_is_cut_in_the_run_is_named(shakedown, cluster, pair, replication):
    words = ("mlp", *FLAGS, "--set", f"train.replication={replication}")
    process, _ = shakedown.start_long_run(*words, length="3s", under=cluster.mpirun())
    cluster.cut(*pair)
    check_that_the_pair_is_named(shakedown, shakedown.finish(process), pair)


def test_a_host_that_is_cut_from_all_but_the_coordinator_is_named_alone(shakedown, cluster):
    cluster.cut("c", "b")
    cluster.cut("c", "d")
    result = run(shakedown, under=cluster.mpirun())
    assert result.only_finding("cause", "hosts") == ("LINK", ["c"])


def test_a_host_whose_link_goes_down_is_named(shakedown, cluster):
    process, _ = shakedown.start_long_run("mlp", *FLAGS, length="3s", under=cluster.mpirun())
    cluster.ip("-n @hub link set vc down")
    wait_until(lambda: shakedown.hostfiles()[0])
    cluster.kill("c")
    cluster.ip("-n @hub link set vc up")
    process.terminate()
    shakedown.finish(process)
    assert saved_findings(shakedown) == [("WORKER_LOST", ["c"])]
    assert shakedown.hostfiles() == [["a", "b", "d"], ["c"], []]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_killed_host_is_in_the_report(shakedown, cluster, ranks):
    process, _ = shakedown.start_long_run("mlp", *FLAGS, under=cluster.mpirun(ranks))
    cluster.kill("c")
    assert shakedown.finish(process).code != 0
    assert saved_findings(shakedown) == [("WORKER_LOST", ["c"])]
    assert shakedown.hostfiles() == [[], ["c"], ["a", "b", "d"]]


def test_a_collective_finds_the_host_with_a_slow_link(shakedown, cluster):
    try:
        cluster.throttle("c")
    except subprocess.CalledProcessError as error:
        pytest.skip(f"cannot limit a link's rate here: {error.stderr}")
    spec = "collective={operations: [send_receive], smallest: 128KiB, largest: 128KiB}"
    words = ("run", "collective", "--backend", "cpu", "--set", spec, "--steps", 9, "--json")
    result = shakedown.finish(shakedown.start(*words, under=cluster.mpirun()))
    assert result.only_finding("kind", "cause", "hosts") == ("STRAGGLER", "LINK", ["c"])
    assert shakedown.hostfiles() == [["a", "b", "d"], ["c"], []]


def test_a_service_joins_its_own_host_and_others_and_blames_none_when_cut_off(service, cluster):
    on = cluster.on
    service.token, service.address = "secret", "0.0.0.0:7470"
    service.start(under=on("a"))
    flags = "--coordinator", f"{cluster.address('a')}:7470"
    home = service.worker("a", "--coordinator", "localhost", replicas=1, under=on("a"))
    for host in "bc":
        service.worker(host, *flags, replicas=1, under=on(host))
    result = service("submit", "mlp", "--wait", "--json", "--expect-gpus", 3, *flags, under=on("d"))
    assert (result.code, result.verdicts("hosts")) == (0, ["PASS"] * 3), result.err

    words = "mlp", "--duration", "1h", "--timeout", "2s", "--hosts", "b,c", "--expect-gpus", 2
    waiting = service.begin("submit", *words, "--wait", "--json", *flags, under=on("d"))
    wait_until(lambda: "steps checked" in service("status", *flags, under=on("d")).out)
    for host in "bc":
        cluster.cut("a", host)
    result = service.shakedown.finish(waiting)
    assert result.only_finding("kind", "cause") == ("WORKER_LOST", "ENVIRONMENT")
    assert result.verdicts("hosts") == ["INCONCLUSIVE"] * 2
    assert home.poll() is None

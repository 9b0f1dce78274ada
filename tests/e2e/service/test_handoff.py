"""`serve` with stand-ins for the schedulers. tests/slow has the real ones."""

import os

import pytest
from harness import wait_until
from schedulers import ApiServer, Receiver, Scontrol, make_certificate
from serving import NASTY

NODES = [f"node{number}" for number in range(1, 5)]
SECRET = "s3cr3t"


@pytest.fixture
def scontrol(shakedown):
    made = Scontrol(shakedown.directory, NODES)
    shakedown.environment |= {"PATH": f"{made.place}:{os.environ['PATH']}", "no_proxy": "*"}
    for name in ("KUBERNETES_SERVICE_HOST", "KUBECONFIG"):
        shakedown.environment.pop(name, None)
    return made


@pytest.fixture
def receiver(scontrol):
    with Receiver() as made:
        yield made


def start(service, *words, **options):
    service.start(*words, **options).simulate(len(NODES), gpus=8)
    wait_until(lambda: len(service.get("fleet")["hosts"]) == len(NODES))


def mark(service, host, state, reason="a test"):
    result = service("fleet", host, "--mark", state, "--reason", reason)
    assert result.code == 0, result.err


def handoffs(service, host, field="state"):
    (found,) = (one for one in service.get("fleet")["hosts"] if one["host"] == host)
    return {one["target"]: one.get(field) for one in found.get("handoffs", [])}


def to_reach(api, shakedown):
    token = shakedown.write("kube-token", api.token + "\n")
    return "--kubernetes-cordon", "--kubernetes-api", api.url, "--kubernetes-token-file", token


def test_all_targets_keep_to_one_share_over_a_kill(shakedown, service, scontrol, receiver):
    shakedown.write("hook", f"\ufeff{receiver.url}/{SECRET}?a=[1]\r\n")
    with ApiServer([f"{node}.site" for node in NODES]) as api:
        flags = "--slurm-drain", "--webhook-file", "hook", *to_reach(api, shakedown)
        everywhere = dict.fromkeys(["kubernetes", "slurm", "webhook"], "TAKEN_OUT")
        start(service, *flags)
        mark(service, "node2", "bad", NASTY)
        wait_until(lambda: handoffs(service, "node2") == everywhere)
        assert scontrol.drained()["node2"].startswith("shakedown: ")
        assert api.nodes["node2.site"]["status"]["conditions"][0]["status"] == "True"
        assert '<script>alert("x")' in receiver.accepted[0]["reason"]

        service.kill()
        service.start(*flags)
        mark(service, "node3", "repair")
        wait_until(lambda: handoffs(service, "node3") == dict.fromkeys(everywhere, "WITHHELD"))
        assert (list(scontrol.drained()), api.cordoned()) == (["node2"], ["node2.site"])
        assert "node3: slurm: withheld: --max-out allows 1 of 4 hosts" in service.server.log()

        mark(service, "node2", "good")
        wait_until(lambda: handoffs(service, "node3") == everywhere)
        assert (list(scontrol.drained()), api.cordoned()) == (["node3"], ["node3.site"])
        assert api.nodes["node2.site"]["status"]["conditions"] == []
    told = [("taken_out", "node2"), ("given_back", "node2"), ("taken_out", "node3")]
    assert (receiver.events(), receiver.paths) == (told, {f"/{SECRET}?a=[1]"})


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--max-out", "10"], "such as 5%"),
        (["--max-out", "101%"], "from 0% to 100%"),
        (["--slurm-drain"], "needs the program scontrol"),
        (["--webhook-file", f"http://127.0.0.1/{SECRET}"], "needs a file"),
        (["--webhook-file", "hook"], "needs one URL"),
        (["--kubeconfig", "hook"], "needs --kubernetes-cordon"),
    ],
)
def test_a_wrong_flag_is_refused_and_no_secret_is_quoted(shakedown, words, said):
    shakedown.write("hook", f"hooks/{SECRET}")
    places = "--listen", "0", "--web", "0", "--db", "runs.db"
    result = shakedown("serve", *places, *words, env={"PATH": "/nowhere"}, seconds=20)
    assert (result.code, said in result.err, SECRET in result.err) == (2, True, False), result.err


def test_nothing_is_told_unless_it_is_switched_on(only_if_full, service, scontrol, receiver):
    start(service, env={"SHAKEDOWN_WEBHOOK": receiver.url})
    mark(service, "node1", "bad")
    wait_until(lambda: handoffs(service, "node1") == {"webhook": "TAKEN_OUT"})
    assert scontrol.calls() == []


def test_a_failing_and_a_hanging_target(only_if_full, service, scontrol, receiver):
    (scontrol.place / "hang").touch()
    receiver.status = 503
    start(service, "--slurm-drain", env={"SHAKEDOWN_WEBHOOK": f"{receiver.url}/{SECRET}"})
    mark(service, "node1", "bad")
    wait_until(lambda: "status 503" in handoffs(service, "node1", "detail").get("webhook", ""))
    assert handoffs(service, "node1") == {"webhook": "FAILED"}
    receiver.status = 200
    wait_until(lambda: receiver.events() == [("taken_out", "node1")])

    inherited = wait_until((scontrol.place / "hang").read_text)
    pages = [service.fetch(path)[1] for path in ("api/fleet", "metrics")]
    assert SECRET not in "".join([*pages, service.server.log(), inherited])
    service.server.terminate()
    assert service.server.wait(10) == 0


def test_a_hosts_name_stays_one_name(only_if_full, service, scontrol):
    names = ["ALL", "node1,node2", "node[1-4]", "$(touch x); node1"]
    service.start("--slurm-drain", "--max-out", "100%").workers(*names)
    run = service.submit("mlp", *(f"--inject=stuck:replica={n}" for n in (0, 2, 4)))
    service.await_end(run)

    def refused():
        bad = [one["host"] for one in service.get("fleet")["hosts"] if one["state"] == "BAD"]
        details = [handoffs(service, host, "detail").get("slurm", "") for host in bad]
        return len(bad) == 3 and all("no node has" in detail for detail in details)

    wait_until(refused)
    assert set(scontrol.calls()) == {"show node"}


def test_kubernetes_with_tls_a_new_token_and_a_race(only_if_full, shakedown, service, scontrol):
    certificate, tls = make_certificate(shakedown.directory, "api")
    with ApiServer(NODES, tls) as api:
        flags = *to_reach(api, shakedown), "--max-out", "50%"
        start(service, *flags)
        mark(service, "node1", "bad")
        wait_until(lambda: "certificate" in str(handoffs(service, "node1", "detail")))
        service.kill()

        api.token = "second-token"
        service.start(*flags, "--kubernetes-ca", certificate)
        wait_until(lambda: "status 401" in str(handoffs(service, "node1", "detail")))
        shakedown.write("kube-token", api.token)
        wait_until(lambda: handoffs(service, "node1") == {"kubernetes": "TAKEN_OUT"})

        api.before_a_patch = lambda name: api.change(name, {"spec": {"unschedulable": True}})
        mark(service, "node2", "bad")
        wait_until(lambda: handoffs(service, "node2") == {"kubernetes": "LEFT_ALONE"})
        assert "annotations" not in api.nodes["node2"]["metadata"]
    assert "-token" not in service.server.log()

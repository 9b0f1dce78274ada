"""The service's states of hosts and devices, and `shakedown fleet`."""

import re

import pytest
from cluster_faults import load_cluster
from fleet_year import DAY, Year
from harness import wait_until
from host_files import write_host
from serving import NASTY

SHORT = "submit", "mlp", "--steps", 3, "--wait", "--json"
STUCK = "--inject", "stuck:replica=1,step=1", "--no-diagnose"


def hosts_in(result):
    return [one["host"] for one in result.report["hosts"]]


def test_a_bad_host_stays_out_until_it_passes_a_retest(service):
    service.start().workers("a", "b", "c", replicas=1)
    assert service(*SHORT, *STUCK, "--expect-gpus", 3).code == 1
    service.kill()
    service.start()
    assert service.states() == {"b": "BAD", "a": "GOOD", "c": "GOOD"}
    assert re.search(r"^b +bad .* Silent corruption", service("fleet").out, re.M)

    without = service(*SHORT, "--expect-hosts", "a,c")
    assert (without.code, hosts_in(without)) == (0, ["a", "c"])
    assert [one["host"] for one in without.report["left_out"]] == ["b"]
    assert "b: it was left out. It is bad: Silent corruption" in " ".join(without.err.split())
    assert 'shakedown_host_state{host="b",state="BAD"} 1' in service.fetch("metrics")[1]

    # It neither waits for the host, nor passes without it.
    counted = service(*SHORT, "--expect-gpus", 3)
    assert counted.only_finding("kind", "hosts") == ("CONFIGURATION", ["b"])
    assert counted.verdicts("hosts") == ["PASS", "PASS"]

    assert service(*SHORT, "--hosts", "b", "--expect-gpus", 1).code == 0
    history = service("fleet", "b", "--json").report["events"]
    assert (history[0]["state"], history[0]["text"][:22]) == ("GOOD", "It has passed a retest")
    assert hosts_in(service(*SHORT, "--expect-gpus", 3)) == ["a", "b", "c"]


def test_an_operator_sets_states_and_a_lost_worker_stays_listed(service):
    _, second = service.start().workers("n1", "n2", replicas=1)
    marked = service("fleet", "n[1-2]", "--mark", "In Repair", "--reason", NASTY)
    assert marked.out == "n1 is in repair.\nn2 is in repair.\n"
    assert NASTY in service.get("fleet/n1")["hosts"][0]["reason"]
    assert "\x1b" not in service("fleet").out + service("fleet", "n1").out
    nobody = service(*SHORT)
    assert nobody.code == 3
    assert "every host with a worker is left out: n1, n2" in nobody.report["inconclusive"][0]

    for words, complaint in [
        ("n3", 'there is no host or device "n3"'),
        ("n1 n3 --mark good", 'there is no host or device "n3"'),
        ("n1 --mark fine", 'unknown state "fine"'),
        ("--mark good", "name a host or a device"),
        ("n1 --reason why", "--reason needs --mark"),
    ]:
        result = service("fleet", *words.split())
        assert (result.code, result.out) == (2, "")
        assert complaint in result.err
    assert service.states() == {"n1": "IN_REPAIR", "n2": "IN_REPAIR"}

    service("fleet", "n1", "N2.example.org", "--mark", "good")
    second.kill()
    wait_until(lambda: service.hosts() == ["n1"])
    assert re.search(r"^n2 +good .* no worker since", service("fleet").out, re.M)
    service("fleet", "n2", "--forget")
    assert service.states() == {"n1": "GOOD"}
    assert service.fetch("api/fleet/n3")[0] == 404


def test_an_idle_worker_reports_a_fault_that_needs_no_load(service, simulation):
    healthy, faulty = load_cluster("degraded/ecc-error", 2)
    service.start()
    for host in (healthy, faulty):
        own = write_host(host, simulation.place / host.name)
        service.spawn("worker", "--node-name", host.name, env=own)
    wait_until(lambda: sum("last_checked" in one for one in service.get("fleet")["hosts"]) == 2)
    assert service.states() == {faulty.name: "BAD", healthy.name: "GOOD"}
    (bad,) = (one for one in service.get("fleet")["devices"] if one["state"] != "GOOD")
    assert (bad["device"], bad["concerns"][0]["source"]) == (faulty.gpus[3].uuid, "HEALTH")
    assert bad["readings"]["ecc_uncorrected"] > 0


@pytest.mark.long
def test_a_year_of_stored_runs_shows_each_decline_in_time(service, full):
    year = (Year() if full else Year(hosts=2, days=100, declining=2)).write(service.database)
    devices = service.start().get("fleet")["devices"]
    declining = {one["serial"]: one for one in devices if one["declining"]}
    assert declining.keys() == year.onsets.keys()
    assert devices[: len(declining)] == list(declining.values())
    for serial in declining:
        assert 0 < year.loss_when_warned(service.get(f"fleet/{serial}")) < 0.1

    serial = next(iter(declining))
    shown = service("fleet", serial).out
    assert re.search(r"^gemm.tflops .* -\d+\.\d% +-\d+\.\d% +[01]\.\d% ", shown, re.M), shown
    assert re.search(r"^memory.memory_gbps .*% +- ", shown, re.M), shown
    before = service.get(f"fleet/{serial}")
    (heat,) = (one for one in before["devices"][0]["trends"] if one["metric"] == "max_celsius")
    assert heat["times"][-1] - heat["times"][0] > (year.days - 5) * DAY
    service.kill()
    assert service.start().get(f"fleet/{serial}") == before

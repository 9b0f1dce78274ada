"""Hosts as users name them, in a run and in the service."""

import socket

import grpc
import pytest
from clients import generated, open_channel

RUN = ("run", "mlp", "--backend", "cpu", "--steps", 3, "--json")


def hosts_of(report):
    return [one["host"] for one in report["hosts"]]


def test_all_names_of_this_host_are_one_host(shakedown):
    names = f"localhost slots=2\n127.0.0.1\n{socket.gethostname().upper()}.\nn[01-01].example.org\n"
    result = shakedown(*RUN, "--node-name", "n01", "--expect-hosts", shakedown.write("all", names))
    assert (result.code, result.findings("kind")) == (0, [])
    assert shakedown.hostfiles() == [["n01"], [], []]


def test_hosts_are_found_by_their_addresses(shakedown, cluster):
    names = ",".join(cluster.address(host) for host in "abcd")
    result = shakedown(*RUN, "--expect-hosts", names + ",192.0.2.9", under=cluster.mpirun(1))
    assert result.only_finding("kind", "hosts") == ("CONFIGURATION", ["192.0.2.9"])


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        ("n1.rack-a,n1.rack-b", 'it could be "n1.rack-a" or "n1.rack-b"'),
        ("n[1-999999999]", "--expect-hosts: a list can name at most 65,536 hosts"),
        ("good-hosts.txt", '--expect-hosts: "good-hosts.txt" is not a host name'),
        ("hosts2", "--expect-hosts: hosts2: cannot read it"),
        ("rset", "--expect-hosts: rset: cannot read it"),
    ],
)
def test_a_run_refuses_what_is_ambiguous_or_no_host(shakedown, names, complaint):
    result = shakedown(*RUN, "--node-name", "n1", "--expect-hosts", names)
    assert (result.code, result.out) == (2, "")
    assert complaint in result.err


@pytest.mark.parametrize(
    ("expected", "findings", "untested"),
    [
        ((), [("WORKER_LOST", [])], []),
        (("--expect-hosts", "n[0-1]"), [("WORKER_LOST", ["n1"])], ["n1"]),
        (("--expect-hosts", "n1,n0"), [("CONFIGURATION", ["n1"]), ("WORKER_LOST", [])], ["n1"]),
    ],
)
def test_a_missing_host_is_listed_once_and_by_its_name(shakedown, expected, findings, untested):
    meeting = "--rendezvous", "meet", "--rank", 0, "--ranks", 2, "--join-timeout", "100ms"
    result = shakedown(*RUN, *meeting, "--node-name", "n0", *expected)
    assert (result.code, result.findings("kind", "hosts")) == (1, findings)
    assert "Rank 1 did not come" in result.err
    assert shakedown.hostfiles() == [["n0"], [], untested]


def test_submit_takes_a_list_or_a_file_and_refuses_at_once(service, shakedown):
    service.start().workers("n1.a", "n1.b", "n2", replicas=1)
    shakedown.write("n2", "n1.a\n")
    for hosts, complaint in [
        ("./todya/good-hosts.txt", "--hosts: ./todya/good-hosts.txt: cannot read it"),
        ("n1 n2", "it has a space"),
        ("N1", 'it could be "n1.a" or "n1.b"'),
        ("localhost", 'it could be "n1.a" or "n1.b" or "n2"'),
        ("n2", "n2 is both a file and a host"),
    ]:
        result = service("submit", "mlp", "--hosts", hosts)
        assert (result.code, result.out) == (2, ""), hosts
        assert complaint in result.err
    assert service.get("runs")["runs"] == []
    for hosts in ("n2,N1.b.", shakedown.write("some", "n2.org slots=8\nn[1].b\n")):
        words = "--hosts", hosts, "--expect-hosts", "n1", "--expect-gpus", 2
        result = service("submit", "mlp", "--steps", 3, "--wait", "--json", *words)
        assert (result.code, hosts_of(result.report)) == (0, ["n1.b", "n2"])


def test_a_name_that_becomes_ambiguous_in_the_queue_is_refused(service):
    run = service.start().submit("mlp", "--hosts", "n1", "--expect-gpus", 9)
    service.workers("n1.a", "n1.b")
    assert "is ambiguous" in service.await_end(run)["inconclusive"][0]
    assert service.summary(run)["state"] == "REFUSED"


def test_a_grpc_client_names_hosts_in_the_same_way(service):
    service.start().workers("n01")
    pb = generated()["service_pb2"]
    with open_channel(service.address) as channel:
        submit = generated()["service_pb2_grpc"].RunsStub(channel).Submit
        with pytest.raises(grpc.RpcError, match=r"expect_hosts: .* runs backwards"):
            submit(pb.RunSpec(expect_hosts=["n[2-1]"]), timeout=20)
        spec = pb.RunSpec(workloads=[{"name": "mlp"}], steps=3, expect_gpus=2)
        spec.hosts.extend(["n[01-01]", "localhost"])
        report = service.await_end(submit(spec, timeout=20).run_id)
    assert (report["verdict"], hosts_of(report)) == ("PASS", ["n01"])

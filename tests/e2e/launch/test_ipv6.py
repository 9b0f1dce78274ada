"""IPv6 on loopback, and on four hosts in network namespaces."""

import socket
import subprocess
import sys

import pytest
from hosts import HOSTS
from serving import fetch
from watching import LAUNCHER

RUN = ("run", "mlp", "--backend", "cpu", "--timeout", "2s", "--json")
SUBMIT = ("submit", "mlp", "--steps", 3, "--wait", "--json")
FLIP = ("--inject", "flip:replica=2,step=4")
TOKEN = {"SHAKEDOWN_TOKEN": "secret"}
BOTH_RECORDS = "10.77.0.1 head\nfd77::1 head\n"


@pytest.fixture(autouse=True)
def _only_with_ipv6():
    try:
        with socket.socket(socket.AF_INET6) as one:
            one.bind(("::1", 0))
    except OSError as error:
        pytest.skip(f"this host has no IPv6: {error}")


def certificate_for(directory, address):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    command += f" -subj /CN=x -addext subjectAltName=IP:{address} -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True, timeout=30)
    return "--tls-cert", "cert.pem", "--tls-key", "key.pem"


def start_ranks(shakedown, cluster, *words, etc_hosts="", hosts=HOSTS):
    return [
        shakedown.start(
            *words,
            *("--ranks", len(HOSTS), "--rank", HOSTS.index(host)),
            under=cluster.named(host, etc_hosts),
            env=TOKEN,
        )
        for host in hosts
    ]


def result_of_rank_0(shakedown, ranks):
    first, *_ = map(shakedown.finish, ranks)
    return first


def status_of_page(shakedown, under, url):
    script = (
        "import sys, urllib.request as u\n"
        "request = u.Request(sys.argv[1], headers={'Authorization': 'Bearer secret'})\n"
        "print(u.build_opener(u.ProxyHandler({})).open(request, timeout=20).status)"
    )
    process = shakedown.start("-c", script, url, program=sys.executable, under=under)
    return shakedown.finish(process).out.strip()


def test_a_service_on_loopback_needs_no_token_and_serves_tls(service, shakedown):
    service.address = service.web = "[0:0:0:0:0:0:0:1]:0"
    service.trust = shakedown.directory / "cert.pem"
    service.start(*certificate_for(shakedown.directory, "::1"))
    assert service.address.startswith("[::1]:")
    assert service.url.startswith("https://[::1]:")
    service.workers("a")
    result = service(*SUBMIT)
    assert (result.code, result.verdicts("hosts")) == (0, ["PASS"]), result.err
    for name, status in (("[0::1]:1", 200), ("[::2]:1", 403), ("[::1].example.org", 403)):
        assert fetch(service.url + "api/runs", {"Host": name}, trust=service.trust)[0] == status


def test_localhost_finds_a_service_that_has_only_ipv6(service):
    service.address = service.web = "[::1]:0"
    service.start()
    assert (
        service("status", "--coordinator", service.address.replace("[::1]", "localhost")).code == 0
    )


@pytest.mark.long
def test_hosts_with_only_ipv6_find_a_fault_and_a_missing_host(shakedown, cluster):
    cluster.use_ipv6()
    words = *RUN, *FLIP, "--steps", 6, "--rendezvous", "[fd77::1]:7472", "--join-timeout", "3s"
    expected = "--expect-hosts", "FD77:0::1,[fd77::2]:8,fd77::[3-4]"
    ranks = start_ranks(shakedown, cluster, *words, *expected, hosts="abc")
    result = result_of_rank_0(shakedown, ranks)
    found = [("SILENT_CORRUPTION", ["c"]), ("WORKER_LOST", ["fd77::4"])]
    assert (result.code, result.findings("kind", "hosts")) == (1, found), result.err
    assert shakedown.hostfiles() == [["a", "b"], ["c"], ["fd77::4"]]


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize(
    ("place", "etc_hosts", "keeping_ipv4", "words"),
    [
        ("meet", "", "", ()),
        ("meet", "", "a", ()),
        ("meet", "", "", ("--listen", "[::]:7470")),
        ("head:7472", "fd77::1 head\n", "", ()),
        ("head:7472", BOTH_RECORDS, "ab", ()),
    ],
)
def test_ranks_choose_an_address_that_all_can_reach(
    shakedown, cluster, place, etc_hosts, keeping_ipv4, words
):
    cluster.use_ipv6(keeping_ipv4)
    for host in HOSTS:
        cluster.ip(f"-n @{host} link add docker0 up type bridge")
        cluster.ip(f"-n @{host} addr add 172.17.0.1/16 dev docker0")
    words = *RUN, *words, "--steps", 3, "--rendezvous", place
    result = result_of_rank_0(
        shakedown, start_ranks(shakedown, cluster, *words, etc_hosts=etc_hosts)
    )
    assert (result.code, shakedown.hostfiles()) == (0, [list(HOSTS), [], []]), result.err


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize("place", ["meet", "head:7472"])
def test_hosts_with_both_families_use_ipv4(shakedown, cluster, place):
    cluster.use_ipv6(HOSTS)
    cluster.cut("b", "c")
    words = *RUN, "--steps", 3, "--rendezvous", place
    ranks = start_ranks(shakedown, cluster, *words, etc_hosts=BOTH_RECORDS)
    assert result_of_rank_0(shakedown, ranks).code == 0


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize(
    ("fault", "found", "bad"),
    [("kill", "WORKER_LOST", "c"), ("unplug", "WORKER_LOST", "c"), ("cut", "LINK", "ac")],
)
def test_a_lost_host_is_told_from_a_cut_link(shakedown, cluster, fault, found, bad):
    cluster.use_ipv6()
    words = "--backend", "cpu", "--timeout", "2s", "--rendezvous", "meet"
    others = start_ranks(shakedown, cluster, "run", *words, hosts="bcd")
    first, _ = shakedown.start_long_run(
        "mlp", *words, "--ranks", 4, "--rank", 0, length="3s", under=cluster.named("a")
    )
    if fault == "kill":
        cluster.kill("c")
    elif fault == "unplug":
        cluster.ip("-n @hub link set vc down")
    else:
        cluster.cut("a", "c")
    result = shakedown.finish(first)
    cluster.kill("c")
    result_of_rank_0(shakedown, others)
    kind, cause, hosts = result.only_finding("kind", "cause", "hosts")
    assert found in (kind, cause), result.err
    assert hosts == shakedown.hostfiles()[1] == list(bad)


@pytest.mark.usefixtures("only_if_full")
def test_a_run_trusts_its_own_certificate_on_a_host_without_any_ipv4(shakedown, cluster):
    cluster.use_ipv6()
    cluster.ip("-n @a -4 addr flush dev lo")
    tls = certificate_for(shakedown.directory, "fd77::1")
    result = shakedown(*RUN, "--steps", 3, *tls, "--web", "::1", under=cluster.on("a"))
    assert result.code == 0, result.err
    assert "https://[::1]:" in result.err


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize(
    ("listen", "keeping_ipv4"), [("[::]", ""), ("0.0.0.0", "ab"), ("[fd77::1]", HOSTS)]
)
def test_a_service_joins_hosts_whichever_way_they_came(service, cluster, listen, keeping_ipv4):
    cluster.use_ipv6(keeping_ipv4)
    on = {host: cluster.named(host, BOTH_RECORDS) for host in HOSTS}
    service.token, service.address, service.web = "secret", f"{listen}:7470", f"{listen}:7471"
    service.start(under=on["a"])
    service.address = "head"
    home = "fd77::1" if listen == "[fd77::1]" else "::1"
    service.worker("a", "--coordinator", home, replicas=1, under=on["a"])
    for host in "bc":
        service.worker(host, replicas=1, under=on[host])
    words = *SUBMIT, "--hosts", "a,fd77::2,c"
    healthy = service(*words, under=on["d"])
    assert (healthy.code, healthy.verdicts("hosts")) == (0, ["PASS"] * 3), healthy.err
    result = service(*words, "--inject", "flip:replica=2,step=1", under=on["d"])
    assert result.only_finding("kind", "hosts") == ("SILENT_CORRUPTION", ["c"])
    assert status_of_page(service.shakedown, on["d"], "http://[fd77::1]:7471/api/runs") == "200"


@pytest.mark.usefixtures("only_if_full")
def test_a_service_refuses_hosts_that_share_no_family(service, cluster):
    cluster.use_ipv6("ab")
    cluster.ip("-n @b -6 addr flush dev eth0 scope global")
    on = {host: cluster.named(host, BOTH_RECORDS) for host in HOSTS}
    service.token, service.address = "secret", "[::]:7470"
    service.start(under=on["a"])
    service.address = "head"
    for host in "bc":
        service.worker(host, replicas=1, under=on[host])
    result = service(*SUBMIT, "--hosts", "b,c", under=on["a"])
    assert result.code == 2, result.err
    assert "b reaches the coordinator over IPv4 and c over IPv6" in result.err


@pytest.mark.usefixtures("only_if_full")
def test_ranks_meet_through_mpi(shakedown, cluster):
    about = subprocess.run(["ompi_info"], check=True, capture_output=True, text=True, timeout=20)
    if "IPv6 support: yes" not in about.stdout:
        pytest.skip("this Open MPI was built without IPv6")
    cluster.use_ipv6()
    del shakedown.environment["OMPI_MCA_oob_tcp_if_include"]
    result = shakedown.finish(shakedown.start(*RUN, *FLIP, "--steps", 6, under=cluster.mpirun()))
    assert result.only_finding("kind", "hosts") == ("SILENT_CORRUPTION", ["c"])


@pytest.mark.usefixtures("only_if_full")
@pytest.mark.parametrize("has_ipv6", [True, False])
def test_the_ipv6_wildcard_takes_ipv4_clients(service, cluster, has_ipv6):
    setting = "bindv6only" if has_ipv6 else "conf/all/disable_ipv6"
    write = ["sh", "-c", f"echo 1 >/proc/sys/net/ipv6/{setting}"]
    subprocess.run([*cluster.on("a"), *write], check=True, timeout=20)
    service.token, service.address, service.web = "secret", "[::]:7470", "[::]:7471"
    service.start(under=cluster.on("a"))
    assert service("status", "--coordinator", "10.77.0.1", under=cluster.on("b")).code == 0
    assert status_of_page(service.shakedown, cluster.on("b"), "http://10.77.0.1:7471/") == "200"


@pytest.mark.usefixtures("only_if_full")
def test_hosts_of_a_watched_job_write_one_report(watcher, cluster):
    cluster.use_ipv6()
    job = {"GLOO_SOCKET_IFNAME": "eth0", "MASTER_ADDR": "fd77::1", "MASTER_PORT": "29500"}
    ranks = [
        watcher.start(
            *("env", f"RANK={rank}", "WORLD_SIZE=2", watcher.python, LAUNCHER),
            *("rank", "nan_in_a_layer"),
            under=cluster.named(host, "fd77::1 a\nfd77::2 b\n"),
            env=job,
        )
        for rank, host in enumerate("ab")
    ]
    result = result_of_rank_0(watcher, ranks)
    assert [host["host"] for host in result.report["hosts"]] == ["a", "b"], result.err
    assert result.only_finding()["kind"] == "NOT_FINITE"

"""Who gets in, what they can make a worker do, and that no client holds up a run."""

import base64
import contextlib
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from clients import code_of, generated, open_channel
from google.protobuf import descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import mpirun, wait_until
from serving import fetch

TOKEN = "a-token-that-must-not-show"
WRONG = [None, "", "Bearer", "Bearer x", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", TOKEN]
SHORT = "mlp", "--steps", 3


def basic(password):
    return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()


def bearing(header):
    return [] if header is None else [("authorization", header)]


def test_a_wrong_or_missing_token_is_refused_on_every_rpc_but_health(service):
    service.token = TOKEN
    service.start()
    generated()
    with open_channel(service.address) as channel:
        reflection = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        listing = iter([reflection_pb2.ServerReflectionRequest(list_services="")])
        (answer,) = reflection(listing, metadata=bearing(f"Bearer {TOKEN}"), timeout=10)
        names = {one.name for one in answer.list_services_response.service}
        methods = [
            method
            for name in names - {"grpc.health.v1.Health"}
            for method in descriptor_pool.Default().FindServiceByName(name).methods
        ]
        assert len(methods) >= 9
        for method in methods:
            call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")

            def code(header, call=call):
                return code_of(
                    lambda: list(call(iter([b""]), metadata=bearing(header), timeout=10))
                )

            assert {code(header) for header in WRONG} == {"UNAUTHENTICATED"}, method.name
            assert service.get("runs")["runs"] == [] or method.name != "Submit"
            assert code(f"Bearer {TOKEN}") not in ("UNAUTHENTICATED", "UNIMPLEMENTED")
        for name in ("", "shakedown.v1.Runs"):
            request = health_pb2.HealthCheckRequest(service=name)
            status = health_pb2_grpc.HealthStub(channel).Check(request, timeout=10).status
            assert status == health_pb2.HealthCheckResponse.SERVING


def test_a_wrong_or_missing_token_is_refused_on_every_route_but_health(service):
    service.token = TOKEN
    run = service.start().submit("mlp")
    routes = ["", "metrics", "api/runs", "api/devices", "api/devices/x"]
    routes += [f"api/runs/{run}{part}" for part in ("", "/status", "/records")]
    for route in [*routes, "nonesuch", "healthz/../metrics", f"metrics?token={TOKEN}"]:
        for header in [*WRONG, basic("x"), basic(""), "Basic !"]:
            status, body = fetch(service.url + route, dict(bearing(header)))
            assert (status, run in body) == (401, False), (route, header)
    for route in routes:
        for header in (f"Bearer {TOKEN}", basic(TOKEN)):
            assert fetch(service.url + route, dict(bearing(header)))[0] == 200
    assert fetch(service.url + "healthz") == (200, "ok\n")
    assert fetch(service.url + "api/runs", dict(bearing(basic(TOKEN))), "POST")[0] == 405


def test_every_command_says_that_its_token_is_wrong(service):
    service.token = TOKEN
    run = service.start().submit("mlp")
    commands = "submit mlp", "submit mlp --wait", "status", f"report {run}", f"cancel {run}"
    for token in ("", "wrong"):
        for words in (*commands, "worker --backend cpu", "run mlp --backend cpu"):
            result = service(*words.split(), env={"SHAKEDOWN_TOKEN": token})
            assert result.code == 2, words
            assert "refuses a wrong or missing token" in result.err
    assert [one["state"] for one in service.get("runs")["runs"]] == ["QUEUED"]


def test_the_token_shows_nowhere(service, shakedown):
    shakedown.write("token", f"\ufeff{TOKEN}\r\n")
    shakedown.environment |= {"GRPC_TRACE": "http", "GRPC_VERBOSITY": "debug"}
    service.start("--token-file", "token")
    service.token = TOKEN
    service.workers("a")
    run = service.submit("mlp", "--duration", "1h", "--expect-gpus", 2)
    service.await_steps(run)
    seen = b""
    for pid, variables in shakedown.processes().items():
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
        seen += command + (b"".join(variables) if b"shakedown-replica" in command else b"")
    assert b"shakedown-replica" in seen
    service("cancel", run)
    results = [service("report", run, "--out", "out"), service("status", "--json")]
    results += [service("run", *SHORT, "--backend", "cpu", "--out", "own", under=mpirun(2))]
    results += [
        service("status", f"--token={TOKEN}"),
        service("status", env={"SHAKEDOWN_TOKEN": TOKEN + "\x01"}),
    ]
    assert [result.code for result in results] == [3, 0, 0, 2, 2]
    seen += "".join(one.out + one.err for one in results).encode()
    seen += (service.fetch("")[1] + service.fetch("metrics")[1]).encode()
    files = [path for path in shakedown.directory.rglob("*") if path.is_file()]
    seen += b"".join(path.read_bytes() for path in files if path.name != "token")
    assert TOKEN.encode() not in seen


@pytest.mark.parametrize(
    "words",
    ["serve --listen 0.0.0.0:0 --web 0", "serve --listen 0 --web :0", "run mlp --web 0.0.0.0:0"],
)
def test_nothing_listens_off_loopback_without_a_token(shakedown, words):
    result = shakedown(*words.split(), env={"SHAKEDOWN_DB": "runs.db"})
    assert result.code == 2
    assert "0.0.0.0 is not loopback, so it needs a token" in result.err
    assert not list(shakedown.directory.iterdir())


def test_on_loopback_the_web_server_checks_the_host(service):
    service.start()
    for host, status in [
        *((name, 200) for name in ("localhost", "LOCALHOST:8080", "127.0.0.1:1", "[::1]:80")),
        *((name, 403) for name in ("evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "")),
        ("localhost:80@evil.test", 403),
    ]:
        for route in ("", "api/runs", "metrics"):
            assert fetch(service.url + route, {"Host": host})[0] == status, host


def make_certificate(directory, name, *signer):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = "-subj", f"/CN={name}", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"
    files = "-keyout", f"{name}.key", "-out", f"{name}.pem"
    usage = "-addext", "keyUsage=digitalSignature,keyCertSign"
    words = [*command.split(), *names, *usage, *files, *signer]
    subprocess.run(words, cwd=directory, check=True, capture_output=True, timeout=30)
    return "--tls-cert", f"{name}.pem", "--tls-key", f"{name}.key"


def test_tls_guards_both_ports(service, shakedown):
    directory = shakedown.directory
    make_certificate(directory, "ca")
    stranger = make_certificate(directory, "stranger")
    own = make_certificate(directory, "server", "-CA", "ca.pem", "-CAkey", "ca.key")
    service.token, service.trust = TOKEN, directory / "ca.pem"
    service.start(*own).workers("a")
    assert service.url.startswith("https://")
    doubters = [
        service.begin("status", env={"SHAKEDOWN_TLS_CA": ca}) for ca in ("", "stranger.pem")
    ]
    assert service("submit", *SHORT, "--wait", "--expect-gpus", 2).code == 0
    assert service("run", *SHORT, "--backend", "cpu", under=mpirun(2)).code == 0
    assert [shakedown.finish(process).code for process in doubters] == [3, 3]
    with pytest.raises(OSError):
        fetch(f"http://{service.web}/healthz")
    with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
        fetch(service.url + "healthz", trust=directory / "stranger.pem")

    service.address = service.trust = None
    alone = "run", *SHORT, "--backend", "cpu"
    assert service(*alone, *stranger).code == 0
    assert service(*alone, *own, "--tls-ca", "ca.pem").code == 0
    for words, complaint in [
        (own, "give its issuer as --tls-ca"),
        (own[:2], "give --tls-cert and --tls-key, or neither"),
        ((*own[:2], *stranger[2:]), "not the key of --tls-cert"),
        (("--tls-cert", "ca.key", *own[2:]), "needs a certificate in PEM"),
    ]:
        result = service(*alone, *words)
        assert (result.code, complaint in result.err) == (2, True), result.err


def test_reflection_describes_enough_to_make_a_call(service):
    run = service.start().submit("mlp")
    with open_channel(service.address) as channel:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        assert "Check" in pool.FindServiceByName("grpc.health.v1.Health").methods_by_name
        method = pool.FindServiceByName("shakedown.v1.Runs").methods_by_name["List"]
        answer = channel.unary_unary("/shakedown.v1.Runs/List")(b"", timeout=10)
    assert (
        message_factory.GetMessageClass(method.output_type).FromString(answer).runs[0].run_id == run
    )


def test_a_spec_cannot_name_a_program_a_library_or_a_path(service, shakedown):
    pb = generated()["service_pb2"]
    service.start()
    own_file = shakedown.directory / shakedown.write("own.yaml", "gemm: {}")
    texts = [
        f"gemm: {{}}\n{line}".encode()
        for line in (
            "nccl: {NCCL_NET_PLUGIN: evil}",
            "nccl: {NCCL_DEBUG_FILE: log}",
            "nccl: {LD_PRELOAD: evil.so}",
            "nccl: {NCCL_ALGO: /tmp/evil}",
            'nccl: {NCCL_ALGO: "Ring\\0LD_PRELOAD=evil.so"}',
            "env: {LD_PRELOAD: evil.so}",
        )
    ]
    specs = [pb.RunSpec(workloads=[{"text": text}]) for text in texts]
    specs += [pb.RunSpec(workloads=[{"name": name}]) for name in (str(own_file), "own.yaml")]
    specs += [pb.RunSpec(backend="../../bin/sh"), pb.RunSpec(set=["nccl.NCCL_TOPO_DUMP_FILE=x"])]
    with open_channel(service.address) as channel:
        submit = generated()["service_pb2_grpc"].RunsStub(channel).Submit
        for spec in specs:
            assert code_of(lambda spec=spec: submit(spec, timeout=10)) == "INVALID_ARGUMENT", spec
        submit(
            pb.RunSpec(workloads=[{"text": b"gemm: {}\nnccl: {NCCL_PROTO: ^LL128}"}]), timeout=10
        )
    assert len(service.get("runs")["runs"]) == 1


def test_past_a_limit_comes_a_refusal(service):
    pb = generated()["service_pb2"]
    service.start()
    with open_channel(service.address) as channel:
        runs = generated()["service_pb2_grpc"].RunsStub(channel)

        def submit(**fields):
            fields.setdefault("workloads", [{"name": "mlp"}])
            return code_of(lambda: runs.Submit(pb.RunSpec(**fields), timeout=20))

        assert submit(workloads=[{"text": bytes(2 << 20)}]) == "INVALID_ARGUMENT"
        for megabytes in (17, 65):
            assert submit(workloads=[{"text": bytes(megabytes << 20)}]) == "RESOURCE_EXHAUSTED"
        for wrong in [
            {"steps": 0},
            {"replicas": 65},
            {"timeout": {"nanos": 1}},
            {"deadline": {"seconds": -1}},
            {"duration": {"seconds": 1 << 62}},
            {"inject": ["flip"] * 1001},
        ]:
            assert submit(**wrong) == "INVALID_ARGUMENT", wrong
        assert [submit() for _ in range(257)] == ["OK"] * 256 + ["RESOURCE_EXHAUSTED"]
        result = service("submit", "mlp")
        assert (result.code, "the queue is full: 256 runs are waiting" in result.err) == (3, True)
        service("cancel", service.get("runs")["runs"][0]["run_id"])
        assert submit() == "OK"
    assert fetch(service.url, {"Padding": "x" * 40_000})[0] == 431
    assert service.fetch("api/runs?limit=many")[0] == 400


def test_slow_and_dead_clients_hold_up_nothing(service, shakedown):
    # Nobody reads this server's log either, beyond its start.
    places = "--listen", 0, "--web", 0, "--db", service.database
    server = service.begin("serve", *places)
    start = "".join(server.stderr.readline() for _ in range(3))
    service.address, service.url = re.search(
        r"--coordinator (\S+).*page: (\S+)", start, re.S
    ).groups()
    with open(f"/proc/{server.pid}/fd/2", "wb", 0, opener=open_without_waiting) as log:
        while log.write(bytes(4096)):
            pass
    service.workers("a")

    frozen = service.begin("submit", "mlp", "--duration", "2s", "--wait", "--expect-gpus", 2)
    run = wait_until(lambda: service.get("runs")["runs"])[0]["run_id"]
    dead = service.begin("status", run, "--watch")
    service.await_steps(run)
    frozen.send_signal(signal.SIGSTOP)
    dead.kill()
    with contextlib.ExitStack() as stack:
        stack.callback(frozen.send_signal, signal.SIGCONT)
        page = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
        web_port, rpc_port = (
            int(re.findall(r":(\d+)", one)[0]) for one in (service.url, service.address)
        )
        # Some never speak, some stop half-way, and some ask for much and never read.
        for port, words, count in [
            (web_port, b"", 100),
            (web_port, page[:20], 100),
            (web_port, page * 200, 10),
            (rpc_port, b"", 100),
            (rpc_port, b"PRI * HTTP/2.0\r\n", 100),
        ]:
            for _ in range(count):
                stack.enter_context(socket.create_connection(("127.0.0.1", port), 10)).sendall(
                    words
                )
        assert service.await_end(run, 20)["verdict"] == "PASS"
        assert service("submit", *SHORT, "--wait", "--expect-gpus", 2).code == 0
    assert shakedown.finish(frozen, 20).code == 0


def open_without_waiting(path, flags):
    return os.open(path, flags | os.O_NONBLOCK)

"""A `shakedown serve` on loopback, its workers, and the ways to ask it."""

import contextlib
import json
import re
import socket
import sqlite3
import ssl
import urllib.error
import urllib.request

from harness import wait_until

NASTY = "<script>alert(\"x\")</script> 'q' \\ &amp; ]]>\n<img src=x onerror=alert(1)> \x1b[31m;--"


def fetch(url, headers=None, method="GET", trust=None):
    """The status and the body."""
    context = ssl.create_default_context(cafile=trust) if trust else None
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    request = urllib.request.Request(url, headers=headers or {}, method=method)
    try:
        with urllib.request.build_opener(*handlers).open(request, timeout=20) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def reserve_a_port():
    """While this socket is open, Linux deals its port to no other, not even during a restart. As it
    does not listen, a server that asks for that port by number still gets it."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder


def query(database, sql):
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(sql).fetchall()


def is_over(summary):
    return summary["state"] not in ("QUEUED", "RUNNING")


class Service:
    def __init__(self, shakedown):
        self.shakedown = shakedown
        self.database = shakedown.directory / "runs.db"
        self.holders = reserve_a_port(), reserve_a_port()
        self.address, self.web = (f"127.0.0.1:{one.getsockname()[1]}" for one in self.holders)
        self.token = None
        self.trust = None  # A file of certificates.
        self.server = None
        self.children = []

    @property
    def environment(self):
        settings = {"COORDINATOR": self.address, "TOKEN": self.token, "TLS_CA": self.trust}
        return {f"SHAKEDOWN_{name}": str(value) for name, value in settings.items() if value}

    def spawn(self, *words, env=None, **options):
        """Its output goes to a file, which its `log()` reads."""
        path = self.shakedown.directory / f"{words[0]}-{len(self.children)}.log"
        with path.open("w") as file:
            environment = self.environment | (env or {})
            process = self.shakedown.start(
                *words, env=environment, stdout=file, stderr=file, **options
            )
        process.log = path.read_text
        self.children.append(process)
        return process

    def start(self, *words, **options):
        """After the first time, on the same ports."""
        places = "--listen", self.address, "--web", self.web, "--db", self.database
        self.server = self.spawn("serve", *places, *words, **options)
        self.read_places(self.server)
        return self

    def read_places(self, process):
        def places():
            assert process.poll() is None, process.log()
            return re.search(
                r"--coordinator (\S+).*Web page: (\w+://(\S+)/)\n", process.log(), re.S
            )

        self.address, self.url, self.web = wait_until(places).groups()

    def kill(self):
        self.server.kill()
        self.server.wait(10)

    def worker(self, name, *words, replicas=2, **options):
        flags = "--backend", "cpu", "--node-name", name, "--replicas", replicas
        return self.spawn("worker", *flags, *words, **options)

    def workers(self, *names, **options):
        started = [self.worker(name, **options) for name in names]
        wait_until(lambda: set(names) <= set(self.hosts()))
        return started

    def simulate(self, workers, gpus=1, step_ms=20):
        program = self.shakedown.tree / "tests/stand_ins/simulated-workers"
        port = self.address.split(":")[1]
        self.spawn(port, workers, gpus, step_ms, program=program)

    def begin(self, *words, env=None, **options):
        process = self.shakedown.start(*words, env=self.environment | (env or {}), **options)
        self.children.append(process)
        return process

    def __call__(self, *words, **options):
        return self.shakedown.finish(self.begin(*words, **options), 60)

    def submit(self, *words):
        result = self("submit", *words)
        assert result.code == 0, result.err
        return result.out.strip()

    def fetch(self, path):
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return fetch(self.url + path, headers, trust=self.trust)

    def get(self, path):
        status, body = self.fetch("api/" + path)
        assert status == 200, body
        return json.loads(body)

    def hosts(self):
        return [one["host"] for one in self.get("runs")["hosts"]]

    def states(self):
        return {one["host"]: one["state"] for one in self.get("fleet")["hosts"]}

    def summary(self, run):
        return self.get(f"runs/{run}/status")["summary"]

    def await_steps(self, run):
        wait_until(lambda: self.summary(run)["steps"] > 0)

    def await_end(self, run, seconds=60):
        """Returns its report."""
        wait_until(lambda: is_over(self.summary(run)), seconds)
        return self.get(f"runs/{run}")

    def stop(self):
        for process in reversed(self.children):
            process.terminate()
        for process in self.children:
            process.communicate(timeout=20)
        for holder in self.holders:
            holder.close()

"""Stand-ins on loopback for scontrol, the Kubernetes API server and a webhook's receiver."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

# A node is a file, which holds its reason if it is drained.
SCONTROL = r"""#!/bin/bash
cd "${0%/*}/nodes"
printf '%s\n' "$*" >>../calls
[[ ! -e ../hang ]] || { env >../hang; exec sleep 1000; }
if [[ $1 == update ]]; then
  printf %s "${4#Reason=}" >"${2#NodeName=}"
  exit
fi
for node in ${3:-*}; do
  reason=$(<"$node")
  printf 'NodeName=%s CoresPerSocket=1\n   State=IDLE%s Weight=1\n' "$node" "${reason:++DRAIN}"
  [[ -z $reason ]] || printf '   Reason=%s [root@2026-01-01T00:00:00]\n' "$reason"
done
"""


class Scontrol:
    def __init__(self, directory, nodes):
        self.place = directory / "slurm"
        (self.place / "nodes").mkdir(parents=True)
        for node in nodes:
            (self.place / "nodes" / node).touch()
        (self.place / "calls").touch()
        (self.place / "scontrol").write_text(SCONTROL)
        (self.place / "scontrol").chmod(0o755)

    def drained(self):
        reasons = {path.name: path.read_text() for path in self.place.glob("nodes/*")}
        return {node: reason for node, reason in reasons.items() if reason}

    def calls(self):
        return (self.place / "calls").read_text().splitlines()


class JsonServer:
    """A subclass has `answer(request, body)`, which returns a status and some JSON."""

    def __init__(self, tls=None):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, answer = owner.answer(self, json.loads(body or "null"))
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_GET = do_POST = do_PATCH = respond

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


class Receiver(JsonServer):
    def __init__(self):
        self.status, self.accepted, self.paths = 200, [], set()
        super().__init__()

    def answer(self, request, body):
        status = self.status
        self.paths.add(request.path)
        if status == 200:
            self.accepted.append(body)
        return status, {"path": request.path}

    def events(self):
        return [(one["event"], one["host"]) for one in self.accepted]


def make_certificate(directory, name):
    """For 127.0.0.1. Returns its file, and a server's context."""
    certificate, key = directory / f"{name}.crt", directory / f"{name}.key"
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    more = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run(["openssl", *words.split(), *more], check=True, capture_output=True, timeout=60)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return certificate, context


def merge(into, patch):
    for key, value in patch.items():
        if value is None:
            into.pop(key, None)
        elif key == "conditions":
            into[key] = [one for one in value if "$patch" not in one]
        elif isinstance(value, dict):
            merge(into.setdefault(key, {}), value)
        else:
            into[key] = value


class ApiServer(JsonServer):
    """It lists one node on each page."""

    def __init__(self, nodes, tls=None):
        self.token = "first-token"
        self.nodes = {
            name: {"metadata": {"name": name, "resourceVersion": "1"}, "spec": {}, "status": {}}
            for name in nodes
        }
        self.before_a_patch = lambda name: None
        super().__init__(tls)

    def change(self, name, patch):
        node = self.nodes[name]
        merge(node, patch)
        node["metadata"]["resourceVersion"] += "1"

    def answer(self, request, body):
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return 401, {"message": "Unauthorized"}
        url = urlsplit(request.path)
        if url.path == "/api/v1/nodes":
            at = int(url.query.partition("continue=")[2] or 0)
            more = {"continue": str(at + 1)} if at + 1 < len(self.nodes) else {}
            return 200, {"items": [list(self.nodes.values())[at]], "metadata": more}
        name = url.path.split("/")[4]
        if body:
            self.before_a_patch(name)
            version = self.nodes[name]["metadata"]["resourceVersion"]
            if body["metadata"].get("resourceVersion", version) != version:
                return 409, {"message": "the object has been modified"}
            self.change(name, body)
        return 200, self.nodes[name]

    def cordoned(self):
        return [name for name, node in self.nodes.items() if node["spec"].get("unschedulable")]

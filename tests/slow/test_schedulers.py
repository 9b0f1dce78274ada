"""The installed service hands its verdicts to a real Slurm, and to a real Kubernetes API server."""

import json
import re
import shutil
import subprocess

import pytest
from control_plane import PROGRAMS, SERVER, as_pod, build, only
from harness import wait_until
from hosts import HOSTS
from manifests import K8S, variables
from roots import call, stop

ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount"


class Fleet:
    """A service and a worker for each host, on the loopback of one network namespace."""

    def __init__(self, enter, flags, directory):
        self.enter, self.flags, self.directory = list(map(str, enter)), flags, directory
        self.children = []

    def spawn(self, name, *words):
        with (self.directory / f"{name}.log").open("a") as log:
            command = [*self.enter, "shakedown", *words]
            self.children.append(subprocess.Popen(command, stdout=log, stderr=log))
        return self.children[-1]

    def serve(self, *words):
        self.server = self.spawn("serve", "serve", "--db=/state/runs.db", *self.flags, *words)
        wait_until(lambda: self("status", check=False).returncode == 0)

    def start(self, *words):
        self.serve(*words)
        for host in HOSTS:
            self.spawn(host, "worker", "--backend=cpu", "--replicas=1", f"--node-name={host}")
        wait_until(lambda: sum(one["workers"] for one in self.hosts().values()) == len(HOSTS))

    def __call__(self, *words, **options):
        return call(*self.enter, "shakedown", *words, seconds=180, **options)

    def hosts(self):
        shown = json.loads(self("fleet", "--json", check=False).stdout)
        return {one["host"]: one for one in shown["hosts"]}

    def mark(self, hosts, state):
        self("fleet", hosts, "--mark", state, "--reason", "a test")

    def verdict(self, *words):
        return self("submit", *words, "--wait", check=False).returncode

    def told(self, field="state"):
        hosts = self.hosts().items()
        return {host: one["handoffs"][0][field] for host, one in hosts if one["handoffs"]}

    def await_told(self, **states):
        wait_until(lambda: self.told() == states)

    def stop(self):
        for child in self.children:
            stop(child)
        print((self.directory / "serve.log").read_text())


class SlurmAdmin:
    def __init__(self, slurm):
        self.slurm = slurm

    def scontrol(self, words):
        return self.slurm.run(f"scontrol {words}", user=0).stdout

    def out(self):
        """Each node that takes no job, and the reason."""
        lines = self.slurm.run("sinfo -hN -t drain,down -o '%N %E'").stdout.splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def take(self, node):
        self.scontrol(f"update nodename={node} state=drain reason='shakedown: says to replace it'")

    def put_back(self, node):
        self.scontrol(f"update nodename={node} state=resume")

    def runs_a_job(self, node):
        job = f"srun --immediate=5 --nodelist={node} true"
        return self.slurm.run(job, check=False).returncode == 0


class KubernetesAdmin:
    def __init__(self, api):
        self.api, self.pods = api, 0

    def out(self):
        """Each cordoned node, and the reason and message of Shakedown's condition."""
        found = {}
        for node in self.api.get("nodes"):
            (_, *ours) = sorted(node["status"]["conditions"], key=lambda one: one["type"])
            if node["spec"].get("unschedulable") or ours:
                assert all(one["type"] == "ShakedownBadHost" for one in ours)
                said = [f"shakedown: {one['message']}" for one in ours if one["status"] == "True"]
                cordoned = node["spec"].get("unschedulable")
                found[node["metadata"]["name"]] = "".join(said) if cordoned else "only a condition"
        return found

    def take(self, node):
        """Unlike `kubectl cordon`, this leaves a trace on a node that is cordoned already."""
        head = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}}
        self.api.apply([head | {"spec": {"unschedulable": True}}])

    def put_back(self, node):
        self.api("uncordon", node)

    def runs_a_job(self, node):
        self.pods += 1
        spec = {"containers": [{"name": "job", "image": "job"}]}
        spec["nodeSelector"] = {"kubernetes.io/hostname": node}
        self.api.apply([as_pod({"spec": spec}, f"job-{self.pods}")])
        pod = "pod", f"job-{self.pods}"
        (scheduled,) = wait_until(lambda: self.api.get(*pod)["status"].get("conditions"))
        return scheduled["status"] == "True"


def under_slurm(request, state):
    slurm = request.getfixturevalue("slurm").start(HOSTS)
    slurm.mounts = ["--bind", state, "/state"]
    return slurm.enter("a"), ["--slurm-drain"], SlurmAdmin(slurm)


def under_kubernetes(request, state):
    """In the image, with no more rights than the overlay gives."""
    api, image = request.getfixturevalue("api"), request.getfixturevalue("image")
    for host in HOSTS:
        api.add_node(host, gpus=0)
    documents = build(K8S / "overlays/cordon")
    api.apply([one for one in documents if one["kind"] != "Deployment"])
    pod = only(documents, "Deployment")["spec"]["template"]["spec"]
    assert pod["automountServiceAccountToken"]
    token = api("create", "token", pod["serviceAccountName"]).stdout
    (state / "token").write_text(token)
    shutil.copy(api.directory / "certs/apiserver.crt", state / "ca.crt")
    env = {k: v for k, v in variables(pod["containers"][0]).items() if isinstance(v, str)}
    mounts = ["--bind", state, "/state"]
    if request.param == "pod":
        mounts += ["--tmpfs", "/run", "--dir", ACCOUNT, "--ro-bind", state, ACCOUNT]
        host, port = SERVER.removeprefix("https://").split(":")
        env |= {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
    else:
        settings = json.loads((api.directory / "config").read_text())
        settings["clusters"][0]["cluster"]["certificate-authority"] = "ca.crt"
        settings["users"][0]["user"]["token"] = token.strip()
        (state / "config").write_text(json.dumps(settings))
        mounts += ["--tmpfs", "/usr/local/bin"]
        mounts += ["--ro-bind", PROGRAMS / "kubectl", "/usr/local/bin/kubectl"]
        env |= {"SHAKEDOWN_KUBECONFIG": "/state/config", "HOME": "/state"}
    return [*api.hub, *image.enter(*mounts, user=10001, env=env)], [], KubernetesAdmin(api)


@pytest.fixture(params=["slurm", "pod", "kubectl"])
def fleet(request, tmp_path):
    state = tmp_path / "state"
    state.mkdir()
    state.chmod(0o777)
    under = under_slurm if request.param == "slurm" else under_kubernetes
    enter, flags, admin = under(request, state)
    made = Fleet(enter, flags, tmp_path)
    made.admin = admin
    yield made
    made.stop()


def test_a_bad_host_is_out_until_its_retest_and_software_takes_out_nothing(fleet):
    fleet.start()
    assert fleet.verdict("dataparallel-batchnorm", "--inject", "strict-alignment") == 1
    assert "BAD" not in [one["state"] for one in fleet.hosts().values()]

    assert fleet.verdict("mlp", "--inject", "stuck:replica=1") == 1
    fleet.await_told(b="TAKEN_OUT")
    assert fleet.verdict("mlp") == 0
    ((node, reason),) = fleet.admin.out().items()
    assert (node, reason[:11]) == ("b", "shakedown: ")
    assert [fleet.admin.runs_a_job(host) for host in "ab"] == [True, False]

    assert fleet.verdict("mlp", "--hosts", "b") == 0
    fleet.await_told()
    assert (fleet.admin.out(), fleet.admin.runs_a_job("b")) == ({}, True)
    changes = re.findall(r"(\w): \w+: (.*)", (fleet.directory / "serve.log").read_text())
    assert [host for host, what in changes if what == "taken out"] == ["b"]


def test_a_fault_on_every_host_takes_out_no_more_than_the_share(fleet):
    fleet.start("--max-out=60%")
    for host in HOSTS:
        assert (
            fleet.verdict("mlp", f"--hosts={host}", "--replicas=3", "--inject=stuck:replica=0") == 1
        )
    fleet.await_told(a="TAKEN_OUT", b="TAKEN_OUT", c="WITHHELD", d="WITHHELD")
    assert list(fleet.admin.out()) == ["a", "b"]

    stop(fleet.server)
    fleet.serve("--max-out=60%")
    assert fleet.verdict("mlp", "--hosts", "a") == 0
    fleet.await_told(b="TAKEN_OUT", c="TAKEN_OUT", d="WITHHELD")
    assert list(fleet.admin.out()) == ["b", "c"]


def test_what_an_administrator_did_stays(fleet):
    admin = fleet.admin
    fleet.start("--max-out=100%")
    admin.take("a")
    theirs = admin.out()["a"]
    fleet.mark("a,b,c,d", "bad")
    fleet.await_told(a="LEFT_ALONE", b="TAKEN_OUT", c="TAKEN_OUT", d="TAKEN_OUT")

    admin.take("b")
    admin.put_back("c")
    fleet.await_told(a="LEFT_ALONE", b="LEFT_ALONE", c="LEFT_ALONE", d="TAKEN_OUT")
    assert list(admin.out()) == ["a", "b", "d"]
    admin.take("c")
    admin.put_back("d")
    admin.take("d")
    fleet.mark("a,b,c,d", "good")
    fleet.await_told()
    assert admin.out() == dict.fromkeys(HOSTS, theirs)


@pytest.mark.parametrize("fleet", ["slurm"], indirect=True)
def test_a_node_that_is_down_is_not_returned(fleet):
    admin = fleet.admin
    fleet.start()
    fleet.mark("b", "bad")
    fleet.await_told(b="TAKEN_OUT")
    # As Slurm itself does after a reboot that it did not expect, this keeps the reason.
    reason = admin.out()["b"]
    admin.scontrol(f"update nodename=b state=down reason='{reason}'")
    fleet.mark("b", "good")
    wait_until(lambda: "down" in fleet.told("detail")["b"])
    assert re.search(r"State=DOWN\S*DRAIN", admin.scontrol("show node b"))
    admin.put_back("b")
    fleet.await_told()


@pytest.mark.parametrize("fleet", ["kubectl"], indirect=True)
def test_a_cordon_between_the_services_read_and_its_change_stays(fleet, tmp_path):
    (tmp_path / "state/kubectl").write_text(
        "#!/bin/sh\nPATH=/usr/local/bin\n"
        '[ "$1" != patch ] || kubectl --kubeconfig=/state/config cordon b >&2\n'
        'exec kubectl "$@"\n'
    )
    (tmp_path / "state/kubectl").chmod(0o755)
    fleet.enter += ["env", "PATH=/state:/usr/bin"]
    fleet.start()
    fleet.mark("b", "bad")
    fleet.await_told(b="LEFT_ALONE")
    assert "shakedown/cordon" not in str(fleet.admin.api.get("node", "b"))
    assert "failed" not in (tmp_path / "serve.log").read_text()

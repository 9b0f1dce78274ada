"""A real API server, controller manager and scheduler, on the loopback of `hosts.Cluster`'s hub."""

import json
import os
import secrets
import subprocess

import yaml
from harness import wait_until
from roots import CHECKOUT, call

PROGRAMS = CHECKOUT / "build/kubernetes/bin"
ETCD, SERVER = "http://127.0.0.1:2379", "https://127.0.0.1:6443"
CONTROLLERS = (
    "job,cronjob,deployment,replicaset,serviceaccount,garbagecollector,persistentvolume-binder"
)


def build(directory):
    """What kustomize makes of it."""
    return list(yaml.safe_load_all(call(PROGRAMS / "kubectl", "kustomize", directory).stdout))


def only(documents, kind):
    (found,) = (one for one in documents if one["kind"] == kind)
    return found


def as_pod(template, name="probe"):
    metadata = template.get("metadata", {}) | {"name": name}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


class ControlPlane:
    def __init__(self, cluster, directory):
        self.hub, self.directory = cluster.on("hub"), directory
        self.daemons = []

    def start(self):
        token = secrets.token_hex()
        call("openssl", "genrsa", "-out", self.directory / "sa.key", "2048")
        (self.directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        place = {"server": SERVER, "certificate-authority": "certs/apiserver.crt"}
        settings = {
            "clusters": [{"name": "test", "cluster": place}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.directory / "config").write_text(json.dumps(settings))
        self.spawn(
            f"etcd --data-dir=etcd --listen-client-urls={ETCD} --advertise-client-urls={ETCD} "
            "--listen-peer-urls=http://127.0.0.1:2380"
        )
        self.spawn(
            f"kube-apiserver --etcd-servers={ETCD} --bind-address=127.0.0.1 --cert-dir=certs "
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none "
            "--token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged "
            "--service-account-key-file=sa.key --service-account-signing-key-file=sa.key "
            f"--service-account-issuer={SERVER} --service-cluster-ip-range=10.96.0.0/24 "
            # Both wait for controllers that need real nodes.
            "--disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection"
        )
        self.retry("get", "--raw", "/readyz")
        common = "--kubeconfig=config --leader-elect=false --secure-port=0"
        self.spawn(f"kube-controller-manager {common} --controllers={CONTROLLERS}")
        self.spawn(f"kube-scheduler {common}")
        self.retry("get", "serviceaccount", "default")
        return self

    def spawn(self, command):
        program, *words = command.split()
        with (self.directory / f"{program}.log").open("w") as log:
            words = [*self.hub, PROGRAMS / program, *words]
            self.daemons.append(subprocess.Popen(words, cwd=self.directory, stdout=log, stderr=log))

    def __call__(self, *words, **options):
        ours = "--kubeconfig=config", "--cache-dir=cache"
        kubectl = *self.hub, PROGRAMS / "kubectl", *ours
        return call(*kubectl, *words, cwd=self.directory, seconds=60, **options)

    def run(self, *words, **options):
        """Another program, which finds a kubectl for this server."""
        variables = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "HOME": self.directory}
        variables["KUBECONFIG"] = self.directory / "config"
        return call(*self.hub, *words, env=variables, seconds=60, **options)

    def retry(self, *words):
        wait_until(lambda: self(*words, check=False).returncode == 0, 90)

    def get(self, *words):
        found = json.loads(self("get", *words, "--output=json").stdout)
        return found.get("items", found)

    def apply(self, documents, *words, **options):
        strictly = "--server-side", "--validate=strict", "--warnings-as-errors"
        text = yaml.safe_dump_all(documents)
        return self("apply", *strictly, "--filename=-", *words, input=text, **options)

    def add_node(self, name, gpus=8, more=None, withheld=None, labels=None, ready="True"):
        """`more` has its other resources, and `withheld` what is left of unhealthy ones."""
        resources = {"cpu": "64", "memory": "512Gi", "pods": "10"} | (more or {})
        resources |= {"nvidia.com/gpu": str(gpus)} if gpus else {}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
            "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]},
            "status": {
                "capacity": resources,
                "allocatable": resources | (withheld or {}),
                "conditions": [{"type": "Ready", "status": ready}],
            },
        }
        self("create", "--filename=-", input=json.dumps(node if gpus else node | {"spec": {}}))

    def add_volume(self, name, mode):
        spec = {"capacity": {"storage": "50Gi"}, "accessModes": [mode], "hostPath": {"path": "/x"}}
        head = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}}
        self.apply([head | {"spec": spec}])

    def stop(self):
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait(20)

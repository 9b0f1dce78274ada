"""Stands for the kubelets and the cluster's DNS. It runs a scheduled pod's own command, with its
variables, user, host name and volumes, in the image's root and a network namespace of its own."""

import base64
import json
import os
import re
import signal
import subprocess
from types import SimpleNamespace

from hosts import HOSTS
from roots import children, stop

NODES = ["gpu-1", "gpu-2", "gpu-3"]


def hostfiles(kubelet, job="shakedown"):
    out = kubelet.volume("shakedown-reports") / job
    return [(out / f"{kind}-hosts.txt").read_text().split() for kind in ("good", "bad", "untested")]


def field(pod, path):
    if entry := re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path):
        return pod["metadata"][entry[1]][entry[2]]
    part, name = path.split(".")
    return pod[part][name]


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda used: variables.get(used[1], used[0]), text)


class Kubelet:
    def __init__(self, api, cluster, image, directory):
        self.api, self.cluster, self.image, self.directory = api, cluster, image, directory
        self.names = directory / "hosts"
        self.names.write_text("127.0.0.1 localhost\n")
        self.running = {}
        self.started = []

    def volume(self, name):
        """A claim's directory, or an emptyDir's, as fsGroup leaves it."""
        path = self.directory / "volumes" / name
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(0o1777)
        return path

    def variables(self, pod):
        made = {}
        for entry in pod["spec"]["containers"][0].get("env", []):
            source = entry.get("valueFrom", {})
            if "fieldRef" in source:
                value = field(pod, source["fieldRef"]["fieldPath"])
            elif key := source.get("secretKeyRef"):
                value = base64.b64decode(self.api.get("secret", key["name"])["data"][key["key"]])
                value = value.decode()
            else:
                value = expand(entry["value"], made)
            made[entry["name"]] = value
        return made

    def mounts(self, pod):
        volumes = {one["name"]: one for one in pod["spec"]["volumes"]}
        for mount in pod["spec"]["containers"][0]["volumeMounts"]:
            volume = volumes[mount["name"]]
            claim = volume.get("persistentVolumeClaim", {}).get("claimName")
            path = volume.get("hostPath", {}).get("path") or self.volume(
                claim or f"{pod['metadata']['name']}-{mount['name']}"
            )
            if source := volume.get("configMap"):
                for name, text in self.api.get("configmap", source["name"])["data"].items():
                    (path / name).write_text(text)
            yield from (
                "--ro-bind" if mount.get("readOnly") else "--bind",
                path,
                mount["mountPath"],
            )

    def start(self, pod):
        name, spec = pod["metadata"]["name"], pod["spec"]
        (container,) = spec["containers"]
        host = min(set(HOSTS) - {one.host for one in self.running.values()})
        message, log = (self.directory / f"{name}.{ending}" for ending in ("message", "log"))
        message.touch()
        message.chmod(0o666)
        variables = self.variables(pod)
        inside = self.image.enter(
            *self.mounts(pod),
            *("--bind", message, container["terminationMessagePath"]),
            *("--ro-bind", self.names, "/etc/hosts", "--ro-bind", os.devnull, "/etc/resolv.conf"),
            *("--chdir", "/home/shakedown", "--setenv", "HOME", "/home/shakedown"),
            user=spec["securityContext"]["runAsUser"],
            env=variables,
            host=spec.get("hostname", name),
        )
        words = [expand(one, variables) for one in container["command"] + container.get("args", [])]
        command = list(map(str, [*self.cluster.on(host), *inside, *words]))
        with log.open("w") as out:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        self.running[name] = SimpleNamespace(process=process, host=host, message=message, log=log)
        self.started.append(name)
        self.set_status(name, {"phase": "Running"})
        self.publish(pod, self.cluster.address(host))

    def publish(self, pod, address):
        """A name comes after the pod has started, and only from a Service that selects it."""
        names = []
        for service in self.api.get("services"):
            name, spec = service["metadata"]["name"], service["spec"]
            labels = pod["metadata"].get("labels", {})
            if not spec.get("selector") or not spec["selector"].items() <= labels.items():
                continue
            if spec["clusterIP"] != "None":
                names.append(name)
            elif pod["spec"].get("subdomain") == name and spec.get("publishNotReadyAddresses"):
                names.append(f"{pod['spec']['hostname']}.{name}")
        with self.names.open("a") as file:
            file.writelines(f"{address} {name}\n" for name in names)

    def set_status(self, name, status):
        patch = json.dumps({"status": status})
        self.api("patch", "pod", name, "--subresource=status", "--type=merge", "--patch", patch)

    def end(self, pod):
        (container,) = pod["spec"]["containers"]
        one = self.running.pop(pod["metadata"]["name"])
        code, message = one.process.returncode, one.message.read_text()[-4096:]
        if code and not message and container["terminationMessagePolicy"] != "File":
            message = one.log.read_text()[-2048:]
        state = {"terminated": {"exitCode": code, "message": message}}
        status = {"name": container["name"], "image": container["image"], "imageID": ""}
        status |= {"ready": False, "restartCount": 0, "state": state}
        phase = "Failed" if code else "Succeeded"
        self.set_status(pod["metadata"]["name"], {"phase": phase, "containerStatuses": [status]})

    def signal(self, name, number):
        for pid in children(self.running[name].process):
            os.kill(int(pid), number)

    def turn(self):
        """The last index starts first."""
        pods = self.api.get("pods")
        for pod in reversed(pods):
            name, deleted = pod["metadata"]["name"], "deletionTimestamp" in pod["metadata"]
            if name in self.running:
                if self.running[name].process.poll() is not None:
                    self.end(pod)
                elif deleted:
                    self.signal(name, signal.SIGTERM)
            elif deleted and pod["status"]["phase"] == "Pending":
                self.set_status(name, {"phase": "Failed"})
            elif "nodeName" in pod["spec"] and name not in self.started:
                self.start(pod)
        return pods

    def stop(self):
        for one in self.running.values():
            stop(one.process)

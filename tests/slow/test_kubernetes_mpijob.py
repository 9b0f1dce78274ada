"""The MPIJob's pods, run on the CPU."""

import pytest
from control_plane import as_pod, build, only
from harness import wait_until
from kubelet import hostfiles
from manifests import K8S
from roots import call


def act_as_the_operator(api, kubelet, job):
    """What mpi-operator adds to the two templates. Returns the launcher's pod."""
    name, roles = job["metadata"]["name"], job["spec"]["mpiReplicaSpecs"]
    keys, settings = kubelet.volume("keys"), kubelet.volume("settings")
    call("ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", keys / "id_rsa")
    (keys / "id_rsa").chmod(0o644)
    (keys / "authorized_keys").write_text((keys / "id_rsa.pub").read_text())
    workers = [f"{name}-worker-{index}" for index in range(roles["Worker"]["replicas"])]
    (settings / "hostfile").write_text("".join(f"{one}.{name} slots=1\n" for one in workers))
    for role in roles.values():
        spec = role["template"]["spec"]
        spec |= {"restartPolicy": role["restartPolicy"], "subdomain": name}
        role["template"].setdefault("metadata", {}).setdefault("labels", {})["job"] = name
        for path, at in ((keys, job["spec"]["sshAuthMountPath"]), (settings, "/etc/mpi")):
            spec["volumes"].append({"name": path.name, "hostPath": {"path": str(path)}})
            spec["containers"][0]["volumeMounts"].append({"name": path.name, "mountPath": at})
    roles["Launcher"]["template"]["spec"]["containers"][0]["env"] += [
        {"name": "OMPI_MCA_orte_keep_fqdn_hostnames", "value": "true"},
        {"name": "OMPI_MCA_orte_default_hostfile", "value": "/etc/mpi/hostfile"},
        {"name": "OMPI_MCA_plm_rsh_args", "value": "-o ConnectionAttempts=10"},
    ]
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job": name}}
    api.apply(
        [{"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": service}]
    )
    for host, role in [*((one, "Worker") for one in workers), (f"{name}-launcher", "Launcher")]:
        roles[role]["template"]["spec"]["hostname"] = host
        api.apply([as_pod(roles[role]["template"], host)])
        wait_until(lambda host=host: kubelet.turn() and host in kubelet.started)
    return f"{name}-launcher"


@pytest.mark.parametrize(("fault", "code"), [("", 0), ("stuck:replica=2", 1)])
def test_the_mpijobs_pods_run_over_ssh_without_root(api, kubelet, fault, code):
    documents = build(K8S / "mpijob")
    job = only(documents, "MPIJob")
    roles = job["spec"]["mpiReplicaSpecs"]
    roles["Worker"]["replicas"] = 3
    (container,) = roles["Launcher"]["template"]["spec"]["containers"]
    container["args"] = ["mlp", "--backend=cpu"]
    container["env"] += [{"name": "SHAKEDOWN_INJECT", "value": fault}] if fault else []
    api.apply([only(documents, "PersistentVolumeClaim")])
    launcher = act_as_the_operator(api, kubelet, job)
    wait_until(lambda: kubelet.turn() and launcher not in kubelet.running, 120)
    ended = api.get("pod", launcher)["status"]["containerStatuses"][0]["state"]["terminated"]
    assert (ended["exitCode"], ended["message"][:4]) == (code, "FAIL" if code else "PASS"), ended
    nodes = [pod["spec"]["nodeName"] for pod in api.get("pods")[1:]]
    assert hostfiles(kubelet, "shakedown-mpi") == [nodes[: 3 - code], nodes[3 - code :], []]

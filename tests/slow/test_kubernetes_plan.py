"""k8s/plan, with a real API server and scheduler."""

import shutil

import pytest
from control_plane import build, only
from harness import wait_until
from manifests import K8S, variables
from test_kubernetes_manifests import (
    add_a_strict_namespace,
    add_compute_domains,
    add_mpijobs,
    check,
)

IMAGE = "registry.example.com:5000/shakedown"
GPU, EFA = "nvidia.com/gpu", "vpc.amazonaws.com/efa"


def plan(api, *words):
    """The directory of its kustomization, and what it said."""
    mine = shutil.copytree(K8S, api.directory / "k8s", dirs_exist_ok=True) / "mine"
    mine.mkdir(exist_ok=True)
    done = api.run(K8S / "plan", *words)
    (mine / "kustomization.yaml").write_text(done.stdout)
    return mine, done.stderr


def expected_hosts(mine):
    return only(build(mine), "ConfigMap")["data"]["hosts"].splitlines()[1:]


def scheduled(api, count):
    def nodes():
        found = [pod["spec"].get("nodeName") for pod in api.get("pods")]
        return len(found) == count and all(found) and sorted(found)

    return wait_until(nodes, 60)


def test_the_pods_go_to_the_chosen_nodes_though_others_are_free(api):
    api.add_volume("shared", "ReadWriteMany")
    for name in ("old-1", "old-2", "old-3", "new-1", "new-2", "new-3"):
        api.add_node(name, labels={"pool": name[:3]})
    api("cordon", "new-1")
    api("taint", "node", "new-2", "example.com/in-repair=yes:NoSchedule")
    add_a_strict_namespace(api)
    assert expected_hosts(plan(api, IMAGE, "new-2")[0]) == ["new-2"]
    mine, said = plan(api, IMAGE, "--selector", "pool=new")
    assert said == "plan: 3 of 3 nodes, 24 GPUs, components: none\n"
    check(api, mine)
    api("apply", "-k", mine)
    assert scheduled(api, 3) == expected_hosts(mine) == ["new-1", "new-2", "new-3"]


def test_a_node_that_can_take_no_pod_is_named_at_once_and_still_expected(api):
    rdma = {"rdma/fabric": "1k"}
    api.add_node("healthy", more=rdma)
    api.add_node("no-gpus", gpus=0)
    api.add_node("down", more=rdma, ready="Unknown")
    api.add_node("evicting", more=rdma)
    api("taint", "node", "evicting", "broken:NoExecute")
    api.add_node("no-driver", gpus=0, more=rdma, labels={"nvidia.com/gpu.present": "true"})
    api.add_node("no-rdma")
    api.add_node("seven", gpus=7, more=rdma)
    api.add_node("xid", more=rdma, withheld={GPU: "7"})
    mine, said = plan(api, IMAGE)
    reasons = {
        "down": "it is not ready",
        "evicting": "its taint broken evicts pods",
        "no-driver": f"it offers 0 of 8 {GPU}",
        "no-rdma": "it offers 0 of 1 rdma/fabric",
        "seven": f"it offers 7 of 8 {GPU}",
        "xid": f"it offers 7 of 8 {GPU}",
    }
    for node, why in reasons.items():
        assert f"because {node} cannot take a pod: {why}\n" in said
    assert expected_hosts(mine) == sorted([*reasons, "healthy"])
    api.add_volume("shared", "ReadWriteMany")
    api("apply", "-k", mine)
    assert scheduled(api, 1) == ["healthy"]

    for words in ([], [f"{IMAGE}:1"], [IMAGE, "no-gpus"], [IMAGE, "down"], [IMAGE, "misspelt"]):
        done = api.run(K8S / "plan", *words, check=False)
        assert (done.returncode, done.stdout) == (2, ""), done.stderr


@pytest.mark.parametrize("flags", [[], ["--mpijob"]])
def test_the_pods_ask_for_the_fabric_that_the_nodes_offer(api, flags):
    def planned(*words, strict):
        mine, _ = plan(api, *flags, *words)
        check(api, mine, strict)
        job = only(build(mine), "MPIJob" if flags else "Job")["spec"]
        roles = job.get("mpiReplicaSpecs", {"Worker": job, "Launcher": job})
        worker, first = (roles[one]["template"]["spec"] for one in ("Worker", "Launcher"))
        return worker, worker["containers"][0], variables(first["containers"][0])

    if flags:
        add_mpijobs(api)
    add_a_strict_namespace(api)
    api.add_node("roce", more={"rdma/rail_0": "63", "rdma/rail_1": "63", "rdma/unused": "0"})
    api.add_node("aws", more={EFA: "16"})
    api.add_node("gb200", gpus=4, more={"rdma/ib": "63"}, labels={"nvidia.com/gpu.clique": "a.1"})

    pod, container, given = planned(IMAGE, "roce", strict=False)
    assert container["resources"]["limits"] == {GPU: 8, "rdma/rail_0": 1, "rdma/rail_1": 1}
    assert (pod["hostNetwork"], given["NCCL_NET"]) == (True, "IB")

    pod, container, given = planned(IMAGE, "aws", strict=True)
    assert container["resources"]["limits"] == {GPU: 8, EFA: 16}
    assert (container["image"], given["FI_PROVIDER"]) == (f"{IMAGE}:0.1.0-efa", "efa")

    assert "DRA driver" in api.run(K8S / "plan", IMAGE, "gb200", check=False).stderr
    add_compute_domains(api)
    pod, container, given = planned("--host", IMAGE, "gb200", strict=False)
    assert container["resources"]["limits"] == {GPU: 4, "rdma/ib": 1}
    assert container["resources"]["claims"] == [{"name": "imex"}]
    assert f"{given['SHAKEDOWN_HOST_ROOT']}/sys" in [
        one["mountPath"] for one in container["volumeMounts"]
    ]

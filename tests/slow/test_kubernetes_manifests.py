"""Every kustomization, under a real API server."""

import os
import re
import shutil
from pathlib import Path

import pytest
from control_plane import as_pod, build, only
from manifests import (
    K8S,
    SPOILT_MPIJOBS,
    faults_of_job,
    faults_of_mpijob,
    faults_of_pod,
    load,
    spoil,
    tolerates,
)
from roots import CHECKOUT

CRD = Path(os.environ.get("MPIJOB_CRD", CHECKOUT / "../shared/schemas/kubeflow.org_mpijobs.yaml"))
DIRECTORIES = {path.parent for path in K8S.rglob("kustomization.yaml")} - {
    *K8S.glob("components/*")
}
DOMAINS = "computedomains.resource.nvidia.com"
DRY = "--dry-run=server"


def add_mpijobs(api):
    if not CRD.exists():
        pytest.skip("set MPIJOB_CRD to mpi-operator's kubeflow.org_mpijobs.yaml")
    api("apply", "--server-side", "--filename", CRD.resolve())
    api.retry("wait", "--for=condition=Established", "crd/mpijobs.kubeflow.org")


def add_compute_domains(api):
    """The schema of NVIDIA's DRA driver if COMPUTE_DOMAIN_CRD names it, or else an open one."""
    if path := os.environ.get("COMPUTE_DOMAIN_CRD"):
        api("apply", "--server-side", "--filename", path)
    else:
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1beta1", "served": True, "storage": True}
        spec = {
            "group": "resource.nvidia.com",
            "names": {"kind": "ComputeDomain", "plural": "computedomains"},
            "scope": "Namespaced",
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        }
        head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        api.apply([head | {"metadata": {"name": DOMAINS}, "spec": spec}])
    api.retry("wait", "--for=condition=Established", f"crd/{DOMAINS}")


def templates_in(node):
    if isinstance(node, dict) and "containers" in node.get("spec", {}):
        yield node
    elif isinstance(node, dict):
        for child in node.values():
            yield from templates_in(child)


def check(api, directory, strict=True):
    documents = build(directory)
    api.apply(documents, DRY)
    for account in (one for one in documents if one["kind"] == "ServiceAccount"):
        api("create", "serviceaccount", account["metadata"]["name"], "--namespace=strict")
    claims = {one["metadata"]["name"] for one in documents if one["kind"].endswith("Claim")}
    for document in documents:
        for template in templates_in(document):
            assert list(faults_of_pod(template["spec"])) == []
            api.apply([as_pod(template)], DRY, f"--namespace={'strict' if strict else 'default'}")
            used = {
                one.get("persistentVolumeClaim", {}).get("claimName")
                for one in template["spec"]["volumes"]
            }
            assert used - {None} <= claims or directory.name == "reader"
            domains = [one["spec"] for one in documents if one["kind"] == "ComputeDomain"]
            for claim in template["spec"].get("resourceClaims", []):
                made = domains[0]["channel"]["resourceClaimTemplate"]["name"]
                assert claim["resourceClaimTemplateName"] == made
        if document["kind"] == "MPIJob":
            assert list(faults_of_mpijob(document)) == []
        if document["kind"] in ("Job", "CronJob"):
            assert list(faults_of_job(document["spec"].get("jobTemplate", document)["spec"])) == []


def add_a_strict_namespace(api):
    api("create", "namespace", "strict")
    api("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")
    api.retry("get", "serviceaccount", "default", "--namespace=strict")


def test_the_server_takes_every_kustomization_and_refuses_a_spoilt_one(api):
    add_a_strict_namespace(api)
    add_compute_domains(api)
    assert len(DIRECTORIES) >= 12
    for directory in DIRECTORIES - {K8S / "mpijob"}:
        check(api, directory, strict=directory.name not in ("rdma", "host"))
    for path, value in (
        ("spec.completions", "rename completoins"),
        ("spec.template.spec.volumes", []),
    ):
        assert api.apply(
            [spoil(load("acceptance/job.yaml"), path, value)], DRY, check=False
        ).returncode


def test_the_job_may_take_a_cordoned_node_and_the_nightly_one_may_not():
    job = only(build(K8S / "acceptance"), "Job")["spec"]
    nightly = only(build(K8S / "nightly"), "CronJob")["spec"]["jobTemplate"]["spec"]
    cordon = "node.kubernetes.io/unschedulable"
    assert [tolerates(one["template"]["spec"], cordon) for one in (job, nightly)] == [True, False]


def test_the_manuals_overlay(api, tmp_path):
    mine = shutil.copytree(K8S, tmp_path / "k8s") / "mine"
    mine.mkdir()
    manual = (CHECKOUT / "docs/kubernetes.md").read_text()
    (mine / "kustomization.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    add_a_strict_namespace(api)
    check(api, mine)
    job = only(build(mine), "Job")["spec"]
    (container,) = job["template"]["spec"]["containers"]
    assert (job["completions"], container["image"]) == (16, "registry.example.com/shakedown:0.1.0")


def test_the_server_takes_the_mpijob_and_also_what_our_checks_catch(api):
    add_mpijobs(api)
    add_a_strict_namespace(api)
    check(api, K8S / "mpijob")
    for path, value, _ in SPOILT_MPIJOBS:
        api.apply([spoil(load("mpijob/mpijob.yaml"), path, value)], DRY)
    misspelt = spoil(load("mpijob/mpijob.yaml"), "spec.slotsPerWorker", "rename slots")
    assert api.apply([misspelt], DRY, check=False).returncode

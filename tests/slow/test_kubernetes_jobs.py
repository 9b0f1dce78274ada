"""The pods that the real controllers make of the Indexed Jobs, run on the CPU."""

import json
import os
import re
import signal

import pytest
import yaml
from control_plane import PROGRAMS, build, only
from harness import wait_until
from kubelet import NODES, hostfiles
from manifests import (
    K8S,
)
from roots import CHECKOUT, call
from test_kubernetes_plan import plan


def set_variables(spec, **variables):
    container = spec["template"]["spec"]["containers"][0]
    kept = [one for one in container["env"] if one["name"][10:].lower() not in variables]
    added = [
        {"name": f"SHAKEDOWN_{name.upper()}", "value": text} for name, text in variables.items()
    ]
    container["env"] = kept + added


def apply_cpu_job(api, **variables):
    documents = build(K8S / "overlays/cpu")
    set_variables(only(documents, "Job")["spec"], **variables)
    api.apply(documents)


def finish(kubelet, job="shakedown"):
    """The Job's last condition, and rank 0's termination message."""

    def ending():
        kubelet.turn()
        conditions = kubelet.api.get("job", job)["status"].get("conditions", [])
        return next((one for one in conditions if one["type"] in ("Complete", "Failed")), None)

    condition = wait_until(ending, 180)
    selector = f"job-name={job},batch.kubernetes.io/job-completion-index=0"
    path = "jsonpath={.items[*].status.containerStatuses[0].state.terminated.message}"
    return condition, kubelet.api("get", "pods", "-l", selector, "-o", path).stdout


def nodes_by_index(api):
    return [pod["spec"].get("nodeName") for pod in api.get("pods", "-l", "job-name")]


def await_replicas(kubelet):
    path = kubelet.volume("shakedown-reports") / "shakedown/report.json"
    wait_until(
        lambda: kubelet.turn() and path.exists() and json.loads(path.read_text())["replicas"]
    )


def test_a_healthy_job_completes_and_its_report_outlives_it(api, kubelet):
    api("apply", "-k", K8S / "overlays/cpu")
    condition, message = finish(kubelet)
    assert (condition["type"], message[:25]) == ("Complete", "PASS  quick on 3 replicas"), message
    nodes = nodes_by_index(api)
    api("delete", "job", "shakedown")
    assert (sorted(nodes), hostfiles(kubelet)) == (NODES, [nodes, [], []])


def test_the_cpu_overlay_runs_on_a_single_node_too(api, kubelet):
    api("delete", "node", *NODES[1:])
    api("apply", "-k", K8S / "overlays/cpu")
    assert finish(kubelet)[0]["type"] == "Complete"
    assert hostfiles(kubelet) == [NODES[:1], [], []]


def test_a_fault_fails_the_job_and_names_the_node_which_the_docs_command_cordons(api, kubelet):
    apply_cpu_job(api, inject="stuck:replica=1")
    condition, message = finish(kubelet)
    first, bad, last = nodes_by_index(api)
    assert (condition["type"], condition["reason"]) == ("Failed", "PodFailurePolicy")
    assert "exit code 1 matching FailJob rule at index 0" in condition["message"]
    assert message.startswith("FAIL") and f"Bad hosts: {bad}\n" in message
    assert hostfiles(kubelet) == [[first, last], [bad], []]
    assert len(kubelet.started) == 3

    assert not any(node["spec"].get("unschedulable") for node in api.get("nodes"))
    (command,) = re.findall(r"xargs .*cordon.*", (CHECKOUT / "docs/kubernetes.md").read_text())
    variables = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "KUBECONFIG": api.directory / "config"}
    out = kubelet.volume("shakedown-reports") / "shakedown"
    call(*api.hub, "sh", "-c", command.replace("report/", ""), cwd=out, env=variables)
    cordoned = [
        one["metadata"]["name"] for one in api.get("nodes") if one["spec"].get("unschedulable")
    ]
    assert cordoned == [bad]


@pytest.mark.parametrize(
    ("variables", "reason", "words", "verdict"),
    [
        ({"set": "train.bach=1"}, "PodFailurePolicy", "rule at index 1", "REFUSED"),
        ({"duration": "1h", "deadline": "8s"}, "FailedIndexes", "", "INCONCLUSIVE"),
    ],
)
def test_no_other_ending_completes_the_job(api, kubelet, variables, reason, words, verdict):
    apply_cpu_job(api, **variables)
    condition, message = finish(kubelet)
    assert (condition["type"], condition["reason"]) == ("Failed", reason)
    assert words in condition["message"]
    assert message.startswith(verdict)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_pod_that_is_killed_or_evicted_is_not_replaced_and_the_others_finish(
    api, kubelet, number
):
    apply_cpu_job(api, duration="2s")
    await_replicas(kubelet)
    first, lost, last = nodes_by_index(api)
    kubelet.signal(sorted(kubelet.started)[1], number)
    assert finish(kubelet)[0]["reason"] == "PodFailurePolicy"
    others = [[lost], []] if number == signal.SIGKILL else [[], [lost]]
    assert (hostfiles(kubelet), len(kubelet.started)) == ([[first, last], *others], 3)


def on_the_cpu(spec, nodes):
    """The GPUs are still asked for, and the scheduler finds them."""
    spec |= {"completions": nodes, "parallelism": nodes}
    spec["template"]["spec"]["containers"][0]["args"] = ["run", "mlp", "--backend=cpu"]
    set_variables(spec, ranks=str(nodes), expect_gpus=str(nodes), join_timeout="10s")


def test_a_pod_for_which_there_is_no_node_is_named_and_blames_none(api, kubelet):
    api.add_node("without-gpus", gpus=0)
    api("delete", "node", NODES[0])
    api.add_node(NODES[0], gpus=16)
    documents = build(K8S / "acceptance")
    on_the_cpu(only(documents, "Job")["spec"], 4)
    # Rank 0 must be among the three that find a node.
    only(documents, "Job")["spec"]["template"]["spec"]["schedulingGates"] = [{"name": "a.b/c"}]
    api.apply(documents)
    for pod in wait_until(lambda: len(pods := api.get("pods")) == 4 and pods):
        name = pod["metadata"]["name"]
        api("patch", "pod", name, "--type=merge", "--patch", '{"spec": {"schedulingGates": null}}')
    condition, message = finish(kubelet)
    assert (condition["reason"], "Rank 3 did not come" in message) == ("PodFailurePolicy", True)
    good, bad, untested = hostfiles(kubelet)
    assert (sorted(good), bad, untested) == (NODES, [], [])


@pytest.mark.parametrize("left", ["8", "7"])
def test_a_planned_job_tests_a_cordoned_node_and_fails_for_a_withheld_gpu(api, kubelet, left):
    api("delete", "node", *NODES)
    for name, gpus in zip(NODES, ["8", "8", left], strict=True):
        api.add_node(name, more={"rdma/ib": "63"}, withheld={"nvidia.com/gpu": gpus})
    api("cordon", NODES[0])
    documents = build(plan(api, "shakedown")[0])
    spec = only(documents, "Job")["spec"]
    on_the_cpu(spec, spec["completions"])
    api.apply(documents)
    condition, message = finish(kubelet)
    good, bad, untested = hostfiles(kubelet)
    if left == "8":
        assert (condition["type"], sorted(good)) == ("Complete", NODES), message
    else:
        assert (message[:4], sorted(good), bad, untested) == ("FAIL", NODES[:2], [], NODES[2:])


def test_the_nightly_jobs_find_their_own_rank_0(api, kubelet):
    documents = build(K8S / "nightly")
    on_the_cpu(only(documents, "CronJob")["spec"]["jobTemplate"]["spec"], 2)
    api.apply(documents)
    api("create", "job", "shakedown-nightly-29000000", "--from=cronjob/shakedown-nightly")
    assert finish(kubelet, "shakedown-nightly-29000000")[0]["type"] == "Complete"
    assert len(hostfiles(kubelet, "shakedown-nightly-29000000")[0]) == 2


def test_the_coordinator_answers_its_probes_and_stores_a_jobs_run(api, kubelet, cluster):
    api.add_node("without-gpus", gpus=0)
    documents = build(K8S / "overlays/stored")
    on_the_cpu(only(documents, "Job")["spec"], 2)
    api("apply", "--filename=-", input=yaml.safe_dump(only(documents, "Secret")))
    (command,) = re.findall(
        r"printf .*\n.*kubectl patch secret.*", (CHECKOUT / "docs/kubernetes.md").read_text()
    )
    variables = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "KUBECONFIG": api.directory / "config"}
    call(*api.hub, "sh", "-c", command, env=variables, cwd=api.directory)
    api("apply", "--filename=-", input=yaml.safe_dump_all(documents))
    condition, message = finish(kubelet)
    assert condition["type"] == "Complete", message

    (pod,) = api.get("pods", "-l", "app.kubernetes.io/component=coordinator")
    (container,) = pod["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    address = cluster.address(kubelet.running[pod["metadata"]["name"]].host)
    for kind in ("startup", "readiness", "liveness"):
        probe = container[f"{kind}Probe"]["httpGet"]
        url = f"http://{address}:{ports[probe['port']]}{probe['path']}"
        call(
            *api.hub,
            "python3",
            "-c",
            f"import serving; assert serving.fetch({url!r})[0] == 200",
            cwd=CHECKOUT / "tests/harness",
        )
    run = re.search(r"Run: (\S+)", message)[1]
    client = kubelet.image.enter(env=kubelet.variables(pod))
    report = call(*api.hub, *client, "shakedown", "report", run, "--coordinator", address)
    assert report.stdout.startswith("PASS  mlp on 2 replicas")
    assert (kubelet.volume("shakedown-history") / "runs.db").exists()

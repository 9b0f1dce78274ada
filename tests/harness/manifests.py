"""What the manifests must hold, beyond what an API server asks."""

import re
from pathlib import Path

import yaml

K8S = Path(__file__).resolve().parents[2] / "k8s"


def load(name):
    return yaml.safe_load((K8S / name).read_text())


def variables(container):
    return {one["name"]: one.get("value", one.get("valueFrom")) for one in container.get("env", [])}


def tolerates(pod, taint):
    return any(one.get("key", taint) == taint for one in pod.get("tolerations", []))


def faults_of_pod(pod):
    volumes = {volume["name"] for volume in pod.get("volumes", [])}
    if not pod.get("containers"):
        yield "no container"
    reads_the_log = "kmsg" in volumes
    if not pod.get("securityContext", {}).get("runAsNonRoot") and not reads_the_log:
        yield "it may run as root"
    if pod.get("hostNetwork") and pod.get("dnsPolicy") != "ClusterFirstWithHostNet":
        yield "it cannot look up the other pods"
    for container in pod.get("containers", []):
        for mount in container.get("volumeMounts", []):
            if mount["name"] not in volumes:
                yield f"no volume {mount['name']}"
        limits = container.get("resources", {}).get("limits", {})
        if any(name.startswith("rdma/") for name in limits) and not pod.get("hostNetwork"):
            yield "RoCE has no address"
        if ("vpc.amazonaws.com/efa" in limits) > container["image"].endswith("-efa"):
            yield "the image cannot use EFA"
        claims = container.get("resources", {}).get("claims", [])
        if len(claims) != len(pod.get("resourceClaims", [])):
            yield "a claim is not used"
        # Kubernetes leaves a reference as it is, unless the variable comes before it.
        known = set()
        words = [(None, word) for word in container.get("command", []) + container.get("args", [])]
        for name, value in [*variables(container).items(), *words]:
            for used in set(re.findall(r"\$\((\w+)\)", str(value))) - known:
                yield f"no variable {used}"
            known.add(name)


def faults_of_gpu_pod(template):
    pod, labels = template["spec"], template.get("metadata", {}).get("labels", {})
    yield from faults_of_pod(pod)
    apart = pod.get("affinity", {}).get("podAntiAffinity", {})
    if not any(
        term["topologyKey"] == "kubernetes.io/hostname"
        and term["labelSelector"]["matchLabels"].items() <= labels.items()
        for term in apart.get("requiredDuringSchedulingIgnoredDuringExecution", [])
    ):
        yield "two may share a node"
    if not tolerates(pod, "nvidia.com/gpu"):
        yield "no toleration"
    in_memory = [one["name"] for one in pod["volumes"] if one.get("emptyDir", {}).get("medium")]
    for container in pod["containers"]:
        mounts = {one["mountPath"]: one["name"] for one in container["volumeMounts"]}
        if mounts.get("/dev/shm") not in in_memory:
            yield "no /dev/shm"
        if {"fieldRef": {"fieldPath": "spec.nodeName"}} not in variables(container).values():
            yield "no node name"


def gpus_of(template):
    limits = template["spec"]["containers"][0]["resources"].get("limits", {})
    return int(limits.get("nvidia.com/gpu", 0))


def faults_of_job(spec):
    template = spec["template"]
    given = variables(template["spec"]["containers"][0])
    gpus = gpus_of(template) * spec["completions"]
    yield from faults_of_gpu_pod(template) if gpus else faults_of_pod(template["spec"])
    if not spec["completions"] == spec["parallelism"] == int(given["SHAKEDOWN_RANKS"]):
        yield "the numbers of ranks differ"
    if int(given.get("SHAKEDOWN_EXPECT_GPUS", 0)) != gpus:
        yield "it expects another number of GPUs"
    actions = {rule["action"] for rule in spec["podFailurePolicy"]["rules"]}
    if spec.get("backoffLimitPerIndex") != 0 or "Ignore" in actions:
        yield "a pod may run twice"
    if "activeDeadlineSeconds" not in spec:
        yield "no deadline"


def faults_of_mpijob(job):
    """The operator checks some of this, but only after the API server has taken the job."""
    spec = job["spec"]
    roles, policy = spec["mpiReplicaSpecs"], spec.get("runPolicy", {})
    if set(roles) != {"Launcher", "Worker"}:
        yield f"its roles are {sorted(roles)}"
        return
    launcher, worker = roles["Launcher"], roles["Worker"]
    if launcher.get("replicas") != 1 or worker.get("replicas", 0) < 1:
        yield "it needs one launcher, and workers"
    last_host = f"{job['metadata']['name']}-worker-{worker['replicas'] - 1}"
    if not re.fullmatch(r"[a-z][-a-z0-9]{0,62}", last_host):
        yield f"{last_host} is no DNS label"
    restarts = {role.get("restartPolicy") for role in roles.values()}
    if restarts != {"Never"} or policy.get("backoffLimit") != 0:
        yield "a failed test may run again"
    if policy.get("cleanPodPolicy") != "Running":
        yield "the workers keep their GPUs, or the launcher's log is lost"
    if spec.get("sshAuthMountPath") != "/home/shakedown/.ssh":
        yield "the image's sshd would not find the keys"
    yield from faults_of_pod(launcher["template"]["spec"])
    yield from faults_of_gpu_pod(worker["template"])
    words = launcher["template"]["spec"]["containers"][0]["args"]
    expected = int(words[words.index("--expect-gpus") + 1])
    if (
        gpus_of(launcher["template"])
        or expected != gpus_of(worker["template"]) * worker["replicas"]
    ):
        yield "it expects another number of GPUs"


LAUNCHER, WORKER = "spec.mpiReplicaSpecs.Launcher", "spec.mpiReplicaSpecs.Worker"

# An API server with the operator's schema takes each of these. A path, its new value, the fault.
SPOILT_MPIJOBS = [
    (LAUNCHER, "rename Lancher", "its roles are ['Lancher', 'Worker']"),
    (f"{LAUNCHER}.replicas", 2, "it needs one launcher, and workers"),
    (f"{LAUNCHER}.restartPolicy", "OnFailure", "a failed test may run again"),
    (f"{WORKER}.restartPolicy", "Nevr", "a failed test may run again"),
    ("spec.runPolicy.backoffLimit", 6, "a failed test may run again"),
    ("spec.runPolicy.cleanPodPolicy", "Runing", "the workers keep their GPUs"),
    ("spec.sshAuthMountPath", "/root/.ssh", "would not find the keys"),
    (f"{WORKER}.template.spec.hostNetwork", True, "it cannot look up the other pods"),
    (f"{WORKER}.template.spec.containers.0.resources.limits.rdma/a", 1, "RoCE has no address"),
    ("metadata.name", "1.shakedown", "is no DNS label"),
    (f"{LAUNCHER}.template.spec.volumes", [], "no volume reports"),
    (f"{WORKER}.template.spec.volumes.0.name", "smh", "no /dev/shm"),
    (f"{WORKER}.template.spec.containers.0.env", [], "no variable NODE_NAME"),
    (f"{WORKER}.template.spec.tolerations", [], "no toleration"),
    (f"{WORKER}.template.spec.securityContext", {}, "it may run as root"),
    (f"{WORKER}.template.metadata.labels", {}, "two may share a node"),
    (f"{WORKER}.replicas", 3, "it expects another number of GPUs"),
]


def spoil(document, path, value):
    *outer, last = (int(key) if key.isdigit() else key for key in path.split("."))
    holder = document
    for key in outer:
        holder = holder[key]
    if str(value).startswith("rename "):
        holder[value.split()[1]] = holder.pop(last)
    else:
        holder[last] = value
    return document

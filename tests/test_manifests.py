"""The manifests as they are written. tests/slow has them built, served and run."""

import re

import pytest
from manifests import (
    K8S,
    SPOILT_MPIJOBS,
    faults_of_job,
    faults_of_mpijob,
    load,
    spoil,
    tolerates,
    variables,
)
from test_prolog import seen, stand_in


def test_the_jobs_have_no_fault():
    assert list(faults_of_mpijob(load("mpijob/mpijob.yaml"))) == []
    assert list(faults_of_job(load("acceptance/job.yaml")["spec"])) == []


def test_the_jobs_can_test_a_cordoned_node_and_keep_off_one_that_is_reserved():
    roles = load("mpijob/mpijob.yaml")["spec"]["mpiReplicaSpecs"].values()
    for job in (load("acceptance/job.yaml")["spec"], *roles):
        pod = job["template"]["spec"]
        assert tolerates(pod, "node.kubernetes.io/unschedulable")
        assert not tolerates(pod, "dedicated")


@pytest.mark.parametrize(("path", "value", "fault"), SPOILT_MPIJOBS)
def test_a_spoilt_mpijob_is_caught(path, value, fault):
    assert fault in "\n".join(faults_of_mpijob(spoil(load("mpijob/mpijob.yaml"), path, value)))


@pytest.mark.parametrize(
    ("path", "value", "fault"),
    [
        ("parallelism", 1, "the numbers of ranks differ"),
        ("backoffLimitPerIndex", 1, "a pod may run twice"),
        ("podFailurePolicy.rules.0.action", "Ignore", "a pod may run twice"),
        ("activeDeadlineSeconds", "rename x", "no deadline"),
        ("template.spec.containers.0.env.0.name", "JOB", "no variable JOB_NAME"),
        ("template.spec.containers.0.env.2.valueFrom", {}, "no node name"),
    ],
)
def test_a_spoilt_job_is_caught(path, value, fault):
    assert fault in faults_of_job(spoil(load("acceptance/job.yaml")["spec"], path, value))


def test_the_jobs_variables_are_flags_and_its_image_is_this_version(shakedown):
    (container,) = load("acceptance/job.yaml")["spec"]["template"]["spec"]["containers"]
    flags = re.findall(r"--([\w-]+)", shakedown("run", "--help").out)
    known = {f"SHAKEDOWN_{flag.upper().replace('-', '_')}" for flag in [*flags, "token"]}
    assert set(variables(container)) - known == {"JOB_NAME"}
    texts = "".join(path.read_text() for path in K8S.rglob("*.yaml"))
    version = shakedown("--version").out.split()[1]
    assert set(re.findall(r"image: (\S+)", texts)) == {f"shakedown:{version}"}
    assert re.findall(r"newTag: (\S+)", texts) == [f"{version}-efa"]


@pytest.mark.parametrize(("fault", "verdict"), [("", "PASS"), ("crash:replica=0,step=1", "FAIL")])
def test_the_launcher_hands_its_variables_to_the_ranks(shakedown, fault, verdict):
    launcher = load("mpijob/mpijob.yaml")["spec"]["mpiReplicaSpecs"]["Launcher"]
    shell, *words = launcher["template"]["spec"]["containers"][0]["command"]
    words = [word.replace("/dev/termination-log", "message") for word in words]
    # As over SSH, the rank has only the variables that `-x` names.
    over_ssh = """
        shift 2; kept=("TEST_MARK=$TEST_MARK" "PATH=$PATH" "ASAN_OPTIONS=$ASAN_OPTIONS")
        kept+=("TSAN_OPTIONS=$TSAN_OPTIONS")
        while [[ $1 == -x ]]; do kept+=("$2=${!2}"); shift 2; done
        echo "${kept[@]}" >seen; exec env -i "${kept[@]}" "$@"
    """
    stand_in(shakedown, over_ssh, "mpirun")
    given = {"PATH": f"{shakedown.directory}:{shakedown.tree}/bin:/usr/bin:/bin"}
    given |= {"SHAKEDOWN_OUT": "report", "NCCL_NET": "IB", "FI_PROVIDER": "efa", "OTHER": "1"}
    given |= {"SHAKEDOWN_INJECT": fault} if fault else {}
    run = "mlp", "--backend=cpu", "--replicas=1", "--steps=3", "--no-diagnose"
    result = shakedown(*words, *run, program=shell, env=given)
    message = (shakedown.directory / "message").read_text()
    assert (result.code, message[:4]) == (int(verdict == "FAIL"), verdict), result.err
    kept = set(seen(shakedown)[0].split())
    assert kept & {"NCCL_NET=IB", "FI_PROVIDER=efa", "OTHER=1"} == {
        "NCCL_NET=IB",
        "FI_PROVIDER=efa",
    }

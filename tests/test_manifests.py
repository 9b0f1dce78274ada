"""The manifests as they are written. tests/slow has them built, served and run."""

import re

import pytest
from manifests import K8S, SPOILT_MPIJOBS, faults_of_job, faults_of_mpijob, load, spoil, variables


def test_the_jobs_have_no_fault():
    assert list(faults_of_mpijob(load("mpijob/mpijob.yaml"))) == []
    assert list(faults_of_job(load("acceptance/job.yaml")["spec"])) == []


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

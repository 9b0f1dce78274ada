"""`shakedown expect`."""

import pytest
from cluster_faults import load_cluster

CLUSTER = ("--gpu", "H100 SXM", "--gpus-per-node", 8, "--nodes", 2, "--nics", "8x400")


def speeds(shakedown, *words):
    result = shakedown("expect", *words, "--json")
    assert result.code == 0, result.err
    return {one["metric"]: one for one in result.report["measurements"]}


def test_it_prints_the_speeds_of_healthy_hardware(shakedown):
    found = speeds(shakedown, "--gpu", "NVIDIA H100 80GB HBM3")
    for metric, healthy in (("tflops", 660), ("memory_gbps", 2900), ("busbw_gbps", 479)):
        assert found[metric]["expected"] == pytest.approx(healthy, rel=0.03)
        assert found[metric]["floor"] < found[metric]["expected"]
        assert "ratio" not in found[metric]
    assert speeds(shakedown, *CLUSTER)["busbw_gbps"]["limit"] == 400
    assert speeds(shakedown, "--gpu", "t4")["tflops"]["path"] == "fp16"
    bridged = speeds(shakedown, "--gpu", "H100 PCIe", "--gpus-per-node", 2, "--bridged")
    assert bridged["p2p_gbps"]["limit"] == 300


@pytest.mark.parametrize(
    ("figures", "code"),
    [
        (["busbw_gbps=310"], 0),
        (["busbw_gbps=470", "H2D-gbps = 48", "p2p_gbps=335"], 0),
        (["busbw_gbps=120"], 1),
        (["busbw_gbps=0"], 1),
        (["busbw_gbps=380", "tflops=400"], 1),
        (["tflops=50", "--precision", "fp32"], 0),
    ],
)
def test_it_judges_the_figures_that_it_is_given(shakedown, figures, code):
    text = shakedown("expect", *CLUSTER, *figures)
    assert (text.code, "FAIL" in text.out) == (code, code == 1)
    report = shakedown("expect", *CLUSTER, *figures, "--json").report
    assert [one["kind"] for one in report["findings"]] == ["BELOW_EXPECTED"] * code


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "--gpu: needs a model"),
        (("--gpu", "H101 SXM"), 'did you mean "H100 SXM"'),
        (("--gpu", "H100", "--nics", "eight"), "as in 8x400"),
        (("--gpu", "H100", "--nodes", 0), "--nodes"),
        (("--gpu", "H100", "--nodes", 2, "busbw_gbps=300"), "give --nics"),
        (("--gpu", "T4", "busbw_gbps=3"), "there is one GPU"),
        (("--gpu", "T4", "--bridged"), "takes no NVLink bridge"),
        (("--gpu", "A100", "--precision", "fp8", "tflops=500"), "no such precision"),
        (("--gpu", "H100", "--size", "1MiB", "busbw_gbps=3"), "latency"),
        (("--gpu", "H100", "busbw=300"), "busbw_gbps"),
        (("--gpu", "H100", "tflops=nan"), "tflops=nan"),
        (("--gpu", "H100", "h2d_gbps=400"), "check the unit"),
        ((*CLUSTER, "busbw_gbps=2400"), "check the unit"),
    ],
)
def test_what_it_cannot_judge_is_refused_and_never_passed(shakedown, words, message):
    result = shakedown("expect", *words)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_a_run_on_the_same_hardware_has_the_same_floors(shakedown, simulation):
    expected = speeds(shakedown, *CLUSTER)
    run = simulation.build(load_cluster("h100-infiniband")).run("--steps", 6)
    measured = {
        one["metric"]: one["floor"]
        for workload in run.report["workloads"]
        for one in workload["measurements"]
        if "floor" in one
    }
    assert measured == {metric: pytest.approx(expected[metric]["floor"]) for metric in measured}
    assert len(measured) == 5

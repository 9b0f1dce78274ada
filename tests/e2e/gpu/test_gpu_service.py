"""The service with a standing worker on a real GPU."""

from harness import needs_gpu, wait_until

pytestmark = needs_gpu


def test_a_standing_worker_gives_readings_history_and_nccl_settings(service):
    service.start().spawn("worker", "--replicas", 3, env={"NCCL_DEBUG": "INFO"})
    words = "resnet34", "--duration", "10s", "--set", "nccl.NCCL_BUFFSIZE=1048576"
    result = service("submit", *words, "--inject", "flip:replica=1,step=10", "--wait", "--json")
    assert result.only_finding("kind", "replicas") == ("SILENT_CORRUPTION", [1])
    (record,) = service.get(f"runs/{result.report['run_id']}/records?replicas=0")["records"]
    gpu = result.report["replicas"][1]["device"]
    own = result.report["devices"][0]["health"]
    assert max(record["celsius"]) == own["max_celsius"]
    assert 0.5 * own["max_watts"] < max(record["watts"]) <= 1.001 * own["max_watts"]
    assert 0 < max(record["forward_ms"]) < max(record["step_ms"])
    assert "NCCL_BUFFSIZE set by environment to 1048576" in record["log"]

    # The GPU is free again after the coordinator's death, and NVML is read anew.
    run = service.submit("resnet34", "--duration", "1h")
    wait_until(lambda: service.summary(run)["steps"], 120)
    service.kill()
    again = service.start()("submit", "gemm", "--duration", "2s", "--wait", "--json")
    assert (again.code, again.report["findings"]) == (0, []), again.err
    assert again.report["devices"][0]["health"]["samples"] > 0
    (history,) = service.get(f"devices/{gpu}")["devices"]
    assert [one["state"] for one in history["runs"]] == ["PASSED", "UNTESTED", "FAILED"]

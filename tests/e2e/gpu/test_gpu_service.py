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

    (board,) = service.get(f"fleet/{gpu}")["devices"]
    assert (board["state"], board["serial"]) == ("BAD", result.report["devices"][0]["serial"])
    assert service("fleet", board["serial"], "--mark", "good").code == 0

    # The GPU is free again after the coordinator's death, and NVML is read anew.
    run = service.submit("resnet34", "--duration", "1h")
    wait_until(lambda: service.summary(run)["steps"], 120)
    service.kill()
    again = service.start()("submit", "gemm", "--duration", "2s", "--wait", "--json")
    assert (again.code, again.report["findings"]) == (0, []), again.err
    assert again.report["devices"][0]["health"]["samples"] > 0
    (history,) = service.get(f"devices/{gpu}")["devices"]
    assert [one["state"] for one in history["runs"]] == ["PASSED", "UNTESTED", "FAILED"]


def test_a_burn_in_resumes_on_the_gpu_and_feeds_its_trends(service):
    service.start().spawn("worker")
    run = service.submit("burn-in", "--duration", "150s", "--cycle", "75s")
    wait_until(lambda: service.summary(run)["schedule"]["served_seconds"] > 30, 120)
    before = service.summary(run)["schedule"]["served_seconds"]
    service.kill()
    report = service.start().await_end(run, 300)
    assert (report["verdict"], report["findings"]) == ("PASS", []), report["inconclusive"]
    schedule = report["schedule"]
    assert (schedule["cycle"], len(schedule["pauses"])) == (2, 1)
    assert before - schedule["pauses"][0]["served_seconds"] < 10
    assert all(one["steps"] >= 6 for one in report["workloads"])
    print(schedule, before, service("fleet", report["devices"][0]["serial"]).out)

    (board,) = service.get(f"fleet/{report['devices'][0]['serial']}")["devices"]
    latest = {(one["workload"], one["metric"]): one["values"][-1] for one in board["trends"]}
    assert latest["", "max_celsius"] == report["devices"][0]["health"]["max_celsius"]
    assert latest["gemm", "tflops"] > 0
    assert ("", "ecc_corrected") in latest

    again = [service.submit("gemm", "--duration", "3s") for _ in range(2)]
    assert service.await_end(again[1])["verdict"] == "PASS"
    compared = service("compare", *again)
    assert compared.code == 0, compared.out + compared.err

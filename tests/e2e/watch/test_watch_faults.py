"""Each faulty job of tests/watched gives one finding, with its rank, its step and its cause."""

import pytest

pytestmark = pytest.mark.long

DRIFT, MISMATCH = "REPLICA_DRIFT", "COLLECTIVE_MISMATCH"
HERE = True

WRONG_NUMBERS = {
    "flipped_bit": (DRIFT, [1], 5, "fc2.weight differs between the ranks since"),
    "flipped_bit_at_the_end": (DRIFT, [1], 7, "one flipped bit"),
    "flipped_bit_in_hsdp": (DRIFT, [1], 5, "fc2.weight"),
    "flipped_bit_without_ddp": (DRIFT, [2], 4, "fc1.weight"),
    "bypassed_wrapper": (DRIFT, [], 0, "DDP did not average", HERE),
    "never_synchronised": (DRIFT, [], 0, "no_sync"),
    "scheduler_on_one_rank": (DRIFT, [0], 3, "0.005 on rank 0, and 0.05 on rank 1"),
    "update_skipped_on_one_rank": (DRIFT, [2], 3, "left out an update"),
    "head_replaced_after_wrapping": (DRIFT, [], 0, "DDP does not average the gradient of that"),
    "checkpoint_loaded_on_one_rank": (DRIFT, [0], 0, "before the first update"),
    "nan_in_the_data": ("NOT_FINITE", [2], 4, "A NaN began in input of Net"),
    "nan_under_fsdp": ("NOT_FINITE", [2], 4, "input of"),
    "nan_in_a_layer": ("NOT_FINITE", [1], 5, "output of gate"),
    "nan_in_the_targets": ("NOT_FINITE", [0], 2, "began in loss"),
    "nan_in_the_backward_pass": ("NOT_FINITE", [1], 3, "began in fc1."),
    "nan_from_a_hook": ("NOT_FINITE", [2], 4, "fc2.weight.grad"),
    "nan_in_the_optimizer": ("NOT_FINITE", [0, 1, 2], 0, "OPTIMIZER"),
    "nan_that_the_job_notices": ("NOT_FINITE", [1], 4, "AssertionError: diverged"),
    "nan_that_the_scaler_hides": ("NOT_FINITE", [2], 3, "skipped 8 steps"),
}
FAILURES = {
    "wrong_shape": ("CRASH", [1], 5, "RuntimeError in fc2, forward, step 5"),
    "exception_before_a_barrier": ("CRASH", [1], 5, "KeyError", HERE),
    "exception_and_exit": ("CRASH", [1], 5, "ValueError", HERE),
    "killed": ("CRASH", [1], 5, "killed by SIGKILL"),
    "terminated": ("CRASH", [1], 5, "killed by SIGTERM"),
    "segmentation_fault": ("CRASH", [1], 5, "killed by SIGSEGV", HERE),
    "metric_on_one_rank": (MISMATCH, [2], 4, "all_reduce of 1 float32", HERE),
    "maximum_on_one_rank": (MISMATCH, [1], 2, "with MAX", HERE),
    "uneven_gather": (MISMATCH, [0], 2, "all_gather of 15 float32", HERE),
    "evaluation_through_the_wrapper": (MISMATCH, [0], 3, "DDP's broadcast", HERE),
    "branch_without_a_parameter": (MISMATCH, [2], 3, "extra.weight, extra.bias"),
    "one_batch_less": (MISMATCH, [1], 5, "Rank 1 finished after 5 steps"),
    "different_models": (MISMATCH, [2], 0, "DDP's set-up of 8 parameters", HERE),
    "slow_data": ("STRAGGLER", [2], None, "Slow data loading"),
    "slow_compute": ("STRAGGLER", [0], None, "Slow compute"),
    "slow_hook": ("STRAGGLER", [1], None, "Slow network"),
}
HANGS = {
    "stuck_in_the_data": ("HANG", [1], 5, "time.sleep(600)", HERE),
    "stuck_after_the_update": ("HANG", [0], 3, "", HERE),
    "stuck_in_the_backward_pass": ("HANG", [1], 5, "in the backward pass", HERE),
    "stuck_with_pythons_lock": ("HANG", [1], 5, "holds Python's lock", HERE),
    "stopped": ("HANG", [1], 5, "has been stopped"),
    "groups_in_different_orders": (MISMATCH, [1], 0, "different process groups"),
    "all_receive_first": ("COLLECTIVE_TIMEOUT", [], 0, "last call of rank 0 was recv", HERE),
}
END_A_HANG = ("--timeout", "3s", "--end-hung-job")


def test_wrong_numbers_and_failures(watcher, subtests):
    for name, answer in (WRONG_NUMBERS | FAILURES).items():
        with subtests.test(name):
            watcher.job(name, flags=END_A_HANG).check(*answer)


def test_hangs(watcher, subtests):
    for name, answer in HANGS.items():
        with subtests.test(name):
            watcher.job(name, flags=END_A_HANG).check(*answer)
    with subtests.test("the other ranks give up first"):
        result = watcher.job("stuck_in_the_data", env={"JOB_TIMEOUT": "4"})
        assert result.check(*HANGS["stuck_in_the_data"])["bystanders"] == [0, 2]

    with subtests.test("a wrong product"):
        result = watcher.job("wrong_product", flags=("--recheck", "2"))
        finding = result.check("SILENT_CORRUPTION", [1], 4, "mm ran twice")
        assert (finding["cause"], finding["pass"]) == ("DEVICE", "BACKWARD")
        watcher.job("wrong_product", flags=("--recheck", "3")).check_healthy()

    with subtests.test("a library's error becomes a workload"):
        result = watcher.job("library_error")
        finding = result.check("LIBRARY_EXECUTION", [1], 1, "input: float32 [5, 6, 20, 24]")
        assert finding["next_command"].startswith("shakedown run out/repro.yaml --libs-from ")
        saved = (watcher.shakedown.directory / "out/repro.yaml").read_text()
        assert "weight: float32 [8, 6, 3, 3], strides [54, 1, 18, 6]" in saved
        checked = watcher.shakedown.finish(watcher.shakedown.start("check", "out/repro.yaml"))
        assert checked.code == 0 and "[5, 8, 10, 12]" in checked.out and "nhwc" in saved, (
            checked.out
        )

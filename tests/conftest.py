import os
import subprocess
import zlib
from pathlib import Path

import harness
import pytest
from harness import EXPECTED_SKIPS, NOT_FULL, Shakedown
from hosts import Cluster
from serving import Service
from simulation import Simulation
from watching import Watcher, find_new_torch

ROOT = Path(__file__).resolve().parent.parent


def pytest_addoption(parser):
    parser.addoption("--tree", default=ROOT / "build", help="the build or bundle to test")
    parser.addoption("--full", action="store_true", help="run the campaigns whole, not a sample")
    parser.addoption("--torch", help="a Python with PyTorch 2.4 or later, for the tests of watch")
    parser.addoption("--fail-on-skip", action="store_true", help="fail on an unexpected skip")


def pytest_configure(config):
    if Path(config.getoption("--tree")).name in ("asan", "tsan"):
        harness.patience = 5
    elif hasattr(config, "workerinput"):
        keep_to_one_core(config.workerinput)


def keep_to_one_core(worker):
    """A test's processes wake each other all the time, which costs much more across cores."""
    cores = sorted(os.sched_getaffinity(0))
    if worker["workercount"] % len(cores) == 0:
        os.sched_setaffinity(0, {cores[int(worker["workerid"].removeprefix("gw")) % len(cores)]})


def pytest_collection_modifyitems(config, items):
    """Side by side, tests that wait must mix with tests that compute, and no long one come last."""

    def place(item):
        latest = 0.7 if item.get_closest_marker("long") else 1
        return zlib.crc32(item.nodeid.encode()) * (
            0.3 if "watcher" in item.fixturenames else latest
        )

    if hasattr(config, "workerinput"):
        items.sort(key=place)


def fail_an_unexpected_skip(config, report):
    if config.getoption("--fail-on-skip") and report.skipped:
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason not in EXPECTED_SKIPS:
            report.outcome, report.longrepr = "failed", f"an unexpected skip: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_an_unexpected_skip(item.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_an_unexpected_skip(collector.config, (yield))


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


@pytest.fixture
def only_if_full(full):
    if not full:
        pytest.skip(NOT_FULL)


@pytest.fixture
def shakedown(request, tmp_path):
    program = Shakedown(Path(request.config.getoption("--tree")).resolve(), tmp_path)
    yield program
    program.check_that_nothing_is_left()


@pytest.fixture
def installed(shakedown):
    """A tree that was installed, and then moved."""
    if not (shakedown.tree / "cmake_install.cmake").exists():
        pytest.skip("this is not a build directory")
    first, moved = shakedown.directory / "first", shakedown.directory / "moved here"
    install = ["cmake", "--install", shakedown.tree, "--prefix", first]
    subprocess.run(install, check=True, capture_output=True, timeout=60)
    return first.rename(moved)


@pytest.fixture
def service(shakedown):
    """It is not started yet."""
    made = Service(shakedown)
    yield made
    made.stop()


@pytest.fixture
def watcher(request, shakedown):
    made = Watcher(shakedown, request.config.getoption("--torch") or find_new_torch())
    yield made
    made.stop()


@pytest.fixture
def simulation(shakedown):
    return Simulation(shakedown)


@pytest.fixture
def cluster(shakedown):
    made = Cluster(shakedown.directory)
    try:
        try:
            made.build()
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot make network namespaces here: {error}")
        yield made
    finally:
        made.remove()

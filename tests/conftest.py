from pathlib import Path

import pytest
from harness import Shakedown

ROOT = Path(__file__).resolve().parent.parent


def pytest_addoption(parser):
    parser.addoption("--tree", default=ROOT / "build", help="the build or bundle to test")
    parser.addoption("--full", action="store_true", help="run the campaigns whole, not a sample")


@pytest.fixture
def shakedown(request, tmp_path):
    program = Shakedown(Path(request.config.getoption("--tree")).resolve(), tmp_path)
    yield program
    program.check_that_nothing_is_left()

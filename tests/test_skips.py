"""CI must not pass because a test did not run."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("def test_it(): pytest.skip('needs a browser')", 1),
        ("pytest.importorskip('no_such_module')", 2),
        ("@harness.needs_gpu\ndef test_it(): assert harness.has_gpu", 0),
    ],
)
def test_only_an_unexpected_skip_fails(tmp_path, body, code):
    shutil.copy(TESTS / "conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text(f"import harness, pytest\n{body}\n")
    words = sys.executable, "-m", "pytest", "--fail-on-skip", f"-opythonpath={TESTS / 'harness'}"
    result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (result.returncode, "an unexpected skip" in result.stdout) == (code, code != 0)

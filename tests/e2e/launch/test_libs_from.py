"""--libs-from, with environments whose libraries are empty files.

test_gpu_diagnosis.py loads real ones.
"""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import wait_until


@pytest.fixture
def environment(tmp_path):
    path = tmp_path / "my env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True, timeout=60)
    return path


def install(environment, folder, name):
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / folder).mkdir(parents=True)
    (packages / folder / name).touch()
    return str(packages / folder)


@pytest.mark.parametrize("ending", ["", "bin/python"])
def test_the_replicas_look_there_first(shakedown, environment, ending):
    folders = [
        install(environment, "nvidia/cu13/lib", "libcublasLt.so.13"),
        install(environment, "nvidia/cudnn/lib", "libcudnn.so.9"),
    ]
    install(environment, "nvidia/curand/lib", "libcurand.so.10")
    flags = ("--backend", "cpu", "--replicas", 1, "--libs-from", environment / ending)
    process, (pid,) = shakedown.start_long_run("mlp", *flags, env={"LD_LIBRARY_PATH": "/before"})
    variables = wait_until(lambda: Path(f"/proc/{pid}/environ").read_text().split("\0"))
    process.terminate()
    gaps = shakedown.finish(process).report["not_covered"]
    assert f"LD_LIBRARY_PATH={':'.join(folders)}:/before" in variables
    assert sum("these replicas load none" in gap for gap in gaps) == 3


def test_an_environment_without_them_or_no_python_is_refused(shakedown, environment):
    for python, complaint in [
        (environment, "has no cuDNN, cuBLAS or NCCL"),
        (environment / "nothing", "not a working Python"),
        ("/bin/true", "not a working Python"),
    ]:
        result = shakedown("run", "mlp", "--libs-from", python)
        assert (result.code, result.out) == (2, "")
        assert result.err.startswith("shakedown: --libs-from: ")
        assert complaint in result.err

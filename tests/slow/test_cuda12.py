"""The build with conda-forge's CUDA 12, and where it looks for cuDNN and NCCL."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from roots import CHECKOUT, call

TOOLKIT = CHECKOUT / "build/cuda12-toolkit"


def configure(directory, **variables):
    ours = ("CUDA_HOME", "CUDNN_ROOT", "NCCL_ROOT", "CONDA_PREFIX", "LIBRARY_PATH")
    env = {name: value for name, value in os.environ.items() if name not in ours} | variables
    options = "-G", "Ninja", "-DSHAKEDOWN_CUDA=ON", "-DSHAKEDOWN_TESTS=OFF"
    said = call("cmake", "-S", CHECKOUT, "-B", directory, *options, env=env).stdout
    return re.search(r"-- CUDA (12\.\d+)\.\d+, (.*), (.*)", said).groups()


def test_it_compiles_in_a_conda_environment_for_pascal_and_volta_too():
    directory = CHECKOUT / "build/cuda12"
    _, *libraries = configure(directory, CONDA_PREFIX=str(TOOLKIT))
    assert libraries == [f"{TOOLKIT}/lib/libcudnn.so.9", f"{TOOLKIT}/lib/libnccl.so.2"]
    call("cmake", "--build", directory, "--target", "shakedown-replica-cuda", seconds=3600)

    replica = directory / "libexec/shakedown/shakedown-replica-cuda"
    code = call(
        TOOLKIT / "bin/cuobjdump", "--list-elf", replica.with_name("libshakedown-cuda.so")
    ).stdout
    assert code.count("sm_60.cubin") == code.count("sm_70.cubin") == code.count("sm_90.cubin") >= 3
    assert "cuDNN\t9.10." in call(replica, "--versions").stdout


@pytest.fixture
def toolkit():
    """A copy, on the same file system, so that it can be made of links."""
    with tempfile.TemporaryDirectory(dir=TOOLKIT.parent) as directory:
        call("cp", "--archive", "--link", TOOLKIT, f"{directory}/toolkit")
        yield Path(directory, "toolkit")


def test_it_finds_the_libraries_of_pip(toolkit, tmp_path):
    """The toolkit is the same without those two, which lie as NVIDIA's wheels lay them."""
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    expected = [site / "nvidia/cudnn/lib/libcudnn.so.9", site / "nvidia/nccl/lib/libnccl.so.2"]
    for name, library in zip(("cudnn", "nccl"), expected, strict=True):
        (site / "nvidia" / name / "include").mkdir(parents=True)
        (site / f"nvidia_{name}_cu12-1.dist-info").mkdir()
        library.parent.mkdir()
        library.symlink_to(TOOLKIT / "lib" / library.name)
        for header in toolkit.glob(f"include/{name}*.h"):
            shutil.move(header, site / "nvidia" / name / "include")
    path = f"{tmp_path}/venv/bin:{os.environ['PATH']}"
    _, *found = configure(tmp_path / "build", CUDA_HOME=str(toolkit), PATH=path)
    assert list(map(Path, found)) == expected

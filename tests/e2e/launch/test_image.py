"""packaging/image/add-nccl, with stand-ins for apt and dpkg."""

import re
from pathlib import Path

import pytest
from test_prolog import seen, stand_in

ROOT = Path(__file__).resolve().parents[3]
OFFERED = ["2.30.4-1+cuda13.2", "2.30.4-1+cuda12.9", "2.28.9-1+cuda13.0", "2.27.7-1+cuda13.0"]


def add_nccl(shakedown, cuda, installed):
    listing = "".join(f"  libnccl2 | {version} | a/mirror  Packages\n" for version in OFFERED)
    stand_in(shakedown, f"echo '{listing}'", "apt-cache")
    stand_in(shakedown, 'grep -oE "libnccl.*" <<<"$*" >>seen || true', "apt-get")
    stand_in(shakedown, "", "apt-mark")
    query = f'[[ " {installed} " == *" ${{!#}} "* ]] && echo installed 2.27.7-1+cuda13.0'
    stand_in(shakedown, query, "dpkg-query")
    variables = {"CUDA_VERSION": cuda, "PATH": f"{shakedown.directory}:/usr/bin:/bin"}
    script = ROOT / "packaging/image/add-nccl"
    return shakedown("libnccl2", "libnccl-dev", program=script, env=variables)


@pytest.mark.parametrize(
    ("cuda", "version"),
    [
        ("13.0.2", "2.28.9-1+cuda13.0"),
        ("13.1.0", "2.28.9-1+cuda13.0"),
        ("13.10.0", "2.30.4-1+cuda13.2"),
        ("12.6.3", "2.30.4-1+cuda12.9"),
    ],
)
def test_an_image_without_nccl_gets_the_one_for_its_cuda(shakedown, cuda, version):
    assert add_nccl(shakedown, cuda, "").code == 0
    assert seen(shakedown) == [f"libnccl2={version} libnccl-dev={version}"]


@pytest.mark.parametrize(
    ("cuda", "installed", "code", "added"),
    [
        ("13.0.2", "libnccl2 libnccl-dev", 0, []),
        ("13.0.2", "libnccl2", 0, ["libnccl-dev=2.27.7-1+cuda13.0"]),
        ("", "", 0, []),
        ("14.0.0", "", 1, []),
    ],
)
def test_it_changes_no_nccl_and_takes_none_of_another_cuda(shakedown, cuda, installed, code, added):
    assert (add_nccl(shakedown, cuda, installed).code, seen(shakedown)) == (code, added)


def test_both_of_nvidias_images_get_nccl_and_the_default_image_has_no_efa():
    _, *stages = re.split(r"^FROM ", (ROOT / "Dockerfile").read_text(), flags=re.MULTILINE)
    assert ["add-nccl libnccl2" in stage for stage in stages if stage[0] == "$"] == [True, True]
    assert stages[-1] == "runtime\n"

import shutil
from types import SimpleNamespace

import pytest
from control_plane import ControlPlane
from kubelet import NODES, Kubelet
from roots import CHECKOUT, call, make_minimal_root
from slurm_nodes import USER, Slurm


@pytest.fixture(scope="session")
def place(tmp_path_factory):
    """For what is too large to leave behind."""
    path = tmp_path_factory.mktemp("roots")
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def packages(request, place):
    tree = CHECKOUT / request.config.getoption("--tree")
    call("cpack", "--config", tree / "CPackConfig.cmake", "-B", place / "packages")
    (deb,), (tarball,) = (place.glob(f"packages/*.{ending}") for ending in ("deb", "tar.gz"))
    return SimpleNamespace(deb=deb, tarball=tarball)


@pytest.fixture(scope="session")
def minimal(place):
    return make_minimal_root(place / "minimal")


@pytest.fixture
def root(request, minimal, place):
    """A fresh one, of Debian 12 unless the parameter names another release."""
    release = getattr(request, "param", None)
    yield make_minimal_root(place / "fresh", release) if release else minimal.copy(place / "fresh")
    shutil.rmtree(place / "fresh")


@pytest.fixture(scope="session")
def image(minimal, packages, place):
    """The Dockerfile's last stage, on Debian in the place of NVIDIA's image."""
    made = minimal.copy(place / "image")
    for file in (packages.deb, *(CHECKOUT / "packaging/image").iterdir()):
        made.put(file, "tmp/image")
    made.shell("/tmp/image/set-up && rm -r /tmp/image")
    return made


@pytest.fixture(scope="session")
def slurm_root(minimal, packages, place):
    made = minimal.copy(place / "slurm")
    made.install(made.put(packages.deb), "slurmctld", "slurmd", "slurm-client", "munge")
    made.install("libpmix-dev")  # Slurm's plug-in loads it by the name without a version.
    made.shell(f"useradd --uid {USER} operator1")
    return made


@pytest.fixture
def slurm(slurm_root, cluster, tmp_path):
    made = Slurm(slurm_root, cluster, tmp_path)
    yield made
    made.stop()


@pytest.fixture
def api(cluster, tmp_path):
    made = ControlPlane(cluster, tmp_path)
    try:
        yield made.start()
    finally:
        made.stop()


@pytest.fixture
def kubelet(api, cluster, image, tmp_path):
    for name in NODES:
        api.add_node(name)
    api.add_volume("shared", "ReadWriteMany")
    api.add_volume("disk", "ReadWriteOnce")
    made = Kubelet(api, cluster, image, tmp_path)
    yield made
    made.stop()

"""slurm/prolog.sh, with the real program and with one that does as it is told."""

import shutil
import time
from pathlib import Path

import pytest

PROLOG = Path(__file__).resolve().parents[3] / "slurm/prolog.sh"

# Leaves the value of --out in $out.
FIND_OUT = "for word; do [[ ${last:-} != --out ]] || out=$word; last=$word; done"
BLAME = f'{FIND_OUT}; echo node >"$out/bad-hosts.txt"'
NOTE = 'echo "$CUDA_VISIBLE_DEVICES $4 $6" >>seen'

# The device files of this node are not in the order of its bus.
MINORS_BY_BUS = [2, 3, 0, 1]


def prolog(shakedown, settings, under=(), **variables):
    shakedown.write("settings", f"reports=reports\n{settings}\n")
    variables = {"SLURM_JOB_ID": "9", "SLURM_JOB_GPUS": "2,3"} | variables
    variables["SHAKEDOWN_PROLOG_SETTINGS"] = "./settings"
    return shakedown.finish(shakedown.start(program=PROLOG, under=under, env=variables))


def stand_in(shakedown, script, name="shakedown"):
    program = shakedown.directory / shakedown.write(name, f"#!/bin/bash\n{script}\n")
    program.chmod(0o755)
    return f"PATH={shakedown.directory}:$PATH"


def seen(shakedown):
    """For each run, the GPUs that it sees, its --replicas and its --expect-gpus."""
    path = shakedown.directory / "seen"
    return sorted(path.read_text().splitlines()) if path.exists() else []


def uuid(minor):
    return f"GPU-{minor:08}-aaaa-bbbb-cccc-0123456789ab"


def make_gpus(root, minors_by_bus=MINORS_BY_BUS):
    """What NVIDIA's driver shows of its GPUs. Returns their files in /proc, by minor number."""
    for name in ("dev", "sys"):
        (root / name).mkdir(parents=True)
    files = {}
    for bus, minor in enumerate(minors_by_bus):
        (root / f"dev/nvidia{minor}").touch()
        files[minor] = root / f"proc/driver/nvidia/gpus/0000:{bus + 16:x}:00.0/information"
        files[minor].parent.mkdir(parents=True)
        files[minor].write_text(f"GPU UUID: \t {uuid(minor)}\nDevice Minor: \t {minor}\n")
    return files


def record(files, count=1, name="gpu"):
    """A line of `slurmd -G`."""
    return f"slurmd: Gres Name={name} Type=(null) Count={count} Index=0 ID=7 File={files} Links=0"


BY_FILE = [record("/dev/nvidia[0-3]", 4)]
BY_BUS = [record(f"/dev/nvidia{minor}") for minor in MINORS_BY_BUS]
SLICE = record("/dev/nvidia2,/dev/nvidia-caps/nvidia-cap12,/dev/nvidia-caps/nvidia-cap13")


@pytest.fixture
def gpus(shakedown):
    return make_gpus(shakedown.directory / "host")


def under_slurm(shakedown, listing, numbers, script=NOTE, settings="", **variables):
    """The listing is what slurmd prints, or else its script."""
    if isinstance(listing, list):
        listing = "\n".join(["cat >&2 <<'END'", *listing, "END"])
    stand_in(shakedown, listing, "slurmd")
    variables = {"SLURM_JOB_GPUS": numbers, "CUDA_VISIBLE_DEVICES": numbers} | variables
    settings = f"{stand_in(shakedown, script)}; export SHAKEDOWN_HOST_ROOT=host; {settings}"
    return prolog(shakedown, settings, SLURMD_NODENAME="node", **variables)


@pytest.mark.parametrize(
    ("script", "drains", "words"),
    [
        ("exit 0", 0, ""),
        (f"{BLAME}; exit 1", 1, "FAIL on GPU 2,3"),
        (f"{BLAME}; exit 139", 1, "FAIL on GPU 2,3"),
        (f'{FIND_OUT}; : >"$out/bad-hosts.txt"; exit 1', 0, "not held against the hardware"),
        *((f"exit {code}", 0, f"(exit code {code})") for code in (2, 3, 127, 139)),
    ],
    ids=range(8),
)
def test_only_an_error_of_the_hardware_drains_the_node(shakedown, script, drains, words):
    result = prolog(shakedown, stand_in(shakedown, script))
    assert (result.code, words in result.err) == (drains, True), result.err
    assert any((shakedown.directory / "reports").iterdir()) == bool(result.err) == bool(words)


@pytest.mark.parametrize(
    ("variables", "tested"),
    [
        ({}, ["2,3 PCI_BUS_ID"]),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, ["2,3 PCI_BUS_ID"]),
        ({"SLURM_JOB_GPUS": "", "CUDA_VISIBLE_DEVICES": ""}, []),
        ({"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "20"}, []),
    ],
)
def test_by_hand_it_numbers_gpus_as_nvidia_smi_does(shakedown, variables, tested):
    path = stand_in(shakedown, 'echo "$CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER" >seen')
    assert prolog(shakedown, path, **variables).code == 0
    assert seen(shakedown) == tested


@pytest.mark.parametrize(
    ("listing", "numbers", "minors"),
    [
        (BY_FILE, "0,1", [0, 1]),
        (BY_BUS, "0,1", [2, 3]),
        ([record("/dev/nvidia[1,3]", 2)], "1", [3]),
        ([record("/dev/nvidia[2-3]", 2), record("/dev/nvidia0,/dev/nvidia1", 2)], "1,2", [3, 0]),
        ([record("/dev/nvidia3", 100, "mps"), *BY_FILE], "0", [0]),
        ([record("/dev/nvidia1,/dev/dri/card0")], "0", [1]),
        ([SLICE, SLICE, *BY_BUS[1:]], "2", [3]),
        ("exit 1", "0,1,2,3", [0, 1, 2, 3]),
    ],
    ids=["files", "bus", "some", "mixed", "mps", "several files", "after slices", "whole node"],
)
def test_it_tests_the_jobs_own_gpus_and_no_others(shakedown, gpus, listing, numbers, minors):
    result = under_slurm(shakedown, listing, numbers)
    assert (result.code, result.err) == (0, "")
    assert seen(shakedown) == [f"{','.join(map(uuid, minors))} {len(minors)} {len(minors)}"]


def test_it_takes_the_uuids_that_slurm_gives(shakedown, gpus):
    assert under_slurm(shakedown, "exit 1", "0", CUDA_VISIBLE_DEVICES=uuid(3)).err == ""
    assert seen(shakedown) == [f"{uuid(3)} 1 1"]


def test_in_the_jobs_cgroup_it_tests_the_gpus_that_it_can_open(shakedown, gpus):
    for minor in (0, 2, 3):
        file = shakedown.directory / f"host/dev/nvidia{minor}"
        file.unlink()
        file.symlink_to("out-of-reach")
    assert under_slurm(shakedown, BY_BUS, "0").err == ""
    assert seen(shakedown) == [f"{uuid(1)} 1 1"]


def test_it_asks_for_the_uuid_of_a_gpu_that_has_not_been_used(shakedown, gpus):
    gpus[1].write_text("GPU UUID: \t GPU-????????-????-????-????-????????????\nDevice Minor: 1\n")
    stand_in(shakedown, f"[[ $1 == --id=0000:13:00.0 ]] && echo {uuid(1)}", "nvidia-smi")
    assert under_slurm(shakedown, BY_FILE, "1").err == ""
    assert seen(shakedown) == [f"{uuid(1)} 1 1"]


def test_a_gpu_that_the_driver_has_lost_drains_the_node_and_no_other_takes_its_place(
    shakedown, gpus
):
    shutil.rmtree(gpus[0].parent)
    assert under_slurm(shakedown, BY_FILE, "0,1").code == 1
    assert seen(shakedown) == [f"{uuid(1)} 2 2"]


@pytest.mark.parametrize(
    "listing",
    [
        f"echo '{BY_FILE[0]}'; exit 1",
        [],
        BY_BUS[:1],
        [SLICE, SLICE],
        [record("/dev/gpu[0-3]", 4)],
        ["slurmd: error: Creating null GRES GPU record", *BY_BUS[1:]],
    ],
    ids=["failure", "silence", "too few", "a slice", "other files", "a GPU is lost"],
)
def test_it_tests_nothing_rather_than_guess(shakedown, gpus, listing):
    result = under_slurm(shakedown, listing, "1")
    assert (result.code, seen(shakedown)) == (0, [])
    assert "not tested: cannot tell which devices are GPU 1" in result.err


@pytest.mark.parametrize(
    ("names", "runs"),
    [
        ("MIG-a", ["MIG-a 1 1"]),
        ("MIG-a,MIG-GPU-b/1/0", ["MIG-GPU-b/1/0 1 1", "MIG-a 1 1"]),
        ("MIG-a,2,3", [f"{uuid(3)},{uuid(0)} 2 2", "MIG-a 1 1"]),
    ],
)
def test_each_mig_slice_has_a_run_of_its_own(shakedown, gpus, names, runs):
    listing = [SLICE, SLICE, *BY_BUS[1:]]
    result = under_slurm(shakedown, listing, "0", CUDA_VISIBLE_DEVICES=names)
    assert (result.code, result.err, seen(shakedown)) == (0, "", runs)


@pytest.mark.parametrize("bad", ["MIG-a", "MIG-b"])
def test_one_bad_slice_drains_the_node(shakedown, gpus, bad):
    script = f"[[ $CUDA_VISIBLE_DEVICES == {bad} ]] || exit 0; {BLAME}; exit 1"
    assert under_slurm(shakedown, [], "0,1", script, CUDA_VISIBLE_DEVICES="MIG-a,MIG-b").code == 1


@pytest.mark.parametrize(
    ("numbers", "floors"),
    [("0,1,2,3", "watts=9"), ("0,1", "h2d_gbps=0.01; d2h_gbps=0.01; watts=9")],
)
def test_copies_have_no_floor_where_other_jobs_share_the_bus(shakedown, gpus, numbers, floors):
    script = 'echo "$SHAKEDOWN_MIN" >seen'
    under_slurm(shakedown, BY_FILE, numbers, script, "export SHAKEDOWN_MIN=watts=9")
    assert seen(shakedown) == [floors]


def test_it_raises_the_limit_on_locked_memory(shakedown):
    path = stand_in(shakedown, '[[ $(ulimit -Sl) == "$(ulimit -Hl)" ]]')
    assert prolog(shakedown, path, under=["prlimit", "--memlock=4096:"]).err == ""


@pytest.mark.parametrize(("so_far", "drains"), [(":", 0), (BLAME, 1)], ids=["nothing", "an error"])
def test_it_keeps_its_deadline_when_the_program_does_not(shakedown, so_far, drains):
    script = f'{so_far}; trap "" TERM; exec {shutil.which("sleep")} 600'
    began = time.monotonic()
    result = prolog(shakedown, f"{stand_in(shakedown, script)}; seconds=-1")
    assert (result.code, "not tested" in result.err) == (drains, False)
    assert time.monotonic() - began < 30


@pytest.mark.parametrize(
    ("settings", "drains", "words"),
    [
        ("seconds=1", 0, "no verdict on GPU 2,3 (exit code 3)"),
        ("export SHAKEDOWN_INJECT=crash:replica=1,step=1", 1, "FAIL on GPU 2,3"),
        ("export SHAKEDOWN_EXPECT_HOSTS=hosts", 0, "not held against the hardware"),
    ],
)
def test_the_real_program(shakedown, gpus, settings, drains, words):
    shakedown.write("hosts", "another\n")
    path = f"PATH='{shakedown.tree}/bin':$PATH; export SHAKEDOWN_BACKEND=cpu"
    result = under_slurm(shakedown, BY_FILE, "2,3", settings=f"{path}; {settings}")
    assert (result.code, words in result.err) == (drains, True), result.err

"""slurm/health-check.sh, with stand-ins for Slurm's commands and for the program."""

from pathlib import Path

import pytest
from test_prolog import stand_in

SCRIPT = Path(__file__).resolve().parents[3] / "slurm/health-check.sh"

FAULT = "ECC on n1 GPU 3: $(touch run) `touch run` | 1 error"
FAIL = f"echo 'FAIL  {FAULT}'; echo more; exit 1"
PASS = "echo 'PASS  n1: 8 GPUs, no fault found'"
OURS = f"shakedown health: {FAULT}"

# Each node is a file with its line, and is in two partitions.
SINFO = "cat nodes/* nodes/*"
SCONTROL = """
node=${2#NodeName=}
case $3 in
  State=DRAIN) echo "$node|drained|$(date -u +%FT%T)|${4#Reason=}" ;;
  State=UNDRAIN) echo "$node|idle|Unknown|none" ;;
esac >".$node" && mv ".$node" "nodes/$node"
"""


class Nodes:
    def __init__(self, shakedown, count):
        self.shakedown = shakedown
        self.folder = shakedown.directory / "nodes"
        self.folder.mkdir()
        for number in range(1, count + 1):
            self.put(f"n{number}", "idle", "none")
        stand_in(shakedown, SINFO, "sinfo")
        stand_in(shakedown, SCONTROL, "scontrol")
        stand_in(shakedown, "true", "logger")

    def put(self, node, state, reason):
        (self.folder / node).write_text(f"{node}|{state}|2020-01-01T00:00:00|{reason}\n")

    def out(self):
        """The reason of each node that has one."""
        lines = (path.read_text()[:-1].split("|", 3) for path in self.folder.iterdir())
        return {node: reason for node, _, _, reason in lines if reason != "none"}

    def check(self, program, nodes=("n1",), settings=""):
        """On all at once, as Slurm does. Returns what they said."""
        self.shakedown.write(
            "settings", f"spread=0; {stand_in(self.shakedown, program)}; {settings}"
        )
        variables = {"SHAKEDOWN_HEALTH_SETTINGS": "./settings"}
        started = [
            self.shakedown.start(program=SCRIPT, env=variables | {"SLURMD_NODENAME": node})
            for node in nodes
        ]
        results = [self.shakedown.finish(process) for process in started]
        assert {result.code for result in results} == {0}
        return "".join(result.err for result in results)


def test_it_drains_for_the_hardware_and_gives_the_node_back(shakedown):
    nodes = Nodes(shakedown, 3)
    assert "drained n1" in nodes.check(f'echo "$@" >words; {FAIL}')
    assert nodes.out() == {"n1": OURS}
    assert "--hardware-only" in (shakedown.directory / "words").read_text()
    assert not (shakedown.directory / "run").exists()
    assert "gave n1 back" in nodes.check(PASS)
    assert nodes.out() == {}


@pytest.mark.parametrize(
    "program", ["echo 'INCONCLUSIVE  n1: NVML'; exit 3", "echo 'cannot load'; exit 1", "true"]
)
def test_without_a_verdict_it_neither_drains_nor_gives_back(shakedown, program):
    nodes = Nodes(shakedown, 2)
    nodes.put("n2", "drained", OURS)
    assert nodes.check(program, ["n1", "n2"], "most_percent=100").count("no verdict") == 2
    assert nodes.out() == {"n2": OURS}


def test_it_leaves_alone_what_others_did_and_what_only_a_load_can_clear(shakedown):
    nodes = Nodes(shakedown, 4)
    nodes.put("n1", "drained", "new fans on Friday")
    nodes.put("n2", "drained", "shakedown: by the service")
    nodes.put("n3", "down*", OURS)
    nodes.put("n4", "drained", "shakedown health: THERMAL on n4 GPU 0: hot")
    before = nodes.out()
    for program in (FAIL, PASS):
        nodes.check(program, list(before), "most_percent=100")
        assert nodes.out() == before


def test_it_keeps_to_the_share(shakedown):
    nodes = Nodes(shakedown, 19)
    nodes.put("n2", "drained", "shakedown: by the service")
    nodes.put("n3", "drained", "new fans on Friday")
    assert "at most 1 of 19 nodes may be out" in nodes.check(FAIL)
    assert "at most 0 of 19" in nodes.check(FAIL, settings="most_percent=0")
    assert "must be 0 to 100" in nodes.check(FAIL, settings="most_percent=10%")
    assert "sinfo does not list n20" in nodes.check(FAIL, ["n20"], "most_percent=100")
    assert set(nodes.out()) == {"n2", "n3"}


@pytest.mark.usefixtures("only_if_full")
def test_a_fault_on_every_node_at_once_takes_out_only_the_share(shakedown):
    nodes = Nodes(shakedown, 20)
    stand_in(shakedown, f"sleep 0.5; {SCONTROL}", "scontrol")
    nodes.check(FAIL, [f"n{number}" for number in range(1, 21)])
    assert len(nodes.out()) == 2

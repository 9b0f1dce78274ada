"""A real Slurm in a Debian root. Each node is a host of `hosts.Cluster`, with five mock GPUs,
of which Slurm has four."""

import os
import re
import shutil
import stat
import subprocess

from harness import wait_until
from roots import call, stop
from test_prolog import make_gpus

USER = 1000
EXAMPLES = "/usr/share/shakedown/slurm"

SETTINGS = """
ClusterName=test
SlurmctldHost=a
SlurmUser=root
StateSaveLocation=/srv/test/state
SlurmdSpoolDir=/srv/test/spool-%n
SlurmctldPidFile=/srv/test/controller.pid
SlurmdPidFile=/srv/test/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
GresTypes=gpu
KillOnBadExit=1
MinJobAge=3600
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    def __init__(self, root, cluster, directory):
        self.root, self.cluster, self.directory = root, cluster, directory
        self.home = root.path / "srv/test/home"
        self.daemons = []
        self.mounts = []

    def start(self, hosts, settings=""):
        shutil.rmtree(self.home.parent, ignore_errors=True)
        self.home.mkdir(parents=True)
        os.chown(self.home, USER, USER)
        make_gpus(self.home.parent, [4, 3, 2, 1, 0])
        for file in self.home.parent.glob("dev/*"):
            file.unlink()
            os.mknod(file, stat.S_IFCHR | 0o666, os.makedev(1, 3))
        nodes = f"NodeName={','.join(hosts)} CPUs=4 Gres=gpu:4"
        names = "".join(f"{self.cluster.address(host)} {host}\n" for host in hosts)
        self.write("etc/slurm/slurm.conf", f"{nodes}\n{SETTINGS}{settings}\n")
        self.write("etc/slurm/gres.conf", "Name=gpu File=/srv/test/dev/nvidia[1-4]\n")
        # It is never used, but without a name slurmd looks for a mounted cgroup.
        self.write("etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        self.write("etc/hosts", f"127.0.0.1 localhost\n{names}")
        self.spawn("a", "munged", "mkdir -p /run/munge; munged --foreground --force")
        wait_until(lambda: self.run("munge --no-input", check=False).returncode == 0)
        self.spawn("a", "slurmctld", "slurmctld -D")
        for host in hosts:
            self.spawn(host, f"slurmd-{host}", "slurmd -D")
        wait_until(lambda: self.run("sinfo -h -o %T", check=False).stdout == "idle\n", 60)
        return self

    def write(self, name, text):
        (self.root.path / name).write_text(text)
        (self.root.path / name).chmod(0o755)

    def enter(self, host, user=0):
        own_tmp = "--perms", "1777", "--tmpfs", "/tmp", *self.mounts
        inside = self.root.enter(*own_tmp, "--chdir", "/srv/test/home", user=user, host=host)
        return list(map(str, [*self.cluster.on(host), *inside]))

    def spawn(self, host, name, script):
        """Under a shell, which reaps the orphans."""
        with (self.directory / f"{name}.log").open("w") as log:
            command = [*self.enter(host), "bash", "-c", f"{script}; exit"]
            self.daemons.append(subprocess.Popen(command, stdout=log, stderr=log))

    def run(self, script, user=USER, **options):
        return call(*self.enter("a", user), "bash", "-c", f"{script}; exit", seconds=180, **options)

    def submit(self, options, words):
        return self.run(f"sbatch --parsable {options} {EXAMPLES}/acceptance.sbatch {words}").stdout[
            :-1
        ]

    def finish(self, job):
        """Its state and its exit code."""

        def ending():
            shown = self.run(f"scontrol show job {job}").stdout
            state, code = re.search(r"JobState=(\w+).*ExitCode=(\d+)", shown, re.DOTALL).groups()
            return state not in ("PENDING", "RUNNING", "COMPLETING") and (state, int(code))

        return wait_until(ending, 180)

    def stop(self):
        for daemon in self.daemons:
            stop(daemon)
        for output in sorted(self.home.glob("slurm-*.out")):
            print(output.name, output.read_text())

"""Four hosts in network namespaces."""

import contextlib
import os
import signal
import subprocess
import uuid

HOSTS = "abcd"


class Cluster:
    """The hosts hang on a bridge in a namespace of its own, where mpirun runs."""

    def __init__(self, directory):
        self.prefix = f"shakedown-{uuid.uuid4().hex[:8]}-"
        self.directory = directory
        self.ipv6 = False
        self.agent = directory / "enter"
        self.agent.write_text(
            "#!/bin/sh\nh=$1; shift\n"
            f'exec ip netns exec {self.prefix}$h unshare --uts sh -c "hostname $h; $*"\n'
        )
        self.agent.chmod(0o755)

    def ip(self, words):
        command = ["ip", *words.replace("@", self.prefix).split()]
        return subprocess.run(
            command, check=True, capture_output=True, text=True, timeout=20
        ).stdout

    def build(self):
        self.ip("netns add @hub")
        self.ip("-n @hub link add br0 up type bridge")
        self.ip("-n @hub addr add 10.77.0.254/24 dev br0")
        self.ip("-n @hub link set lo up")
        for host in HOSTS:
            self.ip(f"netns add @{host}")
            self.ip(
                f"-n @hub link add v{host} up master br0 type veth peer name eth0 netns @{host}"
            )
            self.ip(f"-n @{host} addr add {self.address(host)}/24 dev eth0")
            self.ip(f"-n @{host} link set eth0 up")
            self.ip(f"-n @{host} link set lo up")
        subprocess.run([self.agent, "a", "true"], check=True, capture_output=True, timeout=20)

    def use_ipv6(self, keeping_ipv4=""):
        """From now on the hosts have no IPv4 address, but for loopback and those named."""
        for host in HOSTS:
            if host not in keeping_ipv4:
                self.ip(f"-n @{host} -4 addr flush dev eth0")
            self.ip(f"-n @{host} addr add {self.address(host, 6)}/64 dev eth0 nodad")
        self.ip("-n @hub -4 addr flush dev br0")
        self.ip("-n @hub addr add fd77::fe/64 dev br0 nodad")
        self.ipv6 = True

    def address(self, host, family=None):
        number = HOSTS.index(host) + 1
        ipv6 = self.ipv6 if family is None else family == 6
        return f"fd77::{number}" if ipv6 else f"10.77.0.{number}"

    def named(self, host, etc_hosts=""):
        """Like `on`, with that host name and that text as its /etc/hosts."""
        path = self.directory / f"etc-hosts-{host}"
        path.write_text(etc_hosts)
        script = f'hostname {host} && mount --bind "$0" /etc/hosts && exec "$@"'
        return [*self.on(host), "unshare", "--uts", "--mount", "sh", "-c", script, path]

    def on(self, host):
        return ["ip", "netns", "exec", f"{self.prefix}{host}"]

    def mpirun(self, ranks_on_each=1):
        settings = {"btl": "self,tcp", "plm": "rsh"}
        settings |= {} if self.ipv6 else {"oob_tcp_if_include": "10.77.0.0/24"}
        settings |= {"plm_rsh_agent": str(self.agent), "plm_rsh_no_tree_spawn": "1"}
        mca = [word for name, value in settings.items() for word in ("--mca", name, value)]
        hosts = ",".join(f"{host}:{ranks_on_each}" for host in HOSTS)
        return [*self.on("hub"), "mpirun", *mca, "--bind-to", "none", "--host", hosts]

    def cut(self, one, other):
        """Each sends its packets for the other to an adapter that does not exist."""
        for host, peer in ((one, other), (other, one)):
            nowhere = "lladdr 02:00:00:00:00:01 dev eth0 nud permanent"
            self.ip(f"-n @{host} neigh replace {self.address(peer)} {nowhere}")

    def throttle(self, host):
        limit = "qdisc add dev eth0 root tbf rate 20mbit burst 8kb latency 200ms"
        self.ip(f"netns exec @{host} tc {limit}")

    def kill(self, host):
        for pid in self.ip(f"netns pids @{host}").split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)

    def remove(self):
        for host in ("hub", *HOSTS):
            with contextlib.suppress(OSError, subprocess.CalledProcessError):
                self.ip(f"netns del @{host}")

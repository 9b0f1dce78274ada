"""Debian roots, and processes inside them."""

import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def call(*words, seconds=600, check=True, **options):
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, timeout=seconds, **options
    )
    assert done.returncode == 0 or not check, f"{words}\n{done.stdout}\n{done.stderr}"
    return done


class Root:
    def __init__(self, path):
        self.path = path

    def copy(self, path):
        call("cp", "--archive", self.path, path)
        return Root(path)

    def put(self, file, directory="tmp"):
        (self.path / directory).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, self.path / directory)
        return f"/{directory}/{file.name}"

    def enter(self, *options, user=0, env=None, host="box"):
        """The words before a command. That is process 1 there, so none outlives it."""
        variables = {"PATH": PATH} | (env or {})
        return [
            *("bwrap", "--bind", self.path, "/", "--dev", "/dev", "--proc", "/proc"),
            *("--ro-bind", "/sys", "/sys", "--perms", "1777", "--tmpfs", "/dev/shm"),
            *("--unshare-pid", "--as-pid-1", "--unshare-uts", "--hostname", host, "--unshare-ipc"),
            *("--cap-add", "ALL", "--clearenv", *options),
            *(word for pair in variables.items() for word in ("--setenv", *pair)),
            *("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"),
            *(("--inh-caps=-all", "--bounding-set=-all") if user else ()),
            *("--pdeathsig", "KILL"),
        ]

    def shell(self, script, *options, user=0, **more):
        return call(*self.enter(*options, user=user), "bash", "-ec", script, **more)

    def offline(self, script, **more):
        return self.shell(script, "--unshare-net", **more)

    def install(self, *packages):
        self.shell(
            "export DEBIAN_FRONTEND=noninteractive; apt-get -qq update; "
            f"apt-get -qq -y install --no-install-recommends {' '.join(packages)}"
        )


def make_minimal_root(path, release="bookworm"):
    call("mmdebstrap", "--variant=apt", "--mode=root", "--quiet", release, path)
    # Packages must start no daemon.
    policy = path / "usr/sbin/policy-rc.d"
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    return Root(path)


def stop(process):
    """Ends what `Root.enter` began, and so every process inside it."""
    if process.poll() is None:
        for pid in children(process):
            call("kill", "-KILL", pid, check=False)
        process.kill()
    process.wait(20)


def children(process):
    return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()

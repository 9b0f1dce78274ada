"""Each way to install it, in a root that has nothing but apt."""

import re
import shlex

import pytest
from roots import CHECKOUT, call

NOBODY = 65534
ON_BOTH_RELEASES = pytest.mark.parametrize("root", ["bookworm", "trixie"], indirect=True)


def check_that_quick_passed(done):
    assert done.stdout.startswith("PASS  quick on 3 replicas"), done.stdout + done.stderr
    assert done.stdout.endswith("no GPU was tested.\n")


def test_the_deb(root, packages):
    root.install(root.put(packages.deb))
    check_that_quick_passed(root.offline("cd /tmp; shakedown run quick", user=NOBODY))
    assert re.search(r"MPI +Open MPI v4", root.offline("shakedown --version").stdout)

    root.install("man-db", "zsh", "fish", "bash-completion")
    manual = root.offline("MANWIDTH=100 man --warnings=w shakedown")
    assert ("--rendezvous DIR|HOST:PORT" in manual.stdout, manual.stderr) == (True, "")
    bash = "source /usr/share/bash-completion/bash_completion; __load_completion shakedown"
    assert "_shakedown" in root.offline(f"set +e; {bash}; complete -p shakedown").stdout
    fish = "fish -c \"complete -C 'shakedown run --backend c'; complete -C 'shakedown su'\""
    assert root.offline(fish).stdout.split() == ["cpu", "cuda", "submit"]
    zsh = """
        zmodload zsh/zpty; zpty z zsh -fi
        zpty -w z 'autoload -U compinit; compinit -uD'
        zpty -w z $'shakedown sh\\tburn\\t'
        zpty -r z seen '*name: burn-in*'"""
    root.offline(f"TERM=dumb timeout 30 zsh -fc {shlex.quote(zsh)}")

    root.install("systemd")
    units = "shakedown-serve.service shakedown-worker.service"
    verified = root.offline(f"systemd-analyze verify --man=no {units}")
    assert verified.stdout + verified.stderr == ""

    root.shell("dpkg --purge shakedown")
    assert not list((root.path / "usr").rglob("*shakedown*"))


@ON_BOTH_RELEASES
def test_the_tarball_needs_no_root_and_no_mpi(root, packages):
    script = f"""
        mkdir '/tmp/my tools'; cd '/tmp/my tools'
        tar xf {root.put(packages.tarball)} --strip-components=1
        '/tmp/my tools/bin/shakedown' run quick"""
    check_that_quick_passed(root.offline(script, user=NOBODY))

    program = "cd /tmp; '/tmp/my tools/bin/shakedown'"
    assert "cannot load Open MPI" in root.offline(f"{program} --version").stdout
    rank = f"{program} run mlp --rendezvous . --ranks 2 --rank"
    assert "mlp on 2 replicas" in root.offline(f"({rank} 1) & {rank} 0", user=NOBODY).stdout

    tree = root.path / "tmp/my tools"
    notices = tree / "share/doc/shakedown/libraries"
    sources = dict(line.split()[:2] for line in (notices / "SOURCES").read_text().splitlines())
    for library in (tree / "lib/shakedown").iterdir():
        assert (notices / sources[library.name]).stat().st_size > 0
    for program in (*tree.glob("bin/*"), *tree.glob("libexec/*/*")):
        for place in filter(
            None, call("patchelf", "--print-rpath", program).stdout[:-1].split(":")
        ):
            assert re.match(r"\$ORIGIN/|/usr/local/cuda(-\d+)?/lib64$", place), program


@ON_BOTH_RELEASES
def test_a_clone_by_the_readmes_first_command(root):
    call("git", "clone", "--quiet", CHECKOUT.as_uri(), root.path / "srv/shakedown")
    readme = (root.path / "srv/shakedown/README.md").read_text()
    command = re.search(r"```sh\n(.*)", readme)[1]
    done = root.shell(f"cd /srv/shakedown; {command}", seconds=3600)
    check_that_quick_passed(done)
    # To scripts/package they are errors.
    assert re.findall(r".*warning: .*\[-W.*", done.stderr) == []

    ranks = "cd /tmp; mpirun --oversubscribe -np 3 /srv/shakedown/build/bin/shakedown run mlp"
    for words, code, verdict in (("", 0, "PASS"), ("--inject flip:replica=1,step=2", 1, "FAIL")):
        done = root.offline(f"export HOME=/tmp; {ranks} {words}", user=NOBODY, check=False)
        assert (done.returncode, done.stdout[:4]) == (code, verdict), done.stderr

"""Starts the ranks of this folder's jobs.

launcher.py rank JOB         is one rank, under another launcher
launcher.py spawn JOB        starts three ranks with torch.multiprocessing
launcher.py fork JOB...      forks three ranks for each job in turn
launcher.py serve SOCKET     does the same for each client, so that PyTorch is imported once
launcher.py ask SOCKET JOB   is such a client; the ranks get its environment and its output
"""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import tempfile
from multiprocessing import reduction

RANKS = 3


def load_jobs():
    import faulty  # noqa: F401
    import healthy  # noqa: F401
    import torch._dynamo
    from loop import JOBS

    torch.set_num_threads(1)
    return JOBS


def be_a_rank(job, rank, store):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(RANKS), JOB_STORE=f"file://{store}")
    try:
        job()
    except SystemExit as error:
        os._exit(error.code)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def fork_ranks(job, client=None):
    """Like torchrun, it ends the other ranks when one has failed."""
    with tempfile.TemporaryDirectory() as folder:
        pids = {os.fork() or be_a_rank(job, rank, f"{folder}/store") for rank in range(RANKS)}
        failed = False
        while pids:
            is_abandoned = select.select([client] if client else [], [], [], 0.05)[0]
            for pid in list(pids):
                ended, status = os.waitpid(pid, os.WNOHANG)
                pids.discard(ended)
                failed = failed or status != 0
            for pid in pids if failed or is_abandoned else ():
                os.kill(pid, signal.SIGTERM)
                os.kill(pid, signal.SIGCONT)
    return int(failed)


def serve(path):
    jobs = load_jobs()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        print("ready", flush=True)
        while True:
            with server.accept()[0] as client:
                for stream, descriptor in enumerate(reduction.recvfds(client, 2), 1):
                    os.dup2(descriptor, stream)
                    os.close(descriptor)
                name, environment = json.loads(client.makefile().readline())
                os.environ.clear()
                os.environ.update(environment)
                code = fork_ranks(jobs[name], client)
                with open(os.devnull, "w") as nowhere, contextlib.suppress(OSError):
                    os.dup2(nowhere.fileno(), 1)
                    os.dup2(nowhere.fileno(), 2)
                    client.send(bytes([code]))


def ask(path, name):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        reduction.sendfds(server, [1, 2])
        server.sendall(json.dumps([name, dict(os.environ)]).encode() + b"\n")
        return server.recv(1)[0]


def fork(*names):
    jobs = load_jobs()
    for name in names:
        print(f"job {name}", flush=True)
        if fork_ranks(jobs[name]):
            return 1
    return 0


def rank(name):
    for own, theirs in (("RANK", "RANK"), ("WORLD_SIZE", "SIZE")):
        os.environ.setdefault(own, os.environ.get(f"OMPI_COMM_WORLD_{theirs}", ""))
    load_jobs()[name]()


def spawned(number, name, store):
    os.environ.update(RANK=str(number), WORLD_SIZE=str(RANKS), JOB_STORE=f"file://{store}")
    load_jobs()[name]()


def spawn(name):
    import torch.multiprocessing

    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(spawned, (name, f"{folder}/store"), RANKS)


if __name__ == "__main__":
    sys.exit(
        {"rank": rank, "spawn": spawn, "fork": fork, "serve": serve, "ask": ask}[sys.argv[1]](
            *sys.argv[2:]
        )
    )

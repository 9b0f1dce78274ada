"""The socket to this host's worker. Nothing here waits."""

from __future__ import annotations

import array
import contextlib
import json
import os
import socket
import struct
import threading
from typing import Any

LONGEST_BACKLOG = 16 << 20
FLAGS = socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL

encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode


def connect(settings: dict[str, Any]) -> socket.socket:
    """On a host that has no worker, the rank starts one of its own."""
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    if connection.connect_ex("\0" + settings["socket"]) == 0:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        if struct.unpack("3I", credentials)[1] in (0, os.geteuid()):
            return connection
    connection.close()
    connection, other = socket.socketpair()
    connection.setblocking(False)
    with other:
        actions: list[Any] = [(os.POSIX_SPAWN_DUP2, other.fileno(), 0)]
        actions += [(os.POSIX_SPAWN_OPEN, out, os.devnull, os.O_WRONLY, 0) for out in (1, 2)]
        command = [settings["program"], "--watch-rank"]
        os.posix_spawn(command[0], command, os.environ, file_actions=actions, setsid=True)
    return connection


class Link:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.socket = connect(settings)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        self.lock = threading.RLock()  # A signal handler may send too.
        self.backlog = bytearray()
        self.received = b""
        self.closed = False
        self.flushing = False
        # For the stacks that faulthandler writes. The worker can read it after a crash.
        self.dump = os.memfd_create("shakedown-stacks")
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [self.dump]))
        self.socket.sendmsg([b"\n"], [rights], FLAGS)

    def send(self, kind: str, fact: Any) -> None:
        data = f'{{"{kind}":{encode(fact)}}}\n'.encode(errors="replace")
        with self.lock:
            if self.closed:
                return
            if len(self.backlog) > LONGEST_BACKLOG:
                data, self.closed = b'{"stopped":"its worker did not keep up"}\n', True
            self.backlog += data
            self.flush()

    def flush(self) -> None:
        with self.lock:
            if self.flushing:
                return
            self.flushing = True
            try:
                while self.backlog:
                    del self.backlog[: self.socket.send(self.backlog[:65536], FLAGS)]
            except BlockingIOError:
                pass
            except OSError:
                self.closed = True
                self.backlog.clear()
            finally:
                self.flushing = False

    def answer(self) -> str | None:
        """The worker's next line, if it has come."""
        with contextlib.suppress(OSError):
            self.received += self.socket.recv(65536, socket.MSG_DONTWAIT)
        if b"\n" not in self.received:
            return None
        line, _, self.received = self.received.partition(b"\n")
        return line.decode()

    def abandon(self) -> None:
        """In a forked child, whose copy would hide the rank's end from the worker."""
        self.lock = threading.RLock()
        self.closed = True
        self.socket.close()
        os.close(self.dump)

"""Has a sandbox's Python parts forked too. Each gets a session and a process id of its own, as it would."""

import marshal
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from towpath.sandbox import processes


def fork_parts(address_of_server):
    """From now on, every `Supervisor` of this process does."""

    def start(command, **options):
        is_ours = command[:3] == [sys.executable, "-P", "-m"] and command[3].startswith("towpath")
        forked = is_ours and _fork(address_of_server(), command[3:], **options)
        return forked or subprocess.Popen(command, **options)

    processes.subprocess = SimpleNamespace(Popen=start, DEVNULL=subprocess.DEVNULL)


def _fork(address, arguments, *, stdout, stderr, cwd, env, **_):
    os.umask(mask := os.umask(0))
    call = marshal.dumps((arguments, env, str(cwd), mask, arguments[0]))
    server = socket.socket(socket.AF_UNIX)
    server.connect(address)
    with Path(os.devnull).open() as nothing:
        files = [one.fileno() for one in (nothing, stdout, stderr)]
        socket.send_fds(server, [len(call).to_bytes(4, "big")], files)
    server.sendall(call)
    if not (pid := server.recv(16)):
        return server.close()
    # A supervisor ends a part by its id, and calls these only to be rid of the zombie.
    return SimpleNamespace(pid=int(pid), kill=lambda: None, wait=server.close)

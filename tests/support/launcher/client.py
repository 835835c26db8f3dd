"""Stands where the `towpath` command would. It imports only what is built in, to start at once."""
# ruff: noqa: PTH109, PTH118, PTH120

import _signal
import _socket
import marshal
import os
import sys

# Tests kill and pause these, or they leave processes behind.
_LASTING = ("agent", "coordinator", "serve", "discover", "standalone", "demo", "tools")
_FORWARDED = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP)


def _start_it_for_real():
    os.execv(sys.executable, [sys.executable, "-P", "-m", "towpath", *sys.argv[1:]])


def main():
    if any(one in _LASTING for one in sys.argv[1:2]) or any(map(os.isatty, range(3))):
        _start_it_for_real()
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(os.path.join(os.path.dirname(sys.argv[0]), "socket"))
    files = b"".join(one.to_bytes(4, sys.byteorder) for one in range(3))
    os.umask(mask := os.umask(0))
    call = marshal.dumps((sys.argv, dict(os.environ), os.getcwd(), mask, None))
    server.sendmsg([len(call).to_bytes(4, "big")], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, files)])
    server.sendall(call)
    if server.recv(1) != b"y":
        _start_it_for_real()
    for number in _FORWARDED:
        _signal.signal(number, lambda number, _: server.send(bytes([number])))
    # Whoever reads or writes them must see them close when the command closes them.
    os.closerange(0, 3)
    code = int(server.recv(8))
    if code < 0:
        if -code != _signal.SIGKILL:
            _signal.signal(-code, _signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


main()

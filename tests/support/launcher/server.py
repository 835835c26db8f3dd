"""Imports Towpath once, and forks for each call of `client.py` and `parts.py`."""

import atexit
import gc
import importlib
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress

# The interpreter or a library reads these once, when it starts.
_READ_AT_THE_START = ("LC_", "LANG", "TZ", "SSL_", "PYTHON")
# Python itself sets this in the client, if the caller's variables name no locale.
_COERCED_LOCALE = ("LC_CTYPE", "C.UTF-8")


def serve(listener):
    is_loaded = False
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        if not is_loaded:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _load(listener.getsockname())
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            is_loaded = True
        with listener.accept()[0] as client:
            if os.fork() == 0:
                try:
                    listener.close()
                    _answer(client)
                finally:
                    os._exit(0)


def _load(address):
    gc.disable()
    import towpath
    from tests.support.launcher.parts import fork_parts
    from towpath.bus.signatures import event_of
    from towpath.model.base import Mutable
    from towpath.model.events.envelope import Payload

    fork_parts(lambda: address)
    for module in pkgutil.walk_packages(towpath.__path__, "towpath."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    models = [Mutable]
    for model in models:
        models += model.__subclasses__()
        model.model_rebuild()
        if issubclass(model, Payload):
            event_of(model).model_rebuild()
    gc.freeze()
    gc.enable()


def _answer(client):
    """In a process between the server and the command, which passes signals down and the exit code up."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    length, files, _, _ = socket.recv_fds(client, 4, 3)
    call = marshal.loads(client.recv(int.from_bytes(length, "big"), socket.MSG_WAITALL))
    variables = call[1].items() - {_COERCED_LOCALE}
    if any(name.startswith(_READ_AT_THE_START) and os.environ.get(name) != text for name, text in variables):
        return
    if (command := os.fork()) == 0:
        client.close()
        _run(files, *call)
    for one in files:
        os.close(one)
    if call[-1]:
        client.sendall(b"%d" % command)
        # A part that fails at once stays a zombie for as long as its supervisor may look at it.
        client.recv(1)
        os.waitpid(command, 0)
        return
    threading.Thread(target=_forward_signals, args=(client, command), daemon=True).start()
    client.sendall(b"y")
    client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]))


def _forward_signals(client, command):
    with suppress(OSError):
        while number := client.recv(1):
            os.kill(command, number[0])
    with suppress(ProcessLookupError):
        os.kill(command, signal.SIGKILL)


def _run(files, arguments, variables, folder, mask, part):
    if part:
        os.setsid()
    for number, one in enumerate(files):
        os.dup2(one, number)
        os.close(one)
    sys.stdin = sys.__stdin__ = open(0, errors=sys.stdin.errors, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", errors=sys.stdout.errors, closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", 1, errors=sys.stderr.errors, closefd=False)  # noqa: SIM115
    sys.argv = arguments
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    os.umask(mask)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    code = 0
    try:
        runpy.run_module(part or "towpath", run_name="__main__")
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    atexit._run_exitfuncs()
    with suppress(BrokenPipeError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


sys.path.append(sys.argv[2])
serve(socket.socket(fileno=int(sys.argv[1])))

"""Starts the `towpath` command and a sandbox's parts quickly, by forking a process that has imported it all.

The tests run thousands of commands, and most of each is its imports. A forked one is still a process of its
own, with the caller's files, folder, variables and signals. The tests of the tutorial, the guides, the wheel
and the locales start the real command, and so does `client.py` wherever the start itself could matter.
"""

import functools
import shutil
import socket
import subprocess
import sys
import tempfile
from atexit import register
from pathlib import Path

_HERE = Path(__file__).parent


@functools.cache
def towpath_launcher():
    """The path of a program named `towpath`. Its server imports nothing until it is first called."""
    folder = Path(tempfile.mkdtemp(prefix="towpath-"))
    program = folder / "towpath"
    program.write_text(f"#!{sys.executable} -IS\n{(_HERE / 'client.py').read_text()}")
    program.chmod(0o755)
    with socket.create_server(str(folder / "socket"), family=socket.AF_UNIX) as listener:
        # It ends with its input, and so with this process, however that ends.
        server = subprocess.Popen(
            [sys.executable, "-P", _HERE / "server.py", str(listener.fileno()), _HERE.parents[2]],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    register(lambda: (server.communicate(), shutil.rmtree(folder)))
    return program

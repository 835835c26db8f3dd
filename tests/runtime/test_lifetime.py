import subprocess
import sys

from tests.support.waiting import PATIENCE
from towpath.sandbox.clusters import write_server_identity

_CONNECTING = """
import asyncio, ssl, sys, tracemalloc
from towpath.runtime.lifetime import run_main

async def bytes_of_a_connection(authority, certificate, key):
    serving, trust = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cafile=authority)
    serving.load_cert_chain(certificate, key)
    accepted = asyncio.Queue()
    server = await asyncio.start_server(lambda *ends: accepted.put_nowait(ends), "127.0.0.1", 0, ssl=serving)
    tracemalloc.start()
    ends = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=trust), await accepted.get()
    return tracemalloc.get_traced_memory()[0] // len(ends)

print(run_main(bytes_of_a_connection(*sys.argv[1:]), is_service=True))
"""


def test_a_service_keeps_little_memory_for_each_tls_connection(tmp_path):
    files = write_server_identity(tmp_path)
    command = [sys.executable, "-c", _CONNECTING, files.authority, files.certificate, files.key]
    assert int(subprocess.check_output(command, timeout=PATIENCE)) < 200 * 1024

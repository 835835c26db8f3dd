"""A `towpath serve` that speaks TLS itself, for agents that come over HTTPS and for viewers of the page."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from benchmarks.admin import Admin, document
from towpath.install.parties import provide_key, write_settings
from towpath.model.documents.credentials import TOKEN_PREFIX, token_hash
from towpath.runtime.settings.bus import BusSettings, TlsSettings
from towpath.runtime.tls import trusting
from towpath.sandbox.clusters import write_server_identity
from towpath.sandbox.processes import Part, Supervisor, free_port, python_command

SERVER = "serve"


async def launch_server(supervisor: Supervisor, admin: Admin, name: str = SERVER) -> BusSettings:
    """Gives an agent's way to it."""
    home, port, bus = supervisor.home(name), free_port(), admin.settings.bus
    tls, key = write_server_identity(home), provide_key(home / "serve.key")
    await admin.add([document("Identity", {"name": name}, keys=[key.public], speaksFor=["*"])])
    settings = {
        "bus": {"url": bus.url, "prefix": bus.prefix},
        "key": "serve.key",
        "coordinatorKeys": list(admin.settings.coordinator_keys),
        "serve": {"port": port, "certificateFile": tls.certificate, "keyFile": tls.key},
    }
    write_settings(home / "towpath.yaml", settings)
    url, command = (
        f"https://127.0.0.1:{port}",
        python_command("towpath", "serve", "--config", home / "towpath.yaml"),
    )
    await supervisor.launch(Part(name, command, ready_url=f"{url}/readyz"))
    return BusSettings(url=url, tls=TlsSettings(ca_file=tls.authority))


@asynccontextmanager
async def open_page(supervisor: Supervisor, admin: Admin) -> AsyncIterator[aiohttp.ClientSession]:
    """Of a server of its own, for someone who may read and approve."""
    token, name = TOKEN_PREFIX + secrets.token_urlsafe(32), f"page-{secrets.token_hex(3)}"
    viewer = document("Identity", {"name": "viewer"}, tokens=[token_hash(token)], roles=["read", "approve"])
    await admin.add([viewer])
    route = await launch_server(supervisor, admin, name)
    try:
        async with aiohttp.ClientSession(
            route.url,
            headers={"authorization": f"Bearer {token}"},
            connector=aiohttp.TCPConnector(ssl=trusting(route.tls.ca_file)),
        ) as page:
            yield page
    finally:
        supervisor.kill(name)

"""A `towpath serve` that speaks TLS itself, for agents that come over HTTPS."""

from benchmarks.admin import Admin, document
from towpath.install.parties import provide_key, write_settings
from towpath.runtime.settings.bus import BusSettings, TlsSettings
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

"""A new installation: an admin, the coordinator, the web server, and the overlay that runs the last two."""

import shlex
from pathlib import Path

from towpath.installing.bus_access import BusAccess
from towpath.installing.files import as_yaml, new_folder, write_new
from towpath.installing.overlays import SETTINGS, Overlay
from towpath.installing.parties import Founders, provide_key, write_settings


def found(folder: Path, installation: str, bus: BusAccess, *, namespace: str, image: str) -> list[str]:
    """Gives what to do next."""
    overlay = Overlay(folder, "coordinator", namespace, image)
    homes = {"admin": folder, "coordinator": folder / "coordinator", "web": folder / "web"}
    keys = {party: home / f"{party}.key" for party, home in homes.items()}
    with new_folder(folder):
        logins = {party: bus.login(home, f"{installation}-{party}") for party, home in homes.items()}
        founders = Founders(
            {"installation": installation}, admin_key=keys["admin"], coordinator_key=keys["coordinator"]
        )
        settings = {
            "admin": founders.admin,
            "coordinator": founders.coordinator,
            "web": {**founders.common, "key": keys["web"]},
        }
        for party, home in homes.items():
            write_settings(home / SETTINGS, {**settings[party], "bus": logins[party].settings})
        write_new(folder / "web/identity.yaml", as_yaml(_web_identity(provide_key(keys["web"]).public)))
        for party in ("coordinator", "web"):
            overlay.mount(f"towpath-{party}", homes[party] / SETTINGS, [keys[party], *logins[party].files])
        overlay.allow_calls("towpath", bus.ports)
        overlay.write()
    there = shlex.quote(str(folder))
    acls = "grant them, in that order, the ACLs of `towpath topics --acls client`, `coordinator` and `server`"
    return [
        f"export TOWPATH_CONFIG={shlex.quote(str(folder.absolute() / SETTINGS))}",
        *(login.to_do for login in logins.values() if login.to_do),
        *([acls] if bus.mechanism else []),
        f"towpath coordinator --config {there}/coordinator/{SETTINGS}"
        if bus.is_on_one_host
        else f"kubectl apply -k {there}",
        f"towpath configure -f {there}/web/identity.yaml",
        "towpath doctor",
    ]


def _web_identity(key: str) -> dict[str, object]:
    spec = {"keys": [key], "speaksFor": ["*"]}
    return {"apiVersion": "towpath/v1", "kind": "Identity", "metadata": {"name": "web"}, "spec": spec}

"""A new installation, and one more cluster. Keys are made where this runs, and only public halves travel."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from towpath.install.bus_access import BusAccess, BusLogin
from towpath.install.certificates import certificates_in
from towpath.install.endpoint import CA, Endpoint
from towpath.install.files import as_yaml, new_folder, write_new
from towpath.install.overlays import SETTINGS, Overlay, base_object
from towpath.install.parties import (
    DISCOVERY,
    AgentKeys,
    FirstKeys,
    Written,
    discovery_identity,
    provide_key,
    write_settings,
)
from towpath.model.base import KubeObject
from towpath.model.documents.kinds import Metadata
from towpath.model.documents.validation import Invalid, validate_strictly
from towpath.model.errors import InputError
from towpath.model.text.wording import listing
from towpath.runtime.settings.agent import AgentSettings
from towpath.runtime.settings.process import Settings

EMBEDDED_BUS = "sqlite:/var/lib/towpath/bus.db"
EMBEDDED_BASE, KAFKA_BASE = "hub/embedded", "coordinator"
DISCOVERY_COMPONENTS = {EMBEDDED_BASE: "hub/embedded-discovery", KAFKA_BASE: "hub/discovery"}
HUB_PARTIES = ("coordinator", "web", DISCOVERY)
CHART_VALUES = "values.yaml"
_KAFKA_ROLES = {"admin": "client", "coordinator": "coordinator", "web": "server", DISCOVERY: "discovery"}
_PORT = re.compile(r"(?:\w+://)?[^/]*:([0-9]{1,5})(?:/|$)")


def found(
    folder: Path, installation: str, bus: BusAccess, endpoint: Endpoint | None, *, namespace: str, image: str
) -> list[str]:
    """Gives what to do next. With an endpoint the admin goes through the server, and needs no Kafka."""
    is_embedded = bus.is_on_one_host and endpoint is not None
    base = EMBEDDED_BASE if is_embedded else KAFKA_BASE
    overlay = Overlay(folder, base, namespace, image, [DISCOVERY_COMPONENTS[base]])
    homes = {"admin": folder, **{party: folder / party for party in HUB_PARTIES}}
    keys = {party: home / f"{party}.key" for party, home in homes.items()}
    documents = homes["coordinator"] / "first-documents.yaml"
    with new_folder(folder):
        on_bus = HUB_PARTIES if endpoint else homes
        logins = {party: bus.login(homes[party], f"{installation}-{party}") for party in on_bus}
        tls = endpoint.write_certificates(folder, installation) if endpoint else {}
        first = FirstKeys(
            {"installation": installation}, admin_key=keys["admin"], coordinator_key=keys["coordinator"]
        )
        admins, serve = first.coordinator["coordinator"], {"url": endpoint and endpoint.url}
        settings = {
            "admin": {**first.admin, "serve": serve},
            "coordinator": {**first.coordinator, "coordinator": {**admins, "firstDocuments": documents}},
            "web": {**first.common, "key": keys["web"], "coordinator": admins, "serve": serve | tls},
            DISCOVERY: {**first.common, "key": keys[DISCOVERY], "serve": serve},
        }
        buses = {party: login.settings for party, login in logins.items()}
        if endpoint:
            buses["admin"] = {**endpoint.admins_bus(folder), "prefix": bus.prefix}
        for party, home in homes.items():
            write_settings(home / SETTINGS, {**settings[party], "bus": buses[party]})
        identities = {
            "web": _web_identity(provide_key(keys["web"]).public),
            DISCOVERY: discovery_identity(provide_key(keys[DISCOVERY])).model_dump(
                mode="json", exclude_defaults=True
            ),
        }
        for party, identity in identities.items():
            write_new(homes[party] / "identity.yaml", as_yaml(identity))
        write_new(documents, as_yaml(*identities.values()))
        for party in HUB_PARTIES:
            public = [documents] if party == "coordinator" else []
            secrets = [keys[party], *(tls.values() if party == "web" else ()), *logins[party].files]
            overlay.mount(f"towpath-{party}", [homes[party] / SETTINGS, *public], secrets)
        overlay.allow_calls("towpath", bus.ports)
        values: Written = {"image": image, "bus": "embedded" if is_embedded else "kafka"}
        if endpoint and endpoint.ends_tls:
            values["service"] = endpoint.service
            overlay.patch("service.yaml", _service_patch(endpoint.service), "Service", "towpath-web")
        values["networkPolicy"] = {"ports": sorted(bus.ports)}
        write_new(
            folder / CHART_VALUES, "# For charts/towpath-hub. Kustomize ignores it.\n" + as_yaml(values)
        )
        overlay.add_charts()
        overlay.write()
    there = shlex.quote(str(folder))
    return [
        f"export TOWPATH_CONFIG={shlex.quote(str(folder.absolute() / SETTINGS))}",
        *kafka_steps(bus, logins),
        f"towpath coordinator --config {there}/coordinator/{SETTINGS}"
        if bus.is_on_one_host and not is_embedded
        else f"kubectl apply -k {there}",
        *([endpoint.to_do] if endpoint else []),
        "towpath doctor",
        *([f"towpath invite CLUSTER --namespace NAME --image {image}"] if endpoint else []),
    ]


def kafka_steps(bus: BusAccess, logins: Mapping[str, BusLogin]) -> list[str]:
    first, *others = (_KAFKA_ROLES[party] for party in logins)
    rights = listing([bus.rights(first), *(f"`{role}`" for role in others)])
    acls = f"grant them, in that order, {rights}"
    return [*(login.to_do for login in logins.values() if login.to_do), *([acls] if bus.mechanism else [])]


def _service_patch(service: Written) -> str:
    port = {"name": "https", "port": service["port"], "targetPort": "http"}
    fields = {"type": service["type"], "ports": [port]}
    patch = [{"op": "add", "path": f"/spec/{name}", "value": value} for name, value in fields.items()]
    return f"# The server speaks TLS itself.\n{as_yaml(patch)}"


def _web_identity(key: str) -> dict[str, object]:
    spec = {"keys": [key], "speaksFor": ["*"]}
    return {"apiVersion": "towpath/v1", "kind": "Identity", "metadata": {"name": "web"}, "spec": spec}


# One more cluster. Its keys are made where this runs, and only the Cluster document has to leave.


@dataclass(frozen=True)
class Enrolment:
    """An empty list sets no limit."""

    cluster: Metadata
    home: str
    image: str
    namespaces: list[str]
    registry: str | None
    repositories: list[str]
    branches: list[str]
    image_sources: list[str]


def enrol(folder: Path, installation: Settings, wanted: Enrolment) -> list[str]:
    """Gives what to do next. Of `installation` it takes only what is public."""
    if not installation.bus.url or not installation.coordinator_keys:
        raise InputError(
            "an agent needs the installation's `bus` and `coordinatorKeys`; these settings lack one"
        )
    if wanted.home in wanted.namespaces:
        raise InputError(
            f"--namespace {wanted.home} is the agent's own, where a release could change its limits"
        )
    name, bus, agent = wanted.cluster.name, BusAccess.of(installation.bus), _agent_settings(wanted)
    base = "agent/namespaced" if wanted.namespaces else "agent/cluster-wide"
    overlay = Overlay(folder, base, wanted.home, wanted.image)
    with new_folder(folder):
        keys, user = AgentKeys(folder), f"{installation.installation}-agent-{name}"
        if installation.bus.is_relayed:
            login = _through_server(folder, installation)
            ports = {urlsplit(login.settings["url"]).port or 443}
        else:
            login, ports = bus.login(folder, user), bus.ports
        common = {
            "installation": installation.installation,
            "bus": login.settings,
            "coordinatorKeys": installation.coordinator_keys,
        }
        write_settings(folder / SETTINGS, keys.settings(common, agent))
        # Said either way, because the cluster may have come the other way so far.
        cluster = keys.cluster(wanted.cluster, via="https" if installation.bus.is_relayed else "bus")
        write_new(folder / "cluster.yaml", as_yaml(cluster.to_json()))
        if wanted.namespaces:
            overlay.add_objects("access.yaml", [_access(one, wanted.home) for one in wanted.namespaces])
        overlay.mount("towpath-agent", [folder / SETTINGS], [keys.signing_file, keys.seal_file, *login.files])
        overlay.allow_calls("towpath-agent", ports | _ports_named(wanted))
        overlay.write()
    there = shlex.quote(str(folder))
    needed = f"  # in {name}, which must have: {', '.join(wanted.namespaces)}" if wanted.namespaces else ""
    return [
        *([login.to_do, "grant it " + bus.rights(f"agent --cluster {name}")] if login.to_do else []),
        f"towpath configure -f {there}/cluster.yaml  # by an admin of Towpath, who needs only this file",
        f"towpath agent --config {there}/{SETTINGS}  # no pod can reach an SQLite bus"
        if bus.is_on_one_host
        else f"kubectl apply -k {there}{needed}",
    ]


def _through_server(folder: Path, installation: Settings) -> BusLogin:
    """The admin's own way to the server may be a forwarded port."""
    ca = installation.bus.tls.ca_file
    if ca:
        write_new(folder / CA, certificates_in(ca))
    url = installation.serve.url or installation.bus.url
    return BusLogin({"url": url, "tls": {"caFile": ca and folder / CA}}, [folder / CA] if ca else [])


def _agent_settings(wanted: Enrolment) -> Written:
    limited = {"namespaces": wanted.namespaces, "createNamespaces": False} if wanted.namespaces else {}
    agent = {
        "cluster": wanted.cluster.name,
        # The cluster-wide base has no rights to other cluster-scoped kinds either.
        "kube": {"homeNamespace": wanted.home, **(limited or {"clusterKinds": []})},
        "git": {"repositories": wanted.repositories or None, "branches": wanted.branches or None},
        "registry": {"url": wanted.registry, "allowed": wanted.image_sources or None},
    }
    try:
        validate_strictly(AgentSettings, agent)
    except Invalid as error:
        mistake = error.mistakes[0]
        flag = {"url": "--registry", "allowed": "--images-from"}.get(str(mistake.path[1]))
        raise InputError(f"{flag}: {mistake.message}" if flag else str(mistake)) from None
    return agent


def _access(namespace: str, home: str) -> KubeObject:
    binding = base_object("agent/namespace-access/role-binding.yaml")
    binding["metadata"] |= {"name": home, "namespace": namespace}
    binding["subjects"][0]["namespace"] = home
    return binding


def _ports_named(wanted: Enrolment) -> set[int]:
    addresses = [wanted.registry or "", *wanted.repositories, *wanted.image_sources]
    return {int(found[1]) for address in addresses if (found := _PORT.match(address))}

"""Merges list entries of one key, to the same effect. Server-side apply rejects them, and kubectl does not.

Only the lists in which the server's own validation allows a repeat are here.
"""

import copy
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from towpath.kube.delivery import Bundle
from towpath.kube.health.fields import field, group_and_kind, mappings, text
from towpath.kube.objects.identity import POD
from towpath.model.base import KubeObject
from towpath.model.manifest import Manifest
from towpath.model.text.field_paths import value_at

_TEMPLATE = ("spec", "template")
_POD_TEMPLATES = {
    POD: (),
    ("", "PodTemplate"): ("template",),
    ("", "ReplicationController"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("apps.openshift.io", "DeploymentConfig"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
    ("batch", "Job"): _TEMPLATE,
}
_SERVICE = ("", "Service")
# Beside Services and probes, these kinds name a container's port.
_NAME_PORTS = ("CiliumNetworkPolicy", "NetworkPolicy", "PodMonitor", "PodMonitoring", "VMPodScrape")
_HANDLERS = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle")

_Entry = dict[str, Any]


def without_repeated_keys(bundles: list[Bundle]) -> list[Bundle]:
    merged = iter(_merged([manifest.object for bundle in bundles for manifest in bundle.manifests]))
    return [
        bundle.model_copy(update={"manifests": [_holding(one, next(merged)) for one in bundle.manifests]})
        for bundle in bundles
    ]


def _holding(manifest: Manifest, merged: KubeObject) -> Manifest:
    """A variable that reuses a live value is named by its position, which may have changed."""
    if merged is manifest.object:
        return manifest
    reused = [reuse for reuse in manifest.reused if reuse.field[-3:-2] != ("env",)] + [
        reuse.model_copy(update={"field": (*reuse.field[:-2], position, "value")})
        for reuse in manifest.reused
        if reuse.field[-3:-2] == ("env",)
        for position, variable in enumerate(value_at(merged, reuse.field[:-2]))
        if field(variable, "value") == value_at(manifest.object, reuse.field)
    ]
    return replace(manifest, object=merged, reused=reused)


def _merged(objects: list[KubeObject]) -> list[KubeObject]:
    """Those that need no change are given back as they are."""
    merged = [copy.deepcopy(one) if _has_repeats(one) else one for one in objects]
    changed = [new for new, old in zip(merged, objects, strict=True) if new is not old]
    for kube_object in changed:
        for parent, name, key in _keyed_lists(kube_object):
            if name == "env":
                parent[name] = _merged_variables(parent[name])
            elif name == "ports":
                _merge_ports(parent, _template(kube_object), merged)
            else:
                parent[name] = [_joined(group) for group in _grouped(parent[name], key)]
    return merged


def _template(kube_object: KubeObject) -> Any:
    path = _POD_TEMPLATES.get(group_and_kind(kube_object))
    return None if path is None else field(kube_object, *path)


def _containers(template: object) -> list[_Entry]:
    return [*mappings(template, "spec", "initContainers"), *mappings(template, "spec", "containers")]


def _name(entry: object) -> str:
    return text(entry, "name")


def _port(entry: object) -> str:
    return f"{text(entry, 'containerPort')}/{text(entry, 'protocol') or 'TCP'}"


def _keyed_lists(kube_object: KubeObject) -> Iterator[tuple[_Entry, str, Callable[[Any], str]]]:
    """Only those with a repeat."""
    template = _template(kube_object)
    candidates: list[tuple[Any, str, Callable[[Any], str]]] = [
        (field(kube_object, "metadata"), "finalizers", str),
    ]
    if template:
        candidates += [
            (field(template, "metadata"), "finalizers", str),
            (field(template, "spec"), "imagePullSecrets", _name),
            (field(template, "spec"), "hostAliases", lambda entry: text(entry, "ip")),
        ]
        for container in _containers(template):
            candidates += [(container, "env", _name), (container, "ports", _port)]
    elif "secrets" in kube_object and group_and_kind(kube_object) == ("", "ServiceAccount"):
        candidates.append((kube_object, "secrets", _name))
    for parent, name, key in candidates:
        entries = field(parent, name)
        if isinstance(entries, list) and len(entries) > 1 and len(set(map(key, entries))) < len(entries):
            yield parent, name, key


def _has_repeats(kube_object: KubeObject) -> bool:
    return any(_keyed_lists(kube_object))


def _grouped(entries: list[Any], key: Callable[[Any], str]) -> list[list[Any]]:
    groups: dict[str, list[Any]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return list(groups.values())


def _joined(group: list[Any]) -> Any:
    lists = [names for entry in group if isinstance(names := field(entry, "hostnames"), list)]
    if lists and isinstance(group[0], dict):
        return group[0] | {"hostnames": [name for names in lists for name in names]}
    return group[0]


def _merged_variables(entries: list[Any]) -> list[Any]:
    """The last of a name wins. An earlier one that `$(NAME)` reads until then stays, under another name."""
    merged = []
    for position, entry in enumerate(entries):
        name, later = _name(entry), entries[position + 1 :]
        names = list(map(_name, later))
        if not name or name not in names:
            merged.append(entry)
            continue
        alias = f"TOWPATH_{position}_{name}"
        readers = later[: names.index(name) + 1]
        if [reader for reader in readers if _redirect(reader, name, alias)]:
            merged.append(entry | {"name": alias})
    return merged


def _redirect(variable: Any, name: str, alias: str) -> bool:
    if not isinstance(value := field(variable, "value"), str):
        return False
    # `$$` is an escaped dollar.
    parts = re.split(r"(\$\$|\$\([^)]*\))", value)
    variable["value"] = "".join(f"$({alias})" if part == f"$({name})" else part for part in parts)
    return bool(variable["value"] != value)


def _merge_ports(container: _Entry, template: object, objects: list[KubeObject]) -> None:
    """One name is kept, and what used another gets the number. Ports that really differ stay."""
    ports = []
    for group in _grouped(container["ports"], _port):
        names = list(dict.fromkeys(filter(None, map(_name, group))))
        needed = [name for name in names if _is_needed(name, _port(group[0]), objects)] if names[1:] else []
        hosts = {(port["hostPort"], text(port, "hostIP")) for port in group if text(port, "hostPort")}
        if needed[1:] or len(hosts) > 1 or not all(isinstance(port, dict) for port in group):
            ports += group
            continue
        kept = {key: value for port in group for key, value in port.items() if value}
        ports.append(kept | ({"name": (needed or names)[0]} if names else {}))
        for name in set(names) - {_name(ports[-1])}:
            _use_number(name, kept.get("containerPort"), container, template, objects)
    container["ports"] = ports


def _is_needed(name: str, port: str, objects: list[KubeObject]) -> bool:
    """Whether a number cannot stand for it: something else reads the name, or it means another port too."""
    return any(
        any(_port_references(one.get("spec"), name))
        if one.get("kind") in _NAME_PORTS
        else any(
            _name(other) == name and _port(other) != port
            for container in _containers(_template(one))
            for other in mappings(container, "ports")
        )
        for one in objects
    )


def _use_number(
    name: str, number: Any, container: _Entry, template: object, objects: list[KubeObject]
) -> None:
    users = [container.get(handler) for handler in _HANDLERS]
    for position, one in enumerate(objects):
        if group_and_kind(one) == _SERVICE and _selects(field(one, "spec", "selector"), template):
            objects[position] = copy.deepcopy(one)
            users.append(objects[position]["spec"].get("ports"))
    for parent, key in list(_port_references(users, name)):
        parent[key] = number


def _selects(selector: object, template: object) -> bool:
    labels = field(template, "metadata", "labels")
    return isinstance(selector, dict) and all(field(labels, key) == value for key, value in selector.items())


def _port_references(node: object, name: str) -> Iterator[tuple[_Entry, str]]:
    if isinstance(node, dict):
        yield from ((node, key) for key in ("port", "targetPort") if node.get(key) == name)
    for part in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _port_references(part, name)

"""Finds the fields of an object that name images."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from towpath.model.base import KubeObject
from towpath.model.documents.objects import FieldSelector, selected_paths
from towpath.model.errors import InputError
from towpath.model.text.field_paths import Location, locate
from towpath.model.text.image_reference import ImageReference

_CONTAINER_LISTS = ("initContainers", "containers", "ephemeralContainers")
_POD_GROUPS = ("", "apps", "batch", "apps.openshift.io")
# Chart values inside a resource follow the chart's own ideas, such as a tag in a field of its own.
_FOREIGN = ("values", "valuesObject")
_FLAG = re.compile(r"--?[-\w.]+=")
_FULL_NAME = re.compile(r"[-a-z0-9]+(\.[-a-z0-9]+)+(:\d+)?(/[-\w.]+)+(:[-\w.]+|@sha256:\w+)+")
# Under a name that speaks of an image, a tag or a registry is sign enough. A picture's path has neither.
_SHORT_NAME = re.compile(r"[\w./-]+:\w|[\w./-]+@sha|[-a-z0-9]+(\.[-a-z0-9]+)+/(?!.*\.(png|jpe?g|svg|gif)$)")
_IMAGE_WORD = re.compile(r"(?i)^related_image_|image[-_]?(name|ref|reference)?$")
_ANNOTATION = 'metadata.annotations["image.openshift.io/triggers"]'


@dataclass(frozen=True)
class ImageField:
    location: Location
    certain: bool
    """It must hold an image. In a custom resource, a field that only looks like one may hold anything."""

    @property
    def container(self) -> str | None:
        is_container = self.location.key == "image" and isinstance(self.location.parent.get("name"), str)
        return self.location.parent["name"] if is_container else None

    @property
    def text(self) -> str:
        return self._value.removeprefix(self._flag).strip()

    def write(self, reference: str) -> None:
        self.location.set(self._flag + reference)

    @property
    def _value(self) -> str:
        is_absent = isinstance(self.location.parent, dict) and self.location.key not in self.location.parent
        return "" if is_absent else self.location.value or ""

    @property
    def _flag(self) -> str:
        """An argument like `--reloader=IMAGE` keeps its start."""
        match = _FLAG.match(self._value)
        return match[0] if match else ""


def image_fields(kube_object: KubeObject, selectors: list[FieldSelector]) -> list[ImageField]:
    """A container without an image is among them, because an OpenShift trigger may name one for it."""
    group = str(kube_object.get("apiVersion")).rpartition("/")[0]
    fields = {
        location.path: ImageField(location, certain=group in _POD_GROUPS)
        for location in _usual_places(kube_object, group)
        if isinstance(location.parent.get(location.key), str | None)
    }
    for path in selected_paths(selectors, kube_object):
        for location in locate(kube_object, path):
            if isinstance(location.value, str):
                fields[location.path] = ImageField(location, certain=True)
    return list(fields.values())


def overlooked(
    kube_object: KubeObject, fields: list[ImageField]
) -> Iterator[tuple[Location, ImageReference]]:
    """What else looks like an image, as operators are given them."""
    if kube_object.get("kind") == "CustomResourceDefinition":
        return
    taken = {field.location.path for field in fields}
    for location, text in _candidates(kube_object.get("spec"), ("spec",)):
        if location.path not in taken:
            with suppress(InputError):
                yield location, ImageReference.parse(text)


def _candidates(node: Any, path: tuple[str | int, ...]) -> Iterator[tuple[Location, str]]:
    keys = range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    for key in keys:
        value = node[key]
        if isinstance(value, str):
            flag = _FLAG.match(value)
            text = value[flag.end() :] if flag else value
            # What a value is called: by its flag, its variable, the argument before it, or its key.
            before = node[key - 1] if isinstance(key, int) and key else ""
            name = flag[0][:-1] if flag else node.get("name") if key == "value" else before or key
            is_passed = isinstance(key, int) and path[-1] in ("command", "args")
            is_passed |= key == "value" and path[-2:-1] == ("env",)
            if (is_passed and _FULL_NAME.fullmatch(text)) or (_names_image(name) and _SHORT_NAME.match(text)):
                yield Location(node, (*path, key)), text
        elif isinstance(value, dict) and _names_image(key) and (text := _joined(value)):
            yield Location(node, (*path, key)), text
        elif isinstance(value, dict | list):
            yield from _candidates(value, (*path, key))


def _names_image(name: object) -> bool:
    return isinstance(name, str) and bool(_IMAGE_WORD.search(name))


def _joined(parts: dict[str, Any]) -> str:
    """An image as charts and many operators spell it, in a field for each part."""

    def first(*names: str) -> str:
        return next((str(parts[name]) for name in names if type(parts.get(name)) in (str, int, float)), "")

    name = "/".join(filter(None, (first("registry"), first("repository", "repo"), first("name", "image"))))
    if not first("repository", "repo", "name", "image"):
        return ""
    tag, digest = first("tag", "version"), first("digest")
    return name + (f":{tag}" if tag else "") + (f"@{digest}" if digest else "")


def _usual_places(kube_object: KubeObject, group: str) -> Iterator[Location]:
    if kube_object.get("kind") == "CustomResourceDefinition":
        return
    lists = (*_CONTAINER_LISTS, "steps", "sidecars") if group == "tekton.dev" else _CONTAINER_LISTS
    yield from locate(kube_object, "spec.image")
    # A PodTemplate is the one kind that has its pod outside `spec`.
    root = "template" if kube_object.get("kind") == "PodTemplate" else "spec"
    yield from _in_pod_specs(kube_object.get(root), (root,), lists)


def _in_pod_specs(node: Any, path: tuple[str | int, ...], lists: tuple[str, ...]) -> Iterator[Location]:
    if isinstance(node, list):
        for index, item in enumerate(node):
            yield from _in_pod_specs(item, (*path, index), lists)
    if not isinstance(node, dict):
        return
    for key, value in node.items():
        if key in lists and isinstance(value, list):
            for index, container in enumerate(value):
                if isinstance(container, dict):
                    yield Location(container, (*path, key, index, "image"))
        elif isinstance(value, dict | list) and key not in _FOREIGN:
            yield from _in_pod_specs(value, (*path, key), lists)
    if "containers" in node:
        for volume in locate(node, "volumes[*].image.reference"):
            yield Location(volume.parent, (*path, *volume.path))


# OpenShift's image triggers, which fill in a container's image from an ImageStream.
# A DeploymentConfig lists them in its spec, and other workloads in an annotation.


def stream_of(kube_object: KubeObject, container: str) -> str | None:
    """The ImageStreamTag that a trigger gives the container, as `[namespace/]name:tag`."""
    for trigger in (*_listed(kube_object, container), *_annotated(_annotation(kube_object), container)):
        if isinstance(origin := trigger.get("from"), dict):
            return "/".join(str(origin[key]) for key in ("namespace", "name") if origin.get(key))
    return None


def turn_off(kube_object: KubeObject, container: str) -> None:
    if listed := _listed(kube_object, container):
        # `automatic: false` would not do: OpenShift deploys nothing until every trigger has fired once.
        for params in listed:
            params["containerNames"] = [name for name in params["containerNames"] if name != container]
        triggers = kube_object["spec"]["triggers"]
        spent = [params for params in listed if not params["containerNames"]]
        kept = [t for t in triggers if not (isinstance(t, dict) and t.get("imageChangeParams") in spent)]
        # The new image is now a change of configuration, which must start the rollout instead.
        kube_object["spec"]["triggers"] = kept + (
            [] if locate(kept, "[type=ConfigChange]") else [{"type": "ConfigChange"}]
        )
    annotation = _annotation(kube_object)
    if annotated := _annotated(annotation, container):
        for trigger in annotated:
            trigger["paused"] = True
        locate(kube_object, _ANNOTATION)[0].set(json.dumps(annotation))


def _listed(kube_object: KubeObject, container: str) -> list[dict[str, Any]]:
    if kube_object.get("kind") != "DeploymentConfig":
        return []
    return [
        params.value
        for params in locate(kube_object, "spec.triggers[type=ImageChange].imageChangeParams")
        if any(name.value == container for name in locate(params.value, "containerNames[*]"))
    ]


def _annotation(kube_object: KubeObject) -> Any:
    try:
        return json.loads(locate(kube_object, _ANNOTATION)[0].value)
    except (IndexError, TypeError, ValueError):
        return None


def _annotated(annotation: Any, container: str) -> list[dict[str, Any]]:
    names_it = re.compile(rf"""@\.name\s*==\s*\\?["']{re.escape(container)}\\?["']""")
    return [path.parent for path in locate(annotation, "[*].fieldPath") if names_it.search(str(path.value))]

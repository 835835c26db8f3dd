"""What every render ends with: `kustomize build`, if anything asks for one, and then the variables.

It is staged once, and may run many times, each with other objects from the charts.
"""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from towpath.kube.objects.hook_annotations import hook_of
from towpath.model.base import KubeObject
from towpath.model.errors import InputError
from towpath.model.manifest import Manifest
from towpath.model.text.field_paths import value_at
from towpath.model.text.yaml import Tally, read_yaml
from towpath.render.context import RenderContext
from towpath.render.helm.charts import Chart
from towpath.render.kustomize.edits import add_metadata
from towpath.render.kustomize.workspace import Workspace, kustomization_in
from towpath.render.manifests import manifests_in
from towpath.render.sops import safe_message
from towpath.render.values.substitution import substitute
from towpath.runtime.cache import MemoryCache

# The same files are built again for each target in a cluster, and for each release that only names an image.
_BUILT: MemoryCache[bytes] = MemoryCache(megabytes=4)
_SEPARATOR = re.compile(rb"^---\n", re.MULTILINE)
_DUPLICATE = re.compile(r"already registered id: (\w+)\.[^/]*/(\S+)\.[^.\s]+")
# Kustomize keeps annotations with this prefix even through a patch that replaces them all.
_ORIGIN = "internal.config.kubernetes.io/towpath-origin"
# With it, a kustomization's `namespace` leaves an object alone, as it does those of its own Helm.
_FROM_HELM = "internal.config.kubernetes.io/helm-generated"
# Kustomize needs a name, even where there is a `generateName`.
_UNNAMED = "towpath-unnamed-"


@dataclass(frozen=True)
class Build:
    context: RenderContext
    stage: Workspace
    place: str
    """For messages."""
    folder: Path | None = None
    """None if there is nothing to build."""
    objects_file: Path | None = None
    """Where the kustomization expects another renderer's objects."""

    @classmethod
    async def of_source(cls, context: RenderContext) -> Self:
        stage = Workspace(context)
        folder = await stage.add_folder(context.path, edits=context.source)
        return cls(context, stage, str(kustomization_in(context.path)), folder)

    @classmethod
    async def over_output(cls, context: RenderContext) -> Self:
        stage, place = Workspace(context), f"{context.path}, with the pipeline's `patches` and `kustomize`"
        if not context.source.patches and not context.source.kustomize:
            return cls(context, stage, place)
        file = await stage.add_overlay(context.path.folder, context.source)
        return cls(context, stage, place, file.parent, file)

    @property
    def charts(self) -> list[Chart]:
        """Those that its kustomizations name."""
        return [entry.chart for entry, _ in self.stage.charts]

    async def finish(self, objects: list[Manifest], of_charts: list[list[Manifest]]) -> list[Manifest]:
        if self.folder:
            passing, rest = self._sorted_out(objects)
            objects = passing + await self._build(self.folder, rest, of_charts)
        if not self.context.source.substitute:
            return objects
        return await asyncio.to_thread(substitute, self.context, objects)

    def _sorted_out(self, objects: list[Manifest]) -> tuple[list[Manifest], list[Manifest]]:
        """First those that go round Kustomize, which takes no two objects of one name.

        Subcharts often repeat each other's crds/, of which Helm shows a post-renderer nothing either.
        """
        taken = {_identity(one) for one in objects if not hook_of(one.object)}
        passing, rest = list[Manifest](), list[Manifest]()
        for one in objects:
            is_repeated = (
                hook_of(one.object) and one.object["metadata"].get("name") and _identity(one) in taken
            )
            if is_repeated:
                self.context.notes.append(
                    f"{one.file}: this hook is not patched, since another object has its name"
                )
            (passing if is_repeated or one.in_crds_folder else rest).append(one)
            taken.add(_identity(one))
        return passing, rest

    async def _build(
        self, folder: Path, objects: list[Manifest], of_charts: list[list[Manifest]]
    ) -> list[Manifest]:
        context, given = self.context, list[Manifest]()

        def hand_over(file: Path, manifests: list[Manifest], marks: dict[str, str]) -> None:
            numbered = enumerate(manifests, len(given))
            self.stage.write_objects(file, [_traceable(one, number, marks) for number, one in numbered])
            given.extend(manifests)

        if self.objects_file:
            hand_over(self.objects_file, objects, {})
        for (entry, file), manifests in zip(self.stage.charts, of_charts, strict=True):
            hand_over(file, list(filter(entry.keeps, manifests)), {_FROM_HELM: "true"})
        inputs = self.stage.fingerprint(folder)
        # What releases have built may hold secrets, and they must not use what a plan has built.
        if context.request.decoys or (output := _BUILT.get(inputs)) is None:
            with context.computing():
                built = await context.run("kustomize", "build", folder, env=dict.fromkeys(os.environ))
            if built.code:
                cause = await asyncio.to_thread(self._explain, built.stderr, given)
                raise InputError(f"{self.place}: kustomize: {cause}")
            output = built.stdout
            if not context.request.decoys:
                _BUILT.put(inputs, output, len(output))
        return await asyncio.to_thread(self._parse, output, given)

    def _parse(self, output: bytes, given: list[Manifest]) -> list[Manifest]:
        tally, was_any_encrypted = Tally(), any(one.encrypted for one in given)
        manifests = [
            manifest
            for text in _SEPARATOR.split(output)
            for document in self.context.reader.read(text, f"the output of {self.place}", tally)
            for manifest in manifests_in(document.data, self.place)
        ]
        for manifest in manifests:
            if origin := _take_origin(manifest.object, given):
                manifest.file, manifest.in_crds_folder = origin.file, origin.in_crds_folder
            manifest.encrypted = origin.encrypted if origin else was_any_encrypted
            if self.context.decrypted or was_any_encrypted:
                manifest.encrypted |= self._may_hold_secret(manifest.object)
            add_metadata(manifest.object, self.context.source.kustomize)
        return manifests

    def _may_hold_secret(self, kube_object: KubeObject) -> bool:
        """Kustomize renames objects and copies values between them, but changes neither kinds nor values."""
        text = json.dumps(kube_object)
        is_found = self.context.request.redactor.scrub(text) != text
        return is_found or kube_object["kind"] in self.stage.encrypted_kinds

    def _explain(self, output: str, given: list[Manifest]) -> str:
        twice = _DUPLICATE.search(output)
        declaring = []
        for file, data in [*self._staged_objects(), *((one.file, one.object) for one in given)]:
            # Kustomize's errors print whole objects.
            self.context.request.redactor.add_if_secret(data)
            match data:
                case {"kind": kind, "metadata": {"name": name}} if twice and twice.groups() == (kind, name):
                    declaring.append(file)
        if twice and len(declaring) > 1:
            return f"{twice[1]}/{twice[2]} is declared more than once: see {' and '.join(declaring)}"
        cause = "\n".join(line for line in output.splitlines() if not line.startswith("# Warning"))
        return safe_message(self.context, self.stage.unstaged(cause))

    def _staged_objects(self) -> Iterator[tuple[str, KubeObject]]:
        for file, place in self.stage.files.items():
            with contextlib.suppress(InputError):
                for document in read_yaml(place.read_bytes(), file):
                    if isinstance(document.data, dict):
                        yield document.place(), document.data


def _identity(manifest: Manifest) -> tuple[object, ...]:
    body = manifest.object
    return body["apiVersion"], body["kind"], body["metadata"].get("namespace"), body["metadata"].get("name")


def _traceable(manifest: Manifest, number: int, marks: dict[str, str]) -> KubeObject:
    metadata: dict[str, Any] = dict(manifest.object["metadata"])
    metadata["annotations"] = (metadata.get("annotations") or {}) | marks | {_ORIGIN: f"object-{number}"}
    metadata["name"] = metadata.get("name") or f"{metadata['generateName']}{_UNNAMED}{number}"
    return manifest.object | {"metadata": metadata}


def _take_origin(kube_object: KubeObject, given: list[Manifest]) -> Manifest | None:
    """Undoes `_traceable`."""
    metadata = kube_object["metadata"]
    if _UNNAMED in metadata.get("name", "") and metadata.get("generateName"):
        del metadata["name"]
    if (mark := value_at(metadata, ("annotations", _ORIGIN))) is None:
        return None
    metadata["annotations"] = {
        key: text for key, text in metadata["annotations"].items() if key not in (_ORIGIN, _FROM_HELM)
    }
    if not metadata["annotations"]:
        del metadata["annotations"]
    number = re.fullmatch(r"object-([0-9]{1,9})", str(mark))
    return given[int(number[1])] if number and int(number[1]) < len(given) else None

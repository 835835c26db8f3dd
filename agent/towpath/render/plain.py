"""Plain YAML and JSON manifests. A file that is passed over and might be one gets a note."""

import asyncio
import os
import re
from dataclasses import dataclass
from typing import Any

from towpath.model.errors import InputError
from towpath.model.manifest import Manifest
from towpath.model.text.yaml import YamlDocument, decode_text
from towpath.render.context import RenderContext
from towpath.render.manifests import manifests_in
from towpath.render.repository import Filter, RepoPath
from towpath.render.sops import read_plaintext
from towpath.runtime.files import MAX_FILE_BYTES

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
PROSE_SUFFIXES = (".md", ".markdown", ".rst", ".adoc", ".html")
_OTHER_RENDERERS = ("chart.yaml", "kustomization.yaml", "kustomization.yml", "kustomization")
_OTHER_TOOLS = ("towpath/", "skaffold/", "backstage.io/", "kind.x-k8s.io/", "kpt.dev/")
_MANIFEST_WORDS = re.compile(r"""(^|[{,])[ \t-]*["']?(apiVersion|kind)["']?[ \t]*:""", re.MULTILINE)


@dataclass(frozen=True)
class Found:
    file: RepoPath
    document: YamlDocument
    encrypted: bool

    def manifests(self) -> list[Manifest]:
        return manifests_in(self.document.data, self.document.place(), encrypted=self.encrypted)


async def find_documents(context: RenderContext, files: list[RepoPath] | None = None) -> list[Found]:
    """By default in all that lies below the source's path."""
    found, size = [], 0
    if files is None:
        files = await asyncio.to_thread(lambda: list(context.path.walk(is_for_kustomize(context))))
    for file in files:
        if context.chooses(file) and _is_candidate(context, file):
            content = await read_plaintext(context, file)
            if (size := size + len(content)) > MAX_FILE_BYTES:
                raise InputError(
                    f"{context.path}: its manifests have more than {MAX_FILE_BYTES // 2**20} MiB"
                )
            documents = await asyncio.to_thread(_documents, context, file, content)
            found += [Found(file, document, str(file) in context.decrypted) for document in documents]
    return found


def is_for_kustomize(context: RenderContext) -> Filter:
    """The source's own patches and components may lie among its manifests."""
    source = context.source
    names = [
        *(patch.path for patch in source.patches),
        *(source.kustomize.components if source.kustomize else ()),
    ]
    places = {os.path.normpath(context.path.folder.path / name) for name in names if name}
    return lambda entry, _: str(entry.path) in places


def is_template(data: Any) -> bool:
    return (
        isinstance(data, dict)
        and data.get("kind") == "Template"
        and data.get("apiVersion") in ("v1", "template.openshift.io/v1")
    )


def _is_candidate(context: RenderContext, file: RepoPath) -> bool:
    name = file.name.lower()
    if file == context.path and name not in _OTHER_RENDERERS:
        return True
    if any(part.startswith(".") for part in file.path.relative_to(context.path.path).parts):
        reason = "it is hidden"
    elif name in _OTHER_RENDERERS and context.source.renderer is None:
        raise InputError(
            f"{context.path}: holds {file}, which is not a plain manifest; "
            f"set the source's `path` to {file.parent}, or its `renderer`"
        )
    elif name in _OTHER_RENDERERS:
        reason = f"the renderer is {context.source.renderer}"
    elif name.endswith(MANIFEST_SUFFIXES):
        return True
    elif name.endswith(".jsonnet"):
        context.notes.append(f"{file}: left out, because the source's `renderer` is not jsonnet")
        return False
    else:
        reason = f"its name does not end in {', '.join(MANIFEST_SUFFIXES)}"
    if not name.endswith(PROSE_SUFFIXES) and _may_hold_manifests(file):
        context.notes.append(f"{file}: looks like a manifest, but was left out because {reason}")
    return False


def _may_hold_manifests(file: RepoPath) -> bool:
    try:
        return len({found[2] for found in _MANIFEST_WORDS.finditer(decode_text(file.read(), ""))}) == 2
    except InputError:
        return False


def _documents(context: RenderContext, file: RepoPath, content: bytes) -> list[YamlDocument]:
    try:
        documents = context.reader.read(content, str(file), context.tally)
    except InputError as error:
        if _MANIFEST_WORDS.search(content.replace(b"\0", b"").decode(errors="replace")):
            raise
        context.notes.append(f"{error}; left out, because it has no apiVersion or kind")
        return []
    if not any(_resembles_object(document.data) for document in documents):
        context.notes.append(
            f"{file}: left out, because it {'has no apiVersion or kind' if documents else 'is empty'}"
        )
        return []
    kept = []
    for document in documents:
        if _is_for_another_tool(document.data):
            context.notes.append(
                f"{document.place()}: left out, because {document.data.get('kind')} is for a tool"
            )
        else:
            kept.append(document)
    return kept


def _resembles_object(data: Any) -> bool:
    """Generous, because a manifest with a misspelt field must be an error: leaving it out would prune it."""
    if isinstance(data, list):
        return any(isinstance(item, dict) and {"apiVersion", "kind"} <= item.keys() for item in data)
    if not isinstance(data, dict):
        return isinstance(data, str) and "apiVersion" in data
    keys = {key.lower() for key in data}
    return "apiversion" in keys or (
        "metadata" in keys and bool(keys & {"kind", "spec", "data", "stringdata"})
    )


def _is_for_another_tool(data: Any) -> bool:
    match data:
        case {"metadata": {"annotations": {"config.kubernetes.io/local-config": "true"}}}:
            return True
        case {"apiVersion": str(version)}:
            return version.startswith(_OTHER_TOOLS)
    return False


def evidence(context: RenderContext) -> None:
    """It takes the folders that no other renderer claims."""


async def render(context: RenderContext) -> list[Manifest]:
    context.refuse_values_files("plain manifests")
    manifests = []
    for found in await find_documents(context):
        if is_template(found.document.data) and context.source.renderer is None:
            raise InputError(
                f"{found.document.place()}: is an OpenShift Template; "
                "set the source's `renderer` to template to process it, or to plain to store it as it is"
            )
        manifests += found.manifests()
    return manifests

"""Builds a folder that holds further Applications or Flux objects, to see them as their controller would.

Unlike an agent's render, it downloads and decrypts nothing, and leaves out what would need either.
"""

import asyncio
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from towpath.convert.copies import Data
from towpath.convert.folders import Checkouts, ref_of, shown
from towpath.convert.settings import Gap, Resource, Setting, Written, resources_in, typed
from towpath.model.base import content_hash
from towpath.model.errors import InputError
from towpath.model.text.field_paths import format_path
from towpath.model.text.scalars import deferred_scalar
from towpath.model.text.yaml import FieldPath, YamlDocument, read_yaml, write_yaml
from towpath.render.kustomize.workspace import FILE_NAMES, kustomization_in
from towpath.render.repository import RepoPath
from towpath.runtime.programs import find_program
from towpath.runtime.subprocesses import Finished, run_program

ARGO_KINDS = ("Application", "ApplicationSet", "AppProject")
MENTIONS_DEPLOYERS = re.compile(rb"argoproj\.io/v1alpha1|\.fluxcd\.io/v\d")
_PARTS = ("resources", "bases", "components")
_RUN_PROGRAMS = ("helmCharts", "helmChartInflationGenerator", "generators")
_REMOTE = "is remote, so any apps inside it are not converted"
_UNBUILT = "is not built, so apps that it makes or changes are not converted; pass what kubectl prints"
_URL = re.compile(r"\w+://\S+|git@\S+|[\w-]+(\.[\w-]+)+/\S+")


def _remote(address: str) -> str:
    if ref := ref_of(address):
        return f"{_REMOTE}; pass its files at {ref} with --checkout 'URL?ref={ref}=DIR'"
    return f"{_REMOTE}; pass its files with --checkout URL=DIR"


def is_for_deployer(resource: Resource) -> bool:
    is_argos = resource.group == "argoproj.io" and resource.kind in ARGO_KINDS
    return is_argos or resource.group.endswith(".fluxcd.io")


@dataclass
class Folder:
    """The files that a source reads, and the objects as they are written there."""

    place: RepoPath
    checkouts: Checkouts
    parts: list[RepoPath] = field(default_factory=list)
    """What a kustomization over it would list."""
    components: list[str] = field(default_factory=list)
    """Those that its app adds, by their paths in a build."""
    files: dict[RepoPath, bytes] = field(default_factory=dict)
    downloads: dict[str, bytes] = field(default_factory=dict)
    """Remote files that are at hand, by their paths in a build."""
    written: list[Resource] = field(default_factory=list)
    left_out: list[Gap] = field(default_factory=list)
    """What only a download or a program would show."""

    @classmethod
    def of(
        cls, place: RepoPath, parts: list[RepoPath], checkouts: Checkouts, components: Setting | None = None
    ) -> "Folder":
        folder = cls(place, checkouts, parts)
        for part in parts:
            folder._add(part)
        for one in components.items() if components else ():
            if path := folder._add_part(place, one.text()):
                folder.components.append(posixpath.normpath(f"{folder.in_build(place)}/{path}"))
            else:
                folder.left_out.append(one.resource.gap(one.path, _remote(one.text())))
        return folder

    @property
    def holds_deployers(self) -> bool:
        return any(map(is_for_deployer, self.written))

    @property
    def gaps(self) -> list[Gap]:
        """Beside other apps, anything unseen may be or change one, and the Pipeline would leave that out."""
        return [gap for gap in self.left_out if gap.cause.startswith(_REMOTE) or self.holds_deployers]

    def in_build(self, entry: RepoPath) -> str:
        return f"{content_hash(bytes(entry.root))[:12]}/{entry.relative}"

    def _add(self, entry: RepoPath) -> None:
        file = kustomization_in(entry) if entry.is_folder() else entry
        if file is None or file in self.files:
            return
        self.files[file] = content = file.read()
        if file.name in FILE_NAMES:
            document = next(iter(read_yaml(content, shown(file), with_lines=True)), None)
            self.files[file] = write_yaml(
                self._local(file.parent, document) if document and isinstance(document.data, dict) else {}
            )
            return
        try:
            documents = read_yaml(content, shown(file), deferred_scalar, with_lines=True)
        except InputError:
            if MENTIONS_DEPLOYERS.search(content.replace(b"\0", b"")):
                raise
            return
        self.written += [one for document in documents for one in resources_in(document)]

    def _local(self, folder: RepoPath, kustomization: YamlDocument) -> Data:
        """Adds the files that it names, and gives it without what is not here."""

        def leave_out(path: FieldPath, cause: str) -> None:
            file, _, line = kustomization.place(path).rpartition(":")
            self.left_out.append(Gap(file, int(line), "", format_path(path), cause))

        kept: Data = {}
        for name, value in sorted(kustomization.data.items(), key=lambda pair: pair[0] not in _PARTS):
            if name in _RUN_PROGRAMS or name == "openapi":
                if value and name != "openapi":
                    leave_out((name,), _UNBUILT)
            elif isinstance(value, list):
                kept[name] = []
                for index, item in enumerate(value):
                    is_part = name in _PARTS and isinstance(item, str)
                    if is_part and (path := self._add_part(folder, item)) is not None:
                        kept[name].append(path)
                    elif not is_part and self._add_named(folder, item):
                        kept[name].append(item)
                    else:
                        leave_out((name, index), _remote(item) if is_part else _UNBUILT)
            else:
                kept[name] = value
        return kept

    def _add_part(self, folder: RepoPath, name: str) -> str | None:
        """Gives its path from that folder in a build, or None if it is remote and not at hand."""
        if self._add_named(folder, name):
            return name
        if (entry := self.checkouts.remote(name)) is None:
            return None
        self._add(entry)
        if entry.is_folder():
            return posixpath.relpath(f"/{self.in_build(entry)}", f"/{self.in_build(folder)}")
        # Kustomize reads no file from outside a kustomization's folder.
        copy = f"{content_hash(name.encode())[:12]}.yaml"
        self.downloads[f"{self.in_build(folder)}/{copy}"] = entry.read()
        return copy

    def _add_named(self, folder: RepoPath, item: Any) -> bool:
        """False if it names something remote."""
        names = [item]
        if isinstance(item, dict):
            lists = (item[key] for key in ("files", "envs") if isinstance(item.get(key), list))
            names = [item.get("path"), item.get("env"), *(name for some in lists for name in some)]
        for name in (name for name in names if isinstance(name, str) and "\n" not in name):
            path = name if _URL.fullmatch(name) else name.rpartition("=")[2]
            if "://" not in path and ((entry := folder / path).is_file() or entry.is_folder()):
                self._add(entry)
            elif _URL.fullmatch(path):
                return False
        return True


@dataclass
class Builder:
    _outputs: dict[object, Finished] = field(default_factory=dict)

    def kustomize(self, folder: Folder, overlay: Data) -> list[Resource]:
        """`overlay` is a kustomization's fields. Its components are those that the folder was read with."""
        if not overlay and all(part.is_file() for part in folder.parts):
            return [Resource(one.data, one.written, is_built=True) for one in folder.written]
        top = overlay | {
            "resources": [folder.in_build(part) for part in folder.parts if part.name not in FILE_NAMES],
            "components": folder.components,
        }
        key = folder.place, write_yaml(top)
        if key not in self._outputs:
            files = {
                folder.in_build(file): content for file, content in folder.files.items()
            } | folder.downloads
            self._outputs[key] = run_in(files | {"kustomization.yaml": key[1]}, "kustomize", "build", ".")
        if self._outputs[key].code:
            # Its own words may quote whole objects.
            raise InputError(f"Kustomize cannot build {shown(folder.place)}; run `kustomize build` there")
        documents = read_yaml(self._outputs[key].stdout, shown(folder.place))
        return [_traced(one, folder) for document in documents for one in resources_in(document)]

    def helm(self, chart: RepoPath, release: str, namespace: str, layers: list[bytes]) -> list[Resource]:
        key = chart, release, namespace, *layers
        if key not in self._outputs:
            files = {f"chart/{file.path.relative_to(chart.path)}": file.read() for file in chart.walk()}
            values = {f"values-{number}.yaml": layer for number, layer in enumerate(layers)}
            flags = [f"--namespace={namespace}", *(f"--values={name}" for name in values)]
            self._outputs[key] = run_in(files | values, "helm", "template", *flags, "--", release, "./chart")
        if self._outputs[key].code:
            raise InputError(
                f"Helm cannot render {shown(chart)}; run `helm dependency build` and `helm template` there"
            )
        parts = re.split(rb"(?m)^---\n# Source: [^/\n]*/(.*)\n", self._outputs[key].stdout)
        return [
            Resource(one.data, [Written(_lines_in_template(chart / name.decode(), document))], is_built=True)
            for name, text in zip(parts[1::2], parts[2::2], strict=True)
            for document in read_yaml(text, shown(chart / name.decode()), with_lines=True)
            for one in resources_in(document)
        ]


def run_in(files: dict[str, bytes], program: str, *arguments: str) -> Finished:
    """In a folder with only these files, and with no PATH on which to find another program."""
    with tempfile.TemporaryDirectory(prefix="towpath-") as scratch:
        for name, content in files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(content)
        command: list[str | Path] = [find_program(program), *arguments]
        return asyncio.run(run_program(command, timeout=120, cwd=Path(scratch), env={"HOME": scratch}))


def _traced(built: Resource, folder: Folder) -> Resource:
    alike = [one for one in folder.written if one.kind == built.kind and one.name in built.name]
    alike = [one for one in alike if one.name == built.name] or alike
    alike = [one for one in alike if one.namespace in ("", built.namespace)] or alike
    written = [place for one in alike for place in one.written]
    nowhere = Written(YamlDocument(shown(kustomization_in(folder.place) or folder.place), 1))
    return Resource(typed(built.data), written or [nowhere], is_built=True)


def _lines_in_template(template: RepoPath, output: YamlDocument) -> YamlDocument:
    """Each field is placed at the first line that has its name, below that of its parent."""
    lines: list[str] = []
    with suppress(InputError):
        lines = template.read().decode(errors="replace").splitlines()
    found = YamlDocument(output.file, 1, output.data)
    for path in sorted(output.lines, key=len):
        start = found.lines.get(path[:-1], 1)
        named = (number for number, line in enumerate(lines[start - 1 :], start) if f"{path[-1]}:" in line)
        found.lines[path] = next(named, start)
    return found


def manifests_below(folder: RepoPath, *, recurse: bool) -> Iterator[RepoPath]:
    """As Flux lists them: a subfolder with a kustomization stands for its files."""
    for entry in folder.entries():
        if entry.is_folder():
            if recurse and not entry.path.is_symlink():
                yield from [entry] if kustomization_in(entry) else manifests_below(entry, recurse=True)
        elif entry.name.endswith((".yaml", ".yml", ".json")) and entry.name not in FILE_NAMES:
            yield entry

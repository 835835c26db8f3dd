"""A chart in memory, whether it came as a folder or as an archive."""

import io
import json
import posixpath
import re
import tarfile
import zlib
from collections.abc import Iterator
from typing import Any

from towpath.model.base import content_hash
from towpath.model.errors import InputError
from towpath.model.text.scalars import deferred_scalar
from towpath.model.text.yaml import decode_text, read_yaml

ChartFiles = dict[str, bytes]

MAX_CHART_BYTES = 100 * 2**20
MAX_NESTING = 10
SUBCHART_ARCHIVE = re.compile(r"(charts/[^/]+/)*charts/[^/]+\.tgz")

_KNOWN_DIALECT = re.compile(r"https?://json-schema\.org/(draft-0[467]/|draft/20(19-09|20-12)/)?schema#?")


def unpack(archive: bytes, name: str) -> ChartFiles:
    files = {}
    size = 0
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as members:
            for member in members:
                size += member.size + tarfile.BLOCKSIZE
                if size > MAX_CHART_BYTES:
                    raise InputError(f"{name}: unpacks to more than {MAX_CHART_BYTES // 2**20} MiB")
                if member.isfile() and (content := members.extractfile(member)):
                    path = posixpath.normpath(member.name.replace("\\", "/").partition("/")[2])
                    if path.startswith(("/", "..")) or path == ".":
                        raise InputError(f"{name}: {member.name} lies outside the chart")
                    files[path] = content.read()
    except (tarfile.TarError, EOFError, OSError, zlib.error):
        raise InputError(f"{name}: not a chart archive") from None
    return files


def contents(files: ChartFiles) -> dict[str, Any]:
    """Hashes that do not depend on when a subchart was packed."""
    return {
        path: contents(unpack(content, path)) if SUBCHART_ARCHIVE.fullmatch(path) else content_hash(content)
        for path, content in files.items()
    }


def description(files: ChartFiles, file: str, name: str) -> dict[str, Any]:
    """Chart.yaml or one of its companions, with versions as they were typed."""
    documents = read_yaml(files.get(file, b""), f"{name}/{file}", deferred_scalar)
    return documents[0].data if documents and isinstance(documents[0].data, dict) else {}


def subcharts(files: ChartFiles, name: str) -> Iterator[tuple[str, ChartFiles]]:
    """Those directly in its charts/, by the names that they give themselves."""
    for path, content in files.items():
        if re.fullmatch(r"charts/[^/_.][^/]*\.tgz", path):
            inner = unpack(content, f"{name}/{path}")
            yield str(description(inner, "Chart.yaml", path).get("name")), inner
        elif found := re.fullmatch(r"(charts/[^/_.][^/]*/)Chart\.yaml", path):
            inner = {one.removeprefix(found[1]): files[one] for one in files if one.startswith(found[1])}
            yield str(description(files, path, name).get("name")), inner


def subchart_names(files: ChartFiles, name: str) -> set[str]:
    return {own_name for own_name, _ in subcharts(files, name)}


def outside_schema_references(files: ChartFiles, name: str, depth: int = 0) -> Iterator[str]:
    """What Helm would read from the agent's disk or the network in order to check the values."""
    if depth > MAX_NESTING:
        raise InputError(f"{name}: subcharts are nested more than {MAX_NESTING} deep")
    for path, content in files.items():
        if SUBCHART_ARCHIVE.fullmatch(path):
            yield from outside_schema_references(unpack(content, f"{name}/{path}"), name, depth + 1)
        elif re.fullmatch(r"(charts/[^/]+/)*values\.schema\.json", path) and content.strip():
            try:
                yield from _references(json.loads(decode_text(content, path)))
            except (ValueError, RecursionError):
                raise InputError(f"{name}/{path}: not valid JSON") from None


def _references(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for item in schema:
            yield from _references(item)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if not isinstance(value, str):
                yield from _references(value)
            elif _leads_outside(key, value):
                yield value


def _leads_outside(keyword: str, target: str) -> bool:
    if keyword == "$schema":
        return not _KNOWN_DIALECT.fullmatch(target)
    return keyword in ("$ref", "$dynamicRef", "$recursiveRef") and not target.startswith("#")

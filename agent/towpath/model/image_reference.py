"""The one normaliser of image names, for matching, locking, copying and rewriting."""

import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Self

from towpath.model.errors import InputError

DOCKER_HUB = "docker.io"

_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_HOST = re.compile(r"([a-zA-Z0-9]([-.a-zA-Z0-9]*[a-zA-Z0-9])?|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?")
_COMPONENT = re.compile(r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*")
_TAG = re.compile(r"[A-Za-z0-9_][-.A-Za-z0-9_]{0,127}")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")


@dataclass(frozen=True)
class ImageReference:
    host: str
    path: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        name, has_digest, digest = text.partition("@")
        tag = None
        if ":" in name.rpartition("/")[2]:
            name, _, tag = name.rpartition(":")
        host, slash, path = name.partition("/")
        if not slash or not (re.search(r"[.:A-Z]", host) or host == "localhost"):
            host, path = DOCKER_HUB, name
        host = DOCKER_HUB if host.lower() in _HUB_ALIASES else host.lower()
        if host == DOCKER_HUB and "/" not in path:
            path = f"library/{path}"
        for valid, part in (
            (_HOST.fullmatch(host), "host"),
            (len(path) < 256 and all(_COMPONENT.fullmatch(part) for part in path.split("/")), "repository"),
            (tag is None or _TAG.fullmatch(tag), "tag"),
            (not has_digest or _DIGEST.fullmatch(digest), "digest"),
        ):
            if not valid:
                raise InputError(f"{text!r} is not an image reference: its {part} is not valid")
        return cls(host, path, tag or (None if digest else "latest"), digest or None)

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}"

    def pinned(self, digest: str) -> Self:
        return replace(self, digest=digest)

    def matches(self, pattern: str) -> bool:
        """Whether a name or glob means this repository. It may leave out the host and leading folders."""
        host, slash, path = pattern.partition("/")
        if slash and host in (DOCKER_HUB, *_HUB_ALIASES):
            pattern = f"{DOCKER_HUB}/{path if '/' in path else 'library/' + path}"
        if slash and (re.search(r"[.:]", host) or host == "localhost"):
            return fnmatchcase(self.repository, pattern)
        return fnmatchcase(self.repository, f"*/{pattern}")

    def __str__(self) -> str:
        return (
            self.repository
            + (f":{self.tag}" if self.tag else "")
            + (f"@{self.digest}" if self.digest else "")
        )

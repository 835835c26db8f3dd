"""Finds a source's files on this machine."""

import asyncio
import configparser
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl

from towpath.git.commands import GitFailed, run_git
from towpath.model.errors import InputError
from towpath.render.repository import RepoPath


@dataclass
class Checkouts:
    given: dict[str, Path] = field(default_factory=dict)
    """By the repository's URL, which may end with the `?ref=` of a remote base."""

    def find(self, url: str | None, path: str, beside: str) -> RepoPath | None:
        """A path of that repository, or with no URL of the one that holds the file `beside`."""
        root = self.root(url, path, beside)
        try:
            return (RepoPath.root_of(root) / path.lstrip("/")).must_exist() if root else None
        except InputError:
            return None

    def root(self, url: str | None, path: str, beside: str) -> Path | None:
        for known, folder in self.given.items():
            if url and _identity(known) == _identity(url):
                return folder
        if url and Path(url).is_absolute() and Path(url, path).exists():
            return Path(url)
        above = list(_folders_above(beside))
        if above and (above[-1] / ".git").exists():
            remotes = set(map(_identity, _remotes(above[-1])))
            return above[-1] if not url or not remotes or _identity(url) in remotes else None
        # Without Git, only the path itself can show which folder is the root.
        relative = os.path.normpath(path.lstrip("/"))
        return next((one for one in above if relative != "." and os.path.exists(one / relative)), None)  # noqa: PTH110

    def remote(self, address: str) -> RepoPath | None:
        """The file or folder that a kustomization would download, if a given checkout has it at its `ref`."""
        names, ref = address.removeprefix("git::").partition("?")[0].split("/"), ref_of(address)
        folders = {(_identity(url.partition("?")[0]), ref_of(url)): one for url, one in self.given.items()}
        for count in range(len(names), 0, -1):
            repository = _identity("/".join(names[:count]))
            folder = folders.get((repository, ref))
            if not folder and (general := folders.get((repository, ""))) and _is_at(general, ref):
                folder = general
            if folder:
                entry = RepoPath.root_of(folder) / ("/".join(names[count:]).lstrip("/") or ".")
                return entry if entry.is_file() or entry.is_folder() else None
        return None

    def url_of(self, root: Path) -> str | None:
        given = (url.partition("?")[0] for url, folder in self.given.items() if folder.resolve() == root)
        return next(given, None) or next(_remotes(root), None)


def ref_of(address: str) -> str:
    """Kustomize also takes the older name `version`."""
    query = dict(parse_qsl(address.partition("?")[2]))
    return query.get("ref") or query.get("version", "")


def _is_at(checkout: Path, ref: str) -> bool:
    def commit(name: str) -> str | None:
        words = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        try:
            return asyncio.run(run_git(checkout / ".git", *words, timeout=30))
        except GitFailed:
            return None

    head = commit("HEAD") if (checkout / ".git").exists() else None
    return head is not None and head == (commit(ref) or commit(f"origin/{ref}"))


def _folders_above(file: str) -> Iterator[Path]:
    """Up to the root of its repository. Standard input lies in the working folder."""
    for folder in Path(file).resolve().parents[:-1]:
        yield folder
        if (folder / ".git").exists():
            return


def _remotes(root: Path) -> Iterator[str]:
    parser = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True)
    try:
        parser.read(root / ".git/config", encoding="utf-8")
    except (configparser.Error, UnicodeError):
        return
    for section in sorted(parser.sections(), key=lambda name: name != 'remote "origin"'):
        if section.startswith("remote ") and (url := parser[section].get("url")):
            yield url


def _identity(url: str) -> str:
    """The same over SSH and HTTPS."""
    bare = re.sub(r"^(\w+://)?([^/]*@)?", "", url.lower())
    return re.sub(r":(\d+/)?", "/", bare).rstrip("/").removesuffix(".git")


def shown(file: RepoPath) -> str:
    """As a person would open it from here."""
    return str(file.path.relative_to(here) if file.path.is_relative_to(here := Path.cwd()) else file.path)

"""Bases in other Git repositories, in the forms that Kustomize accepts, locked to a commit."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs

from towpath.model.errors import InputError
from towpath.render.job import Job
from towpath.render.repository import RepoPath
from towpath.sources.urls import is_local, split_server, without_login

_REMOTE = re.compile(r"(git::)?([a-z][-+.a-z]*://|[-\w.]+@[-\w.]+[:/]|github\.com[:/])", re.IGNORECASE)
_WEB = re.compile(r"https?://", re.IGNORECASE)


@dataclass(frozen=True)
class RemoteBase:
    repo: str
    path: str
    ref: str | None


def is_remote(reference: str) -> bool:
    return _REMOTE.match(reference) is not None


def is_web_address(reference: str) -> bool:
    return _WEB.match(reference) is not None


def is_remote_file(reference: str) -> bool:
    """Kustomize tries each URL as a file, then as a repository. We tell them apart by their shape."""
    path = split_server(reference)[1]
    names_repository = re.search(r"//|\.git(/|$|\?)|/_git/|[?&](ref|version)=", path)
    named_like_file = re.search(r"\.(ya?ml|json)($|\?)", path, re.IGNORECASE)
    on_a_forge = re.match(r"https://(github\.com|gitlab\.com|bitbucket\.org)/", reference)
    return is_web_address(reference) and bool(named_like_file or not (names_repository or on_a_forge))


def parse_remote_base(reference: str) -> RemoteBase:
    address, _, query = reference.removeprefix("git::").partition("?")
    server, path = split_server(re.sub(r"^github\.com[:/]", "https://github.com/", address))
    # The repository ends at the first of these marks, and otherwise after two segments.
    for shape in (r"(.*?/_git/[^/]+)(.*)", r"(.*?)//(.*)", r"(.*?\.git)(/.*|$)", r"(/?[^/]*/?[^/]*)(.*)"):
        if found := re.fullmatch(shape, path, re.DOTALL):
            break
    assert found
    options = parse_qs(query.replace("+", "%2B"))
    refs = options.get("ref") or options.get("version")
    return RemoteBase(server + found[1], found[2].strip("/"), refs[0] if refs else None)


async def check_out(job: Job, reference: str) -> RepoPath:
    base = parse_remote_base(reference)
    if without_login(base.repo) != base.repo:
        raise InputError(
            f"{without_login(base.repo)}: holds a password; give it to the agent in `git.logins`"
        )
    if is_local(base.repo):
        raise InputError(f"{reference}: lies outside the repository")
    if (mirrors := job.request.mirrors) is None:
        raise InputError(f"{reference}: remote bases cannot be fetched here; copy it into the repository")
    key = f"base:{base.repo}@{base.ref or 'HEAD'}"
    commit = job.pins[key] = await mirrors.resolve(base.repo, job.pinned(key) or base.ref)
    checkout = await job.cleanup.enter_async_context(mirrors.checkout(base.repo, commit))
    return RepoPath.root_of(checkout, origin=f"{base.repo}//") / base.path

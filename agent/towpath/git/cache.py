"""Commits and their files, from a bounded cache of mirrors, within the agent's limits."""

import asyncio
import contextlib
import re
import secrets
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from weakref import WeakValueDictionary

from towpath.git.commands import WITHOUT_USER_CONFIGURATION, GitFailed
from towpath.git.disk import in_use, remove_idle
from towpath.git.history import History
from towpath.git.mirror import Mirror
from towpath.git.revisions import Branches, check_signature, permitted_commit
from towpath.git.submodules import Submodule, mark_missing, submodules_of
from towpath.git.urls import first_match
from towpath.model.base import content_hash
from towpath.model.errors import PermanentError, TemporaryError, TowpathError
from towpath.model.text.refs import full_ref
from towpath.runtime.settings.git import GitSettings

MAX_SUBMODULE_DEPTH = 4
_MOST_KEPT = 4
Commit = tuple[str, str]
"""A repository, and a commit's id."""
_COMMIT = re.compile(r"[0-9a-f]{7,64}")


def plan_branches(settings: GitSettings, repo: str) -> list[str]:
    own = first_match(settings.repositories, repo)
    return own.plan_branches if own and own.plan_branches is not None else settings.plan_branches


class GitMirrors:
    def __init__(self, cache: Path, settings: GitSettings) -> None:
        self._cache = cache.absolute()
        self._settings = settings
        self._mirrors: dict[str, Mirror] = {}
        self._histories: dict[str, History] = {}
        self._checkouts = Checkouts(self._cache / "checkouts")

    async def resolve(
        self, repo: str, revision: str | None = None, branch: str | None = None, *, planned: bool = False
    ) -> str:
        """The full commit of `revision`, or else of the tip of `branch`, or else of the default branch.

        One that is `planned` must lie on the branches that may be planned, in place of those to deploy.
        """
        mirror = self._mirror(repo)

        async def find() -> str:
            commit = await self._permitted(mirror, revision or branch, planned)
            if self._settings.signed_by:
                await check_signature(mirror, commit, self._settings.signed_by)
            return commit

        return await mirror.healing(find)

    @contextlib.asynccontextmanager
    async def checkout(self, repo: str, commit: str, *, planned: bool = False) -> AsyncIterator[Path]:
        """The files of a commit that `resolve` gave. They are for reading only."""
        mirror = self._mirror(repo)
        commit = await mirror.healing(lambda: self._permitted(mirror, commit, planned))

        def write(folder: Path) -> Awaitable[bool]:
            return self._export(repo, commit, folder / "files", folder / "index", depth=0, planned=planned)

        async with self._checkouts.of((repo, commit), write) as folder:
            yield folder / "files"

    async def later_on_branch(
        self, repo: str, commit: str, others: Mapping[str, str], ref: str | None, branch: str | None
    ) -> dict[str, bool]:
        mirror = self._mirror(repo)
        return await mirror.healing(lambda: _later_on_branch(mirror, commit, others, ref, branch))

    def history(self, repo: str) -> History:
        if repo not in self._histories:
            self._histories[repo] = History(self._mirror(repo))
        return self._histories[repo]

    def _mirror(self, repo: str) -> Mirror:
        if not first_match(self._settings.repositories, repo):
            raise PermanentError(f"repository {repo}: this agent's `git.repositories` does not allow it")
        if not repo.isprintable():
            raise PermanentError(f"repository {repo!r}: not a URL")
        if repo not in self._mirrors:
            folder = self._cache / "mirrors" / content_hash(repo.encode())[:24]
            self._mirrors[repo] = Mirror(repo, folder, self._settings)
        return self._mirrors[repo]

    async def _permitted(self, mirror: Mirror, revision: str | None, planned: bool) -> str:
        general, own = self._settings, first_match(self._settings.repositories, mirror.url)
        if planned:
            patterns = plan_branches(general, mirror.url)
        else:
            patterns = own.branches if own and own.branches is not None else general.branches
        branches = Branches(patterns, "git.planBranches" if planned else "git.branches")
        return await permitted_commit(mirror, revision, branches, general.wait_for_push.total_seconds())

    async def _export(
        self, repo: str, commit: str, folder: Path, index: Path, depth: int, planned: bool = False
    ) -> bool:
        """Says whether it has no submodules, whose commits must be permitted anew at each use."""
        mirror = self._mirror(repo)

        # Unlike `git archive`, this ignores `export-ignore`, which would drop objects silently.
        async def write_files() -> list[Submodule]:
            found = await self._permitted(mirror, commit, planned)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            index.unlink(missing_ok=True)
            env = {**WITHOUT_USER_CONFIGURATION, "GIT_INDEX_FILE": str(index), "GIT_WORK_TREE": str(folder)}
            try:
                await mirror.git("read-tree", found, env=env)
                await mirror.git("checkout-index", "--all", env=env)
            except GitFailed as failure:
                if re.search(r"invalid path|name too long|already exists", str(failure)):
                    raise PermanentError(f"repository {repo}: commit {found[:12]}: {failure}") from None
                raise
            return await submodules_of(mirror, found)

        submodules = await mirror.healing(write_files)
        for submodule in submodules:
            place = folder / submodule.path
            if place.resolve() != place or not place.is_dir():
                raise PermanentError(f"repository {repo}: submodule {submodule.path} lies behind a link")
            try:
                if not self._settings.submodules:
                    raise PermanentError("this agent's `git.submodules` is off")
                if depth == MAX_SUBMODULE_DEPTH:
                    raise PermanentError(f"nested more than {MAX_SUBMODULE_DEPTH} deep")
                await self._export(submodule.url(repo), submodule.commit, place, index, depth + 1)
            except TowpathError as error:
                mark_missing(place, submodule, error)
        return not submodules


class Checkouts:
    """The files of the commits that were wanted last. Renders only read them, so they share them.

    It believes only those that this process wrote: a crash of the machine can leave files empty.
    """

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._kept: dict[Commit, Path] = {}
        self._writing: WeakValueDictionary[Commit, asyncio.Lock] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def of(self, commit: Commit, write: Callable[[Path], Awaitable[bool]]) -> AsyncIterator[Path]:
        """`write` fills an empty folder, and says whether the result may be kept."""
        is_new = False
        try:
            async with contextlib.AsyncExitStack() as stack:
                async with self._writing.setdefault(commit, asyncio.Lock()):
                    try:
                        self._parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                        folder = self._kept.pop(commit, None) or self._parent.resolve() / secrets.token_hex(8)
                        await stack.enter_async_context(in_use(folder))
                        # Another process that shares the cache may have cleared it away.
                        is_new = not (folder / "whole").exists()
                        if not is_new or await write(folder):
                            (folder / "whole").touch()
                            self._kept = dict([*self._kept.items(), (commit, folder)][-_MOST_KEPT:])
                    except OSError as error:
                        raise TemporaryError(f"cannot check out {commit[0]}: {error}") from None
                yield folder
        finally:
            if is_new:
                await asyncio.shield(asyncio.to_thread(remove_idle, self._parent, self._is_kept))

    def _is_kept(self, folder: Path) -> bool:
        return any(kept.name == folder.name for kept in list(self._kept.values()))


async def _later_on_branch(
    mirror: Mirror, commit: str, others: Mapping[str, str], ref: str | None, branch: str | None
) -> dict[str, bool]:
    """For each of `others` that the repository has and that is another commit, whether it is a later one.

    The branch is `ref` if that has `commit`, or else `branch`, or else the default one.
    """
    own = await mirror.commit(commit) if _COMMIT.fullmatch(commit) else None
    others = {name: one for name, one in others.items() if _COMMIT.fullmatch(one)}
    if own is None or not others:
        return {}
    known, descendants = await _look_up(mirror, own, others)
    if descendants or known.keys() != others.keys():
        # Only the server knows of a force-push. While it is away, what it said last must do.
        with contextlib.suppress(TowpathError):
            await mirror.refresh()
        known, descendants = await _look_up(mirror, own, others)
    wanted = await _branch_of(mirror, own, ref, branch) if descendants else None
    later = {}
    for name, other in known.items():
        if other != own:
            refs = await mirror.refs(containing=other) if other in descendants else {}
            later[name] = wanted in refs if wanted else bool(refs)
    return later


async def _look_up(mirror: Mirror, own: str, others: Mapping[str, str]) -> tuple[dict[str, str], set[str]]:
    """The full ids of those that are there, and which of them descend from `own`."""
    found = (await mirror.query("rev-list", "--no-walk", "--ignore-missing", *others.values(), "--")).split()
    known = {name: full for name, one in others.items() for full in found if full.startswith(one)}
    path = await mirror.query("rev-list", "--ancestry-path", f"^{own}", *found, "--") if found else ""
    return known, set(found) & set(path.split())


async def _branch_of(mirror: Mirror, own: str, ref: str | None, branch: str | None) -> str | None:
    if ref in await mirror.refs(containing=own):
        return ref
    with contextlib.suppress(TowpathError):
        return full_ref(branch) if branch else await mirror.default_branch()
    return None

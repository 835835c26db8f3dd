"""The bare copy of one repository's branches and tags."""

import asyncio
import contextlib
import re
import shutil
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import structlog

from towpath.git.access import Access, explain_failure
from towpath.git.commands import WITHOUT_USER_CONFIGURATION, GitFailed, Variables, require_recent_git, run_git
from towpath.git.disk import in_use, trim
from towpath.model.errors import PermanentError, TemporaryError, TowpathError
from towpath.runtime.files import locked
from towpath.runtime.room import require_room
from towpath.runtime.settings.git import GitSettings

T = TypeVar("T")

log = structlog.get_logger()

# Measuring the cache reads all of it.
_TRIM_SECONDS = 60
_DAMAGE = re.compile(
    r"corrupt|inflate|object file .* is empty|bad (object|config|tree)|unable to (read|unpack|update local)"
    r"|cannot lock ref|not a git repository: |did not send all necessary|unresolved delta"
    r"|packfile|packed-refs"
)
_NO_ROOM = re.compile(r"^(?!remote).*(No space left|Out of diskspace|quota exceeded)", re.MULTILINE)


def _shows_damage(failure: GitFailed) -> bool:
    """A broken server is no reason to give up the commits that we have."""
    return _DAMAGE.search(str(failure)) is not None and not re.search(r"remote( side|:)", str(failure))


class Mirror:
    """Reading never waits for a fetch, so a server that hangs holds up no commit that is already here."""

    def __init__(self, url: str, folder: Path, settings: GitSettings) -> None:
        self.url = url
        self._access = Access(url, settings)
        self._address = self._access.address
        self._folder = folder
        self._repository = folder / "bare.git"
        self._settings = settings
        self._fetching = asyncio.Lock()
        self._last_fetch_began = float("-inf")
        self._last_fetch_error: TowpathError | None = None
        self._discarded_at = self._trimmed_at = float("-inf")
        self._answers: dict[tuple[str, ...], str] = {}

    async def healing(self, operation: Callable[[], Awaitable[T]]) -> T:
        """Every use goes through here. When Git cannot read the mirror, it is dropped and fetched afresh."""
        try:
            async with in_use(self._folder):
                began = time.monotonic()
                try:
                    return await operation()
                except PermanentError:
                    # What it found missing may only have been dropped under it.
                    if self._discarded_at < began:
                        raise
                except GitFailed as failure:
                    require_room(self._folder)
                    if _NO_ROOM.search(str(failure)):
                        raise
                    log.warning("dropping a damaged Git mirror", repository=self.url, cause=str(failure))
                    await self._discard(unless_done_since=began)
                return await operation()
        except (GitFailed, OSError) as failure:
            raise TemporaryError(f"repository {self.url}: cannot use its mirror: {failure}") from None

    async def git(self, *arguments: str, env: Variables = WITHOUT_USER_CONFIGURATION) -> str:
        timeout = self._settings.timeout.total_seconds()
        return await run_git(self._repository, *arguments, timeout=timeout, env=env)

    async def query(self, *arguments: str) -> str:
        """As `git`, for a question whose answer only a fetch can change."""
        answers = self._answers
        if arguments not in answers:
            answers[arguments] = await self.git(*arguments)
        return answers[arguments]

    async def refresh(self) -> None:
        """Callers share a fetch, but only one that began after they asked: an earlier one may miss a push."""
        asked = time.monotonic()
        async with self._fetching:
            if self._last_fetch_began < asked:
                began = time.monotonic()
                try:
                    await self._fetch()
                    self._last_fetch_error = None
                except TowpathError as error:
                    self._last_fetch_error = error
                finally:
                    self._answers = {}
                self._last_fetch_began = began
            if self._last_fetch_error:
                raise self._last_fetch_error

    async def default_branch(self) -> str | None:
        listing = await self._ask_server("ls-remote", "--symref", "--", self._address, "HEAD")
        return found[1] if (found := re.search(r"^ref: (\S+)\tHEAD$", listing, re.MULTILINE)) else None

    async def refs(self, containing: str | None = None) -> dict[str, str]:
        """The full name of each branch and tag, and what it points to."""
        narrowing = [f"--contains={containing}"] if containing else []
        listing = await self.query("for-each-ref", "--format=%(refname) %(objectname)", *narrowing)
        return dict(line.split(" ") for line in listing.split("\n") if line)

    async def commit(self, object_id: str) -> str | None:
        """The commit that an id, or an unambiguous start of one, leads to."""
        if not self._repository.exists():
            return None
        try:
            return (await self.query("rev-parse", "--quiet", "--verify", f"{object_id}^{{commit}}")).strip()
        except GitFailed as failure:
            if _shows_damage(failure):
                raise
            return None

    async def _fetch(self) -> None:
        async with locked(self._folder / "writing"):
            if is_new := not self._repository.exists():
                await self._create()
            await asyncio.to_thread(self._remove_leftovers)
            refspecs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            options = ("--quiet", "--prune", "--no-tags", "--no-write-fetch-head")
            try:
                await self._ask_server("fetch", *options, "--", self._address, *refspecs)
            except (GitFailed, OSError):
                # Only now, because looking among the loose objects would slow every fetch.
                await asyncio.to_thread(self._remove_leftovers, "objects/??/tmp_obj_*")
                raise
        if is_new or time.monotonic() - self._trimmed_at > _TRIM_SECONDS:
            self._trimmed_at = time.monotonic()
            await asyncio.to_thread(trim, self._folder.parent, self._settings.cache_megabytes)

    async def _create(self) -> None:
        unfinished = self._folder / "new.git"
        shutil.rmtree(unfinished, ignore_errors=True)
        timeout = self._settings.timeout.total_seconds()
        await asyncio.to_thread(require_recent_git)
        await run_git(unfinished, "init", "--quiet", "--bare", "--template=", timeout=timeout)
        unfinished.rename(self._repository)

    def _remove_leftovers(self, *patterns: str) -> None:
        """We are the only writer, so these belong to a fetch that failed or was killed."""
        for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*", *patterns):
            for leftover in self._repository.glob(pattern):
                leftover.unlink(missing_ok=True)

    async def _ask_server(self, *arguments: str) -> str:
        async def run(variables: Variables) -> str:
            try:
                return await self.git(*arguments, env=variables)
            except GitFailed as failure:
                require_room(self._folder)
                if _shows_damage(failure) or _NO_ROOM.search(str(failure)):
                    raise
                raise explain_failure(self.url, str(failure)) from None

        try:
            return await self._access.present(run)
        except TemporaryError as error:
            subject = f"repository {self.url}: "
            raise TemporaryError(subject + str(error).removeprefix(subject)) from None

    async def _discard(self, unless_done_since: float) -> None:
        async with self._fetching, locked(self._folder / "writing"):
            if self._discarded_at < unless_done_since:
                self._discarded_at, self._answers = time.monotonic(), {}
                discarded = self._folder / "discarded.git"
                shutil.rmtree(discarded, ignore_errors=True)
                with contextlib.suppress(FileNotFoundError):
                    self._repository.rename(discarded)
                await asyncio.to_thread(shutil.rmtree, discarded, ignore_errors=True)

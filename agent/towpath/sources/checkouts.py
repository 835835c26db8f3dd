"""The files of the commits that were wanted last. Renders only read them, so they share them."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from weakref import WeakValueDictionary

from towpath.sources.disk import in_use, remove_idle

_MOST_KEPT = 4

Commit = tuple[str, str]
"""A repository, and a commit's id."""


class Checkouts:
    """It believes only those that this process wrote: a crash of the machine can leave files empty."""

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
                    self._parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                    folder = self._kept.pop(commit, None) or self._parent.resolve() / secrets.token_hex(8)
                    await stack.enter_async_context(in_use(folder))
                    # Another process that shares the cache may have cleared it away.
                    is_new = not (folder / "whole").exists()
                    if not is_new or await write(folder):
                        (folder / "whole").touch()
                        self._kept = dict([*self._kept.items(), (commit, folder)][-_MOST_KEPT:])
                yield folder
        finally:
            if is_new:
                await asyncio.shield(asyncio.to_thread(remove_idle, self._parent, self._is_kept))

    def _is_kept(self, folder: Path) -> bool:
        return any(kept.name == folder.name for kept in list(self._kept.values()))

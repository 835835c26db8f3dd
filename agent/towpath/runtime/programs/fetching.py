"""Fills the user's cache with pinned programs. Runs may overlap, and may be killed at any moment."""

import asyncio
import shutil
import time
from collections.abc import Callable, Iterable

from towpath.model.errors import PermanentError, TowpathError
from towpath.runtime.locks import locked
from towpath.runtime.programs.catalog import PROVIDERS, Package
from towpath.runtime.programs.installers import INSTALLERS

Progress = Callable[[str], object]


async def ensure_programs(names: Iterable[str], progress: Progress = lambda _: None) -> None:
    """Fetches the pinned copy of each program that lacks one."""
    packages = {PROVIDERS[name].folder: PROVIDERS[name] for name in names}
    try:
        async with asyncio.TaskGroup() as tasks:
            for package in packages.values():
                if not package.is_fetched:
                    tasks.create_task(_fetch(package, progress))
    except* TowpathError as failures:
        raise failures.exceptions[0] from None


async def _fetch(package: Package, progress: Progress) -> None:
    title = f"{package.name} {package.version}"
    lock = package.folder.with_name(f"{package.folder.name}.lock")
    try:
        lock.parent.mkdir(parents=True, exist_ok=True)
        async with locked(lock, lambda: progress(f"waiting for another process to fetch {title}")):
            if package.is_fetched:
                return
            progress(f"fetching {title}" + (", and compiling it" if package.origin == "go" else ""))
            started = time.monotonic()
            await _install(package)
            progress(f"fetched {title} in {time.monotonic() - started:.0f}s")
    except OSError as error:
        raise PermanentError(
            f"cannot fetch {title}: {error.filename or package.folder}: {error.strerror}; "
            "TOWPATH_CACHE chooses another folder"
        ) from None
    except TowpathError as error:
        raise PermanentError(f"cannot fetch {title}: {error}") from None


async def _install(package: Package) -> None:
    # Conda packages hold their own path, so they cannot be installed aside and then moved into place.
    scratch = package.folder.with_name(f"{package.folder.name}.scratch")
    for folder in (package.folder, scratch):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    try:
        await INSTALLERS[package.origin](package, scratch)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    if missing := [name for name in package.programs if not package.path_of(name).exists()]:
        raise PermanentError(f"the package has no {', '.join(missing)}")
    package.receipt.touch()

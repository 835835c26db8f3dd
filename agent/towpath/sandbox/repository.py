"""A bare Git repository, and commits to it as a developer would push them."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from towpath.model.errors import PermanentError
from towpath.runtime.programs import find_program
from towpath.runtime.subprocesses import run_program


@dataclass(frozen=True)
class Repository:
    path: Path

    @classmethod
    async def create(cls, path: Path) -> Self:
        path.mkdir(parents=True)
        repository = cls(path)
        await repository.git("init", "--bare", "--initial-branch=main")
        return repository

    @property
    def url(self) -> str:
        return self.path.as_uri()

    async def commit(
        self, files: Mapping[str, str | bytes | None], branch: str = "main", message: str = "Update"
    ) -> str:
        """Writes the files, or with None deletes a file or folder. A new branch starts from main."""
        heads = (await self.git("for-each-ref", "--format=%(refname)", "refs/heads")).split()
        parent = next((ref for ref in (f"refs/heads/{branch}", "refs/heads/main") if ref in heads), None)
        with tempfile.TemporaryDirectory() as folder:
            work = Path(folder, "work")
            work.mkdir()

            async def git(*arguments: str) -> str:
                return await self.git(f"--work-tree={work}", *arguments, index=Path(folder, "index"))

            await git("read-tree", parent or "--empty")
            for name, content in files.items():
                if content is None:
                    await git("rm", "-r", "--cached", "--force", "--", name)
                else:
                    (work / name).parent.mkdir(parents=True, exist_ok=True)
                    (work / name).write_bytes(content.encode() if isinstance(content, str) else content)
            await git("add", "--force", "--ignore-removal", ":/")
            tree = await git("write-tree")
        commit = await self.git("commit-tree", tree, "-m", message, *(["-p", parent] if parent else []))
        await self.git("update-ref", f"refs/heads/{branch}", commit)
        return commit

    async def git(self, *arguments: str, index: Path | None = None) -> str:
        """Runs in the bare repository, whatever the user's own Git settings are."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        variables |= {"GIT_DIR": str(self.path), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        if index:
            variables["GIT_INDEX_FILE"] = str(index)
        author = ["-c", "user.name=Towpath sandbox", "-c", "user.email=sandbox@example.com"]
        finished = await run_program([find_program("git"), *author, *arguments], timeout=60, env=variables)
        if finished.code != 0:
            raise PermanentError(f"{self.path}: git {' '.join(arguments)}: {finished.stderr}")
        return finished.stdout.decode().strip()

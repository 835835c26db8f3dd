"""One render in progress: what every renderer is given, and where it records what it used."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from towpath.model.documents.source import Source
from towpath.model.errors import InputError, TemporaryError
from towpath.model.state.release_inputs import Pins
from towpath.model.text.yaml import Tally
from towpath.render.manifests import ManifestReader
from towpath.render.memory import memory_budget
from towpath.render.repository import RepoPath
from towpath.render.request import ClusterReads, RenderRequest
from towpath.render.values.target import TargetValues
from towpath.runtime.programs import find_program
from towpath.runtime.settings.agent import RenderSettings
from towpath.runtime.subprocesses import Finished, Overran, run_program

# When Go's collector is itself refused memory, it dies of SIGSEGV. A program's own fault would be a panic.
_OUT_OF_MEMORY = re.compile(
    r"^(fatal error|runtime).*(out of memory|cannot allocate memory|pthread_create)|^SIGSEGV: ", re.M
)
# Wider, because a wrong guess costs only a second run.
_CRASH = re.compile(r"^(fatal error|runtime[:/]|SIG[A-Z]+: )|cannot allocate memory", re.M)
# As Go words a failed call. An error may also quote an object, such as an alert about full disks.
_NO_ROOM = re.compile(
    r"\b(?:open|write|close|sync|mkdir|rename|symlink)\w* [^\n:]+: (?:\w+: )?"
    r"(no space left on device|disk quota exceeded)"
)


@dataclass
class RenderContext:
    request: RenderRequest
    settings: RenderSettings
    cache: Path
    scratch: Path
    """Private, in memory where the system allows, and gone when the render ends."""
    workspace: Path
    """Likewise, but on disk: for what is large and not secret."""
    cleanup: contextlib.AsyncExitStack
    reader: ManifestReader = field(default_factory=ManifestReader)
    values: TargetValues = field(default_factory=TargetValues)
    """The request's, with those of `valuesFrom`."""
    files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    pins: Pins = field(default_factory=dict)
    generated: dict[str, str] = field(default_factory=dict)
    cluster_reads: ClusterReads = field(default_factory=ClusterReads)
    decrypted: set[str] = field(default_factory=set)
    """The files that SOPS opened."""
    tally: Tally = field(default_factory=Tally)
    large_programs: set[str] = field(default_factory=set)
    """Those that have outgrown their first allowance of memory."""

    @property
    def source(self) -> Source:
        return self.request.sources[self.request.source]

    @property
    def path(self) -> RepoPath:
        return self.path_of(self.request.source)

    def path_of(self, source: str) -> RepoPath:
        root = RepoPath.root_of(
            self.request.checkouts[source], origin="" if source == self.request.source else f"{source}:"
        )
        return (root / self.request.sources[source].path.lstrip("/")).must_exist()

    def listed_values_files(self) -> list[RepoPath]:
        places = [
            (self.path_of(file.source or self.request.source), file) for file in self.source.values_files
        ]
        files = [(at.folder / file.path, file.optional) for at, file in places]
        return [file.must_exist() for file, is_optional in files if not is_optional or file.is_file()]

    def chooses(self, file: RepoPath) -> bool:
        """By the source's `directory`."""
        choice, folder = self.source.directory, self.path
        return not choice or file == folder or choice.selects(str(file.path.relative_to(folder.path)))

    def refuse_values_files(self, what: str) -> None:
        if self.source.values_files:
            raise InputError(f"{self.path}: is {what}, so nothing would read the source's `valuesFiles`")

    def pinned(self, key: str) -> str | None:
        return self.pins.get(key) or self.request.pins.get(key)

    async def run(
        self,
        program: str,
        *arguments: str | Path,
        executable: Path | None = None,
        stdin: bytes = b"",
        env: Mapping[str, str | None] | None = None,
        server: str = "",
        on_start: Callable[[], object] = lambda: None,
    ) -> Finished:
        """`env` changes ours. None removes a variable. `server` is one that it downloads from.

        The program may be started again, so it must change nothing that lasts.
        """
        budget = memory_budget(self.settings)
        variables = {**os.environ, "TMPDIR": str(self.scratch), **(env or {})}

        async def run_within(megabytes: int, heap: int) -> Finished:
            # These programs are written in Go and end soon, so they need not collect garbage as often.
            tuned = variables | {"GOGC": "800", "GOMEMLIMIT": f"{heap}MiB"}

            async def start() -> Finished:
                on_start()
                finished = await run_program(
                    [executable or find_program(program), *arguments],
                    timeout=self.settings.timeout.total_seconds(),
                    stdin=stdin,
                    cwd=self.scratch,
                    env={name: value for name, value in tuned.items() if value is not None},
                    megabytes=megabytes,
                    is_background=self.request.decoys,
                )
                if finished.code and (full := _NO_ROOM.search(finished.stderr)):
                    raise TemporaryError(f"cannot render: {program} could not write a file: {full[1]}")
                return finished

            if self.request.decoys:
                return await budget.with_what_is_spare(megabytes, start)
            async with budget.reserve(megabytes, server):
                return await start()

        if budget.first < budget.full and program not in self.large_programs:
            finished = await run_within(budget.first, min(budget.first // 2, budget.full // 5))
            if finished.code >= 0 and not (finished.code and _CRASH.search(finished.stderr)):
                return finished
            self.large_programs.add(program)
        finished = await run_within(budget.full, budget.full // 5)
        if finished.code and _OUT_OF_MEMORY.search(finished.stderr):
            advice = (
                "see `agent.render.memoryMegabytes`"
                if budget.full == self.settings.memory_megabytes
                else "raise the container's memory limit, or see `agent.render.totalMemoryMegabytes`"
            )
            raise InputError(f"{self.path}: {program} needs more than {budget.full} MiB; {advice}")
        return finished

    @contextlib.contextmanager
    def computing(self) -> Iterator[None]:
        """For programs that wait for no download, and so would take as long again."""
        try:
            yield
        except Overran as error:
            raise InputError(f"{self.path}: {error}; see `agent.render.timeout`") from None

"""The two chains that a report rests on: its app's, with each entry's hash, and that of `_system`."""

from dataclasses import dataclass, field
from pathlib import Path

from towpath.client.audit.export_file import Trust, open_export
from towpath.client.bus_follower import follow
from towpath.client.index.replay import parts_of_chain
from towpath.client.installation import Installation
from towpath.model.base import content_hash
from towpath.model.errors import PermanentError
from towpath.model.events.envelope import Event
from towpath.model.events.facts import Fact
from towpath.model.events.requests import SYSTEM
from towpath.model.state.app import AppState
from towpath.views.history.archive import restore_archive
from towpath.views.history.segments import Wanted
from towpath.views.history.snapshots import Snapshot


@dataclass
class Chains:
    app: str
    entries: list[Event[Fact]] = field(default_factory=list)
    last_hash: str = ""
    system: list[Event[Fact]] = field(default_factory=list)
    start: AppState | None = None
    """The state before `entries`, unless they are the whole chain."""

    def take(self, event: Event[Fact], signed: bytes | None) -> None:
        if event.subject == SYSTEM:
            self.system.append(event)
        elif event.subject == self.app:
            self.entries.append(event)
            self.last_hash = content_hash(signed or b"")

    def until(self, position: int) -> "Chains":
        following = self.entries[position : position + 1]
        last_hash = (following[0].previous or "") if following else self.last_hash
        return Chains(self.app, self.entries[:position], last_hash, self.system)


def chains_in_export(path: Path, trust: Trust, app: str) -> Chains:
    chains = Chains(app)
    with open_export(path) as export:
        export.require_intact(trust, lambda record, event: chains.take(event, record.value))
    return chains


async def read_chains(installation: Installation, app: str, version: str | None = None) -> Chains:
    """With a version, what came before that release may be left out.

    `_system` is read last, so that it has every revision that the app's entries name.
    """
    async with follow(installation, [app]) as follower:
        state, end = follower.app(app), follower.partition_state(app).chain(app)
    is_of_release = version and not state.product and (version in state.releases or version in state.archived)
    wanted = Wanted(take="onwards", releases=[version]) if version and is_of_release else Wanted()
    items = await parts_of_chain(installation, app, wanted)
    chains = Chains(
        app, [one for one in items if isinstance(one, Event) and (one.position or 0) <= end.position]
    )
    if items and isinstance(first := items[0], Snapshot) and first.position:
        chains.start = first.state
        restore_archive(chains.start, state)
    chains.last_hash = end.head or _hash_of_copy(chains)
    chains.system = [
        one for one in await parts_of_chain(installation, SYSTEM, Wanted()) if isinstance(one, Event)
    ]
    return chains


def _hash_of_copy(chains: Chains) -> str:
    """A server passes on entries and not their bytes. These are made again, and the last link tests that."""
    hashes = [content_hash(one.model_dump_json(exclude_none=True).encode()) for one in chains.entries[-2:]]
    if len(hashes) == 2 and chains.entries[-1].previous != hashes[0]:
        raise PermanentError(
            f"another version of Towpath wrote the last entries of {chains.app}, so their hash cannot be "
            "worked out from the server's copy; read the bus, or an export"
        )
    return hashes[-1] if hashes else ""

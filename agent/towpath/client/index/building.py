"""Brings one partition's index up to date, from the journal alone."""

from contextlib import aclosing

import structlog

from towpath.bus.signatures import Signer
from towpath.client.index.partition import PartitionIndex, add_record, segments_shape, steps_shape
from towpath.client.index.store import HEAD, IndexDamaged, Pause
from towpath.model.errors import TemporaryError
from towpath.model.events.storage import text_in
from towpath.rules.partition import Chain, PartitionState
from towpath.views.history.segments import Segment, Stored
from towpath.views.history.summaries import Summarizer

SEGMENT_RECORDS = 128
"""The fewest in a closed segment."""
SEGMENT_PER_SNAPSHOT = 6
"""A segment has so many times the bytes that the snapshot before it takes on the bus."""
SEGMENT_PER_TEXT = 0.5
"""The same for its JSON, so that writing and reading it takes less time than replaying the segment."""
GROUP_MEMBERS = 16
RECORDS_PER_HEAD = 20_000
"""A long journal's index is saved on the way, so that a restart loses little."""
_LARGEST_MERGED_STEPS = 300_000


class IndexBuilder:
    def __init__(self, index: PartitionIndex, signer: Signer, pause: Pause) -> None:
        self._index, self._signer, self._pause = index, signer, pause
        index.pause = pause

    async def catch_up(self) -> Stored:
        """Gives the last head that it saved."""
        while True:
            scanned = 0
            async with aclosing(self._index.scan()) as offsets:
                while scanned < RECORDS_PER_HEAD and await anext(offsets, None) is not None:
                    scanned += 1
                    await self._pause()
            for chain in self._index.head.chains:
                await self._try_closing(chain)
            saved = await self._save(HEAD, self._index.head.model_dump_json(exclude_defaults=True).encode())
            if scanned < RECORDS_PER_HEAD:
                return saved

    async def check(self) -> None:
        """Raises IndexDamaged unless all that the head names is still there."""
        waiting = [one for segments in self._index.head.chains.values() for one in segments]
        named: list[Stored] = []
        while waiting:
            segment = waiting.pop()
            waiting += await self._index.members(segment) if segment.members else ()
            named += filter(None, (segment.after, segment.commit_steps))
            await self._pause()
        for stored in sorted(named, key=lambda one: one.offsets):
            await self._index.store.pieces(stored)
            await self._pause()

    async def _try_closing(self, chain: str) -> None:
        segments = self._index.head.chains[chain]
        whole = segments[-1]
        if not _is_full(whole.records, whole.size, whole):
            return
        closed = segments[:-1]
        try:
            await self._close(chain, segments)
        except (TemporaryError, IndexDamaged):
            raise
        except Exception:
            # Its segment stays open, so readers meet the fault as they would without an index.
            structlog.get_logger().exception("could not index a chain", chain=chain)
            segments[:] = [*closed, whole.model_copy(update={"full_at": 2 * whole.size})]

    async def _close(self, chain: str, segments: list[Segment]) -> None:
        """Divides the open segment. What is too little for a segment stays open, and is not replayed."""
        index, whole = self._index, segments[-1]
        snapshot = await index.snapshot_before(chain, whole)
        links = PartitionState(chains={chain: Chain(position=snapshot.position, head=snapshot.head)})
        summarizer, records_left, size_left = Summarizer(snapshot), whole.records, whole.size
        segments[-1] = segment = Segment(
            start=whole.start, before=whole.before, full_at=whole.full_at, last_hash=snapshot.head
        )
        asked: set[str] = set()
        async with aclosing(index.records(whole.ranges, [chain])) as records:
            async for record in records:
                if not _is_full(records_left, size_left, segment):
                    add_record(segment, record)
                elif not (event := await index.entry(links, record)):
                    # A stranger's date would make a question about a moment stop at this segment.
                    segment.add(record.offset, len(record.value or b""))
                else:
                    add_record(segment, record)
                    if unarchived := await index.unarchived(event, segment.start, asked):
                        summarizer.take(unarchived)
                    summarizer.take(event)
                if _is_full(segment.records, segment.size, segment):
                    records_left, size_left = records_left - segment.records, size_left - segment.size
                    segment = await self._cut(chain, segments, summarizer, links.chain(chain))
                    asked.clear()
                await self._pause()
        if segment.records != records_left:
            raise IndexDamaged(f"the journal lacks records of {chain} that the index names")

    async def _cut(self, chain: str, segments: list[Segment], summarizer: Summarizer, end: Chain) -> Segment:
        """Closes the last segment, and gives the one that follows it."""
        segment, summary = segments[-1], summarizer.cut(end.position, end.head)
        name, text = f"{chain}/{segment.ranges[0][0]}", bytearray()
        for line in summary.snapshot.lines():
            text += line + b"\n"
            await self._pause()
        segment.end, segment.full_at, segment.last_hash = end.position, 0, None
        segment.note(summary.terms)
        segment.after = after = await self._save(f"{name}/snapshot", text)
        if summary.commit_steps:
            steps = steps_shape().dump_json(summary.commit_steps, exclude_none=True)
            segment.commit_steps = await self._save(f"{name}/commits", steps)
        while len(last := segments[-GROUP_MEMBERS:]) == GROUP_MEMBERS and last[0].level == last[-1].level:
            segments[-GROUP_MEMBERS:] = [await self._group(f"{name}/group-{last[0].level}", last)]
        full_at = max(SEGMENT_PER_SNAPSHOT * after.size, round(SEGMENT_PER_TEXT * len(text)))
        segments.append(Segment(start=end.position, before=after, full_at=full_at, last_hash=end.head))
        return segments[-1]

    async def _group(self, name: str, segments: list[Segment]) -> Segment:
        members = await self._save(name, segments_shape().dump_json(segments, exclude_defaults=True))
        stored, steps = [one.commit_steps for one in segments if one.commit_steps], None
        is_whole = all(one.commit_steps or not one.members for one in segments)
        if is_whole and 0 < sum(one.size for one in stored) <= _LARGEST_MERGED_STEPS:
            lists = [text_in(await self._index.store.pieces(one))[1:-1] for one in stored]
            steps = await self._save(f"{name}/commits", b"[" + b",".join(lists) + b"]")
        return Segment.group_of(segments, members, steps)

    async def _save(self, name: str, text: bytes | bytearray) -> Stored:
        return await self._index.store.save(self._signer, name, text)


def _is_full(records: int, size: int, segment: Segment) -> bool:
    return records >= SEGMENT_RECORDS and size >= segment.full_at

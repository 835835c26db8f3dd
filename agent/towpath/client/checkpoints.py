"""A ledger as records, and the way back to the latest whole one."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from towpath.bus import topics
from towpath.bus.interface import Partition, Record
from towpath.bus.signing import Unacceptable
from towpath.client.installation import BusInstallation
from towpath.model.checkpoint import CHECKPOINT_FORMAT, CheckpointPart
from towpath.rules.ledger import Ledger

PART_SIZE = 700_000


def parts_of(ledger: Ledger, partition: int) -> Iterator[CheckpointPart]:
    packed = zlib.compress(ledger.model_dump_json(exclude_none=True).encode(), level=1)
    content = base64.b64encode(packed).decode()
    starts = range(0, len(content), PART_SIZE)
    for index, start in enumerate(starts):
        yield CheckpointPart(
            partition=partition,
            offset=ledger.offset,
            index=index,
            count=len(starts),
            content=content[start : start + PART_SIZE],
        )


async def latest_ledgers(
    installation: BusInstallation, partitions: Collection[int], not_beyond: Mapping[int, int] | None = None
) -> dict[int, Ledger]:
    """Reads ever further back from the end. A partition without a checkpoint gets an empty ledger.

    `not_beyond` asks for older ones: by partition, the journal offset that its ledger must not have passed.
    """
    ledgers = {number: Ledger() for number in partitions}
    ends = await installation.bus.ends([Partition(topics.CHECKPOINTS, number) for number in partitions])
    span = 2
    while ends := {partition: end for partition, end in ends.items() if end}:
        records: dict[Partition, list[Record]] = defaultdict(list)
        async with installation.bus.reader({one: max(0, end - span) for one, end in ends.items()}) as reader:
            async for record in reader.drain(ends):
                records[record.partition].append(record)
        for partition, end in list(ends.items()):
            limit = (not_beyond or {}).get(partition.number)
            if found := _last_whole(installation, partition.number, records[partition], limit):
                ledgers[partition.number] = found
            if found or end <= span:
                del ends[partition]
        span *= 4
    return ledgers


def _last_whole(
    installation: BusInstallation, partition: int, records: list[Record], limit: int | None
) -> Ledger | None:
    pieces: dict[tuple[int, int], dict[int, str]] = defaultdict(dict)
    for record in reversed(records):
        try:
            part = installation.open(record, [CheckpointPart]).data
        except Unacceptable:
            continue
        if (part.format, part.partition) != (CHECKPOINT_FORMAT, partition):
            continue
        if limit is not None and part.offset > limit:
            continue
        found = pieces[part.offset, part.count]
        found.setdefault(part.index, part.content)
        if len(found) == part.count:
            content = "".join(found[index] for index in range(part.count))
            return Ledger.model_validate_json(zlib.decompress(base64.b64decode(content)))
    return None

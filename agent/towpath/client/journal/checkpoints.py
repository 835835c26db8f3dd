"""A partition's state as records, and the way back to the latest whole one."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from towpath.bus import topics
from towpath.bus.interface import Partition, Record
from towpath.bus.signatures import Unacceptable
from towpath.client.installation import BusInstallation
from towpath.client.journal.migration import migrate
from towpath.model.events.storage import (
    CHECKPOINT_FORMAT,
    ROUTED_CHECKPOINT_FORMAT,
    CheckpointPart,
    pieces_of,
)
from towpath.rules.partition import PartitionState


def parts_of(partition_state: PartitionState, partition: int) -> Iterator[CheckpointPart]:
    pieces = pieces_of(partition_state.model_dump_json(exclude_none=True).encode())
    has_routes = partition_state.configuration.relayed or partition_state.configuration.moves
    for index, piece in enumerate(pieces):
        yield CheckpointPart(
            format=ROUTED_CHECKPOINT_FORMAT if has_routes else CHECKPOINT_FORMAT,
            partition=partition,
            offset=partition_state.offset,
            index=index,
            count=len(pieces),
            content=piece,
        )


async def latest_states(
    installation: BusInstallation, partitions: Collection[int], not_beyond: Mapping[int, int] | None = None
) -> dict[int, PartitionState]:
    """Reads ever further back from the end. A partition without a checkpoint gets an empty state.

    `not_beyond` asks for older ones: by partition, the journal offset that its state must not have passed.
    """
    partition_states = {number: PartitionState() for number in partitions}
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
                partition_states[partition.number] = found
            if found or end <= span:
                del ends[partition]
        span *= 4
    return partition_states


def _last_whole(
    installation: BusInstallation, partition: int, records: list[Record], limit: int | None
) -> PartitionState | None:
    pieces: dict[tuple[int, int], dict[int, str]] = defaultdict(dict)
    for record in reversed(records):
        try:
            part = installation.open(record, [CheckpointPart]).data
        except Unacceptable:
            continue
        if part.format not in (CHECKPOINT_FORMAT, ROUTED_CHECKPOINT_FORMAT) or part.partition != partition:
            continue
        if limit is not None and part.offset > limit:
            continue
        found = pieces[part.offset, part.count]
        found.setdefault(part.index, part.content)
        if len(found) == part.count:
            content = "".join(found[index] for index in range(part.count))
            return migrate(PartitionState.model_validate_json(zlib.decompress(base64.b64decode(content))))
    return None

"""Waiting for an agent to show a sign of life on the bus."""

from datetime import datetime

from towpath.bus import topics
from towpath.bus.interface import Bus, Partition
from towpath.model.errors import TemporaryError
from towpath.model.event import Event
from towpath.model.status import Heartbeat
from towpath.sandbox.processes import Supervisor

_PARTITION = Partition(topics.HEARTBEATS)
# Enough to reach back over a few beats of every part.
_RECENT_RECORDS = 200


async def wait_for_heartbeat(supervisor: Supervisor, bus: Bus, cluster: str, since: datetime) -> None:
    part = f"agent-{cluster}"

    async def has_topic() -> bool:
        try:
            return bool(await bus.describe([topics.HEARTBEATS])) and bool(await bus.ends([_PARTITION]))
        except TemporaryError:
            return False

    await supervisor.wait_for(part, has_topic)
    start = max((await bus.ends([_PARTITION]))[_PARTITION] - _RECENT_RECORDS, 0)
    async with bus.reader({_PARTITION: start}) as reader:

        async def has_beaten() -> bool:
            return any(_is_sign_of_life(record.value, cluster, since) for record in await reader.poll(0.5))

        await supervisor.wait_for(part, has_beaten)


def _is_sign_of_life(value: bytes | None, cluster: str, since: datetime) -> bool:
    try:
        event = Event[Heartbeat].model_validate_json(value or b"")
    except ValueError:
        return False
    return event.data.cluster == cluster and event.time >= since and not event.data.trouble

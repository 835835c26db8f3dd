"""Sends a request and waits for the coordinator's answer."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from towpath.bus import topics
from towpath.bus.interface import Partition, Reader
from towpath.bus.keys import PrivateKey
from towpath.bus.signing import Signer, Unacceptable
from towpath.client.installation import BusInstallation, Installation, ServedInstallation
from towpath.model.base import content_hash
from towpath.model.durations import moment
from towpath.model.errors import PermanentError, TemporaryError
from towpath.model.event import Event
from towpath.model.requests import SYSTEM, Reply, Request, RevisionAdopted
from towpath.runtime.settings.process import Settings

VALIDITY = timedelta(minutes=10)
ANSWER_TIMEOUT = timedelta(seconds=30)


def signing_key(settings: Settings) -> PrivateKey | None:
    """None where a server signs."""
    return None if settings.server.url else PrivateKey.load(settings.key)


async def send(
    installation: Installation,
    key: PrivateKey | None,
    request: Request,
    timeout: timedelta = ANSWER_TIMEOUT,
    traceparent: str | None = None,
) -> Reply:
    """Returns once it is accepted or refused, and a new revision is in force in every partition."""
    expires = datetime.now(UTC) + VALIDITY
    if isinstance(installation, ServedInstallation):
        return await installation.server.send(request, expires, timeout, traceparent)
    assert key is not None, "see signing_key"
    signer = Signer(key, installation.name, "towpath/client")
    event = signer.event(request, request.key, expirytime=expires, traceparent=traceparent)
    return await send_event(installation, signer, event, timeout)


async def send_event(
    installation: BusInstallation, signer: Signer, event: Event[Request], timeout: timedelta
) -> Reply:
    assert event.expirytime is not None
    message = signer.seal(topics.REQUESTS, event.data.key, event)
    bus = installation.bus
    listener = _Listener(installation, event.id, content_hash(message.value or b""))
    async with bus.reader(await bus.ends([Partition(topics.REPLIES)])) as reader:
        await bus.publish(message)
        try:
            async with asyncio.timeout(timeout.total_seconds()):
                return await listener.wait(reader)
        except TimeoutError:
            if listener.reply:
                cause = f"{listener.reply.answer.message}, but not every coordinator has confirmed it yet"
            else:
                until = moment(event.expirytime)
                cause = f"no coordinator answered; one may still take the request until {until}"
            raise TemporaryError(cause) from None


class _Listener:
    def __init__(self, installation: BusInstallation, request_id: str, digest: str) -> None:
        self._installation, self._request_id, self._digest = installation, request_id, digest
        self._adopted: dict[int, int] = {}
        self.reply: Reply | None = None

    async def wait(self, reader: Reader) -> Reply:
        while self.reply is None or not self._is_in_force(self.reply):
            for record in await reader.poll(1):
                # A request that does not authenticate is answered under its hash, since its id is not read.
                if record.key not in (self._request_id, self._digest, SYSTEM):
                    continue
                try:
                    data = self._installation.open(record, (Reply, RevisionAdopted)).data
                except Unacceptable as refusal:
                    if record.key != SYSTEM and refusal.kind in ("unknown-key", "other-installation"):
                        raise PermanentError(
                            f"cannot believe the answer, so check the settings: {refusal}"
                        ) from None
                    continue
                if isinstance(data, RevisionAdopted):
                    self._adopted[data.partition] = max(data.revision, self._adopted.get(data.partition, 0))
                elif isinstance(data, Reply) and data.request == self._digest:
                    self.reply = data
                    if data.repeated and data.answer.revision:
                        await self._recall_adoptions(data.answer.revision)
        return self.reply

    async def _recall_adoptions(self, revision: int) -> None:
        """They came before we began to listen. Where the topic keeps none any more, that was long ago."""
        kept: dict[int, int] = {}
        async with self._installation.bus.reader({Partition(topics.REPLIES): 0}) as reader:
            async for record in reader.drain():
                with suppress(Unacceptable):
                    if record.key == SYSTEM:
                        adopted = self._installation.open(record, [RevisionAdopted]).data
                        kept[adopted.partition] = max(adopted.revision, kept.get(adopted.partition, 0))
        self._adopted = dict.fromkeys(range(self._installation.partitions), revision) | kept

    def _is_in_force(self, reply: Reply) -> bool:
        revision = reply.answer.revision or 0
        return all(
            self._adopted.get(number, 0) >= revision for number in range(self._installation.partitions)
        )

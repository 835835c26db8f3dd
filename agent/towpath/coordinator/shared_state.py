"""What all of a coordinator's partitions share: the configuration, heartbeats and other apps' versions."""

import asyncio

import structlog

from towpath.bus import topics
from towpath.bus.interface import Partition
from towpath.bus.signatures import Refusals, Signer
from towpath.client.bus_follower import BusFollower, follow_bus
from towpath.client.installation import BusInstallation
from towpath.client.roll_calls import records_between
from towpath.model.errors import TemporaryError
from towpath.model.events.requests import SYSTEM
from towpath.rules.world import World
from towpath.runtime.retry import retry


class SharedState:
    def __init__(self, installation: BusInstallation, refusals: Refusals) -> None:
        self._installation, self._refusals = installation, refusals
        self._follower: BusFollower | None = None
        self._moved = asyncio.Condition()

    def world(self) -> World:
        assert self._follower is not None, "await caught_up() first"
        return self._follower.world()

    async def run(self) -> None:
        log = structlog.get_logger()
        await retry(self._follow, on_error=lambda error: log.warning("lost the journal", cause=str(error)))

    async def caught_up(self) -> None:
        """With every revision that is committed now, and so with any that a command has returned from."""
        partition = self._installation.journal_of(SYSTEM)
        end = (await self._installation.bus.ends([partition]))[partition]
        async with self._moved:
            await self._moved.wait_for(
                lambda: self._follower and self._follower.partition_state(SYSTEM).offset >= end
            )

    async def heard_all(self) -> None:
        """Every bulletin that is committed now, and so all that a command has shown of the members."""
        partition = Partition(topics.VERSIONS)
        end = (await self._installation.bus.ends([partition]))[partition]
        async with self._moved:
            await self._moved.wait_for(lambda: self._follower and self._follower.has_read(partition, end))

    @property
    def bulletins_heard(self) -> int:
        return self._follower.presence.bulletins_heard if self._follower else 0

    async def changed(self, revision: int, bulletins_heard: int) -> None:
        """Returns once there is a later revision than this, or another bulletin."""
        async with self._moved:
            await self._moved.wait_for(
                lambda: (
                    self._follower
                    and (
                        self._follower.configuration.revision > revision
                        or self.bulletins_heard != bulletins_heard
                    )
                )
            )

    async def call_rolls(self, signer: Signer) -> None:
        """For one of the coordinators, until it is cancelled."""
        last = 0
        while True:
            follower = await self._having_heard(last)
            last = follower.presence.position
            messages = follower.presence.roll_call(signer, follower.configuration)
            try:
                await self._installation.bus.publish_all(messages)
            except TemporaryError as error:
                structlog.get_logger().warning("could not store a roll call", cause=str(error))
            last += len(messages)

    async def _having_heard(self, since: int) -> BusFollower:
        """Enough heartbeats for a roll call. In a topic that was replaced, the offsets begin anew."""
        async with self._moved:
            while not (
                (follower := self._follower)
                and abs(follower.presence.position - since) >= records_between(follower.configuration)
            ):
                await self._moved.wait()
            return follower

    async def _follow(self) -> None:
        async with follow_bus(self._installation, apps=(), refusals=self._refusals) as follower:
            follower.presence.bulletins_heard += self.bulletins_heard
            self._follower = follower
            while True:
                async with self._moved:
                    self._moved.notify_all()
                await follower.poll(5)

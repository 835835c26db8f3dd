"""Everything that a decision needs from outside its app."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import lru_cache

from towpath.model.events.discovery import FeedChecked
from towpath.model.events.promotion import Target
from towpath.model.events.status import Heartbeat, Hold, standby_key
from towpath.model.state.app import ReleaseState, TargetState
from towpath.model.state.product import Bulletin
from towpath.model.state.rollout import Wait
from towpath.model.text.durations import moment
from towpath.rules.config.configuration import Configuration

MISSED_HEARTBEATS = 3
CLOCK_TOLERANCE = timedelta(minutes=5)
LISTENING_GRACE = timedelta(seconds=20)
_SLACK = timedelta(seconds=5)
_LIFTED_HOLDS_KEPT = timedelta(minutes=5)


@dataclass(frozen=True)
class Sighting:
    """The last heartbeat of an agent or of the coordinators."""

    heartbeat: Heartbeat
    sent: datetime
    """By the sender's clock."""
    heard: datetime
    """By ours."""
    returned: datetime | None = None
    """When it was last heard again after silence or trouble."""
    reliable_since: datetime | None = None
    """The first of the unbroken run of good heartbeats that led to this one, if there is such a run."""
    lifted_holds: tuple[tuple[Hold, datetime], ...] = ()
    """Those that recent heartbeats had, each with the time when it was found gone."""

    def after(self, last: "Sighting | None") -> "Sighting":
        """This one, as the successor of `last`."""
        if last is None:
            return self
        is_unbroken = last.is_recent(self.heard) and not last.heartbeat.trouble
        recent = (one for one in last.lifted_holds if self.heard - one[1] < _LIFTED_HOLDS_KEPT)
        gone = ((one, self.heard) for one in last.heartbeat.holds if one not in self.heartbeat.holds)
        return replace(
            self,
            lifted_holds=(*recent, *gone),
            returned=last.returned if is_unbroken else self.heard,
            reliable_since=(last.reliable_since or last.heard) if is_unbroken and last.is_on_time else None,
        )

    @property
    def is_on_time(self) -> bool:
        return abs(self.heard - self.sent) <= CLOCK_TOLERANCE

    def is_recent(self, now: datetime) -> bool:
        """One from the future is not: our clock has been set back, and it says nothing of theirs now."""
        return abs(now - self.heard) <= _patience(self.heartbeat.interval)


@lru_cache(maxsize=64)
def _patience(interval: timedelta) -> timedelta:
    return interval * MISSED_HEARTBEATS + _SLACK


@dataclass(frozen=True)
class World:
    now: datetime
    configuration: Configuration
    sightings: Mapping[str, Sighting] = field(default_factory=dict)
    """By cluster, or by its `standby_key`."""
    versions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Other apps' current versions, by app and environment."""
    admins: Collection[str] = ()
    """The identities that have no document."""
    listening_since: datetime | None = None
    read_until: datetime | None = None
    """Statuses that came after it may be unread. None without a backlog."""
    journal_offset: int = 0
    """What is decided now is written at or after it."""
    unarchived: Mapping[str, ReleaseState] = field(default_factory=dict)
    """The archived releases that the decision at hand needs."""
    products: Mapping[str, Bulletin] = field(default_factory=dict)
    members: Mapping[str, Bulletin] = field(default_factory=dict)
    """The last bulletin that was heard of each product, and of each app in one. Either may be out of date."""
    feeds: Mapping[str, FeedChecked] = field(default_factory=dict)
    """Discovery's last word on each repository, by its key. Only views read it."""

    def silence(self, cluster: str) -> Wait | None:
        """Why the cluster's last word cannot be relied on, if it cannot.

        Clocks that disagree count, so that a jump of ours starts nothing: not when a freeze seems to have
        ended, nor when a window seems to have opened.
        """
        sighting = self.sightings.get(cluster)
        is_recent = sighting is not None and sighting.is_recent(self.now)
        if not is_recent and (holder := self.lease_holder(cluster)):
            cause = f"stands by, because another agent holds its Lease and is not heard from: {holder}"
            remedy = "stop that other agent, or let it reach this bus"
        elif sighting is None:
            cause, remedy = "has never been heard from", "start the agent"
        elif not is_recent:
            return _silent_since(cluster, sighting.heard)
        elif not sighting.is_on_time:
            cause, remedy = "has a clock that disagrees with the coordinator's", "set both clocks"
        elif sighting.heartbeat.trouble:
            cause, remedy = f"cannot see its cluster: {sighting.heartbeat.trouble}", "see the agent's log"
        elif sighting.heartbeat.is_on_bus and cluster in self.configuration.relayed:
            cause = "gets no orders, because it is on the bus itself and its Cluster has `via: https`"
            remedy = "configure `via: bus`, or give the agent the server's bus.url"
        else:
            return None
        return Wait(gate="targets", cause=f"the agent of {cluster} {cause}", remedy=remedy)

    def lease_holder(self, cluster: str) -> str | None:
        """The agent that another one of this cluster stands by for, if one does."""
        standby = self.sightings.get(standby_key(cluster))
        return standby.heartbeat.stands_by_for if standby and standby.is_recent(self.now) else None

    def alive_since(self, cluster: str) -> datetime | None:
        """Since when its agent has been heard without a break. None while it is silent."""
        if self.silence(cluster):
            return None
        return self.sightings[cluster].reliable_since or self.sightings[cluster].heard

    def absence(self, target: Target) -> Wait | None:
        """Why the target would not begin an apply now, if it would not."""
        if silence := self.silence(target.cluster):
            return silence
        for hold in self.sightings[target.cluster].heartbeat.holds:
            if hold.namespace in (None, target.namespace):
                return Wait(
                    gate="hold",
                    cause=f"{target.name if hold.namespace else target.cluster} is held by its operator"
                    + (f": {hold.reason}" if hold.reason else ""),
                    remedy=hold.remedy,
                    needs_person=True,
                )
        return None

    @property
    def has_listened(self) -> bool:
        """For long enough that silence is the agents' and not our own."""
        return self.listening_since is None or self.now >= self.listening_since + LISTENING_GRACE

    @property
    def _known_until(self) -> datetime:
        return min(self.now, self.read_until) if self.read_until else self.now

    def confirms_time(self, cluster: str) -> bool:
        """Its agent has just been heard, and has the time that we have."""
        sighting = self.sightings.get(cluster)
        return sighting is not None and sighting.is_recent(self.now) and sighting.is_on_time

    def confirmed_time(self, clusters: Iterable[str]) -> datetime:
        """Now, unless our clock is far ahead of the last word from all of these."""
        told = max((self.sightings[one].sent for one in clusters if one in self.sightings), default=self.now)
        return told if self.now - told > CLOCK_TOLERANCE else self.now

    def is_overdue(self, deadline: datetime) -> bool:
        """The slack lets the agent's own report, which knows the cause, arrive first."""
        return self.has_listened and self._known_until > deadline + _SLACK

    def has_stayed_healthy(self, target: TargetState, duration: timedelta) -> bool:
        """Both clocks must say so, and the agent must have looked since it last started."""
        sighting, since = self.sightings.get(target.target.cluster), target.healthy_since
        if not (sighting and since and target.healthy_since_there) or self.silence(target.target.cluster):
            return False
        # Heartbeats overtake the statuses that piled up while either side was away.
        returns = filter(None, (self.listening_since, sighting.returned))
        if any(since < returned > self.now - LISTENING_GRACE for returned in returns):
            return False
        elapsed = min(self._known_until - since, sighting.sent - target.healthy_since_there)
        return sighting.heartbeat.boot == target.order.mark[0] and elapsed >= duration


@lru_cache(maxsize=4096)
def _silent_since(cluster: str, heard: datetime) -> Wait:
    """Every rule asks about a silent cluster, for each of its targets, at every step."""
    cause = f"the agent of {cluster} has been silent since {moment(heard)}"
    return Wait(gate="targets", cause=cause, remedy="start the agent, or suspend the Cluster")

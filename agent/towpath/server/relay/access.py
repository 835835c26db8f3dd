"""What each key may read and write through the relay. Whatever is not granted here is refused."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json

from towpath.bus import topics
from towpath.bus.interface import Message, Record
from towpath.bus.signatures import KEY_HEADER
from towpath.model.events.discovery import FEED_KEYS
from towpath.model.events.requests import SYSTEM, join_id_prefix
from towpath.model.events.status import standby_key
from towpath.rules.auth.access import Refusal, principal_of
from towpath.rules.config.configuration import Configuration
from towpath.server.errors import NotSignedIn
from towpath.server.relay.orders import Route

_LARGEST_JOIN = 2000


@dataclass(frozen=True)
class Access:
    name: str
    key: str
    readable: Collection[str]
    writable: Collection[str]
    route: Route | None = None
    """Of the cluster whose orders it may read."""

    is_revoked = False

    def require_known(self, topic: str) -> None:
        if topic not in self.writable:
            self.require_readable(topic)

    def require_readable(self, topic: str) -> None:
        if topic not in self.readable:
            raise Refusal(f"{self.name} may not read {topic}")

    def require_writable(self, message: Message) -> None:
        """Readers check its signature. A bad one under the sender's own key can pass for nobody else's."""
        if message.topic not in self.writable:
            raise Refusal(f"{self.name} may not write to {message.topic}")
        if message.headers.get(KEY_HEADER) != self.key or not message.value or not self._is_own(message):
            raise Refusal(f"{self.name} may write only its own records to {message.topic}")

    def stored_in(self, topic: str) -> str:
        return self.route.stored_in if self.route and topic == self.route.partition.topic else topic

    def shows(self, record: Record) -> bool:
        return True

    def _is_own(self, message: Message) -> bool:
        return True


class _Agent(Access):
    def _is_own(self, message: Message) -> bool:
        assert self.route
        cluster = self.route.cluster
        is_under_own_key = message.key in (cluster, standby_key(cluster))
        return (is_under_own_key or message.topic == topics.STATUS) and (
            _data_field(message.value, "cluster") == cluster
        )


class _RevokedAgent(Access):
    """It still hears that it must let go, or it would go on repairing unseen."""

    is_revoked = True

    def require_known(self, topic: str) -> None:
        if topic not in self.readable:
            raise self._revoked()

    def require_writable(self, message: Message) -> None:
        raise self._revoked()

    def shows(self, record: Record) -> bool:
        return record.value is None or _data_field(record.value, "mode") == "unmanaged"

    def _revoked(self) -> NotSignedIn:
        return NotSignedIn(f"{self.name} was deleted, so this key is revoked")


class _Discovery(Access):
    def _is_own(self, message: Message) -> bool:
        return message.topic == topics.REQUESTS or message.key.startswith(f"{FEED_KEYS}{self.name}/")


class _Invited(Access):
    def shows(self, record: Record) -> bool:
        return record.key == SYSTEM or record.key.startswith(join_id_prefix(self.key))

    def _is_own(self, message: Message) -> bool:
        return message.key == SYSTEM and message.size < _LARGEST_JOIN


def access_of(key: str, admins: Mapping[str, str], configuration: Configuration) -> Access | None:
    if principal := principal_of(key, admins, configuration):
        if not principal.may("read"):
            raise Refusal(
                f"{principal.name} may not read every app, as it could on the bus; use server.url instead"
            )
        if principal.identities and principal.has_role("discover"):
            return _Discovery(principal.name, key, topics.READ_BY_CLIENTS, topics.WRITTEN_BY_DISCOVERY)
        return Access(principal.name, key, topics.READ_BY_CLIENTS, [topics.REQUESTS])
    if cluster := configuration.cluster_by_key.get(key):
        route = Route.of(cluster, configuration)
        return _Agent(f"Cluster/{cluster}", key, [route.partition.topic], topics.WRITTEN_BY_AGENTS, route)
    if cluster := configuration.revoked_keys.get(key):
        route = Route.of(cluster, configuration)
        return _RevokedAgent(f"Cluster/{cluster}", key, [route.partition.topic], [], route)
    if (invitation := configuration.invitations.get(key)) and invitation.is_remembered(datetime.now(UTC)):
        return _Invited(f"the invitation of {invitation.cluster}", key, [topics.REPLIES], [topics.REQUESTS])
    return None


def _data_field(event: bytes | None, name: str) -> Any:
    try:
        return from_json(event or b"")["data"][name]
    except (ValueError, TypeError, KeyError):
        return None

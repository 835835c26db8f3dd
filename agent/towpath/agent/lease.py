"""Keeps two agents of one cluster from writing at once.

No two clocks are compared. A holder stops writing `WRITE_SECONDS` after it last set out to renew the Lease,
and a rival takes it only after it has seen it unchanged for the longer `TAKEOVER_SECONDS`.
"""

import asyncio
import contextlib
import errno
import fcntl
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from pathlib import Path

import structlog

from towpath.kube.api.client import JSON, Client, Connection
from towpath.kube.api.credentials import Credentials
from towpath.kube.api.errors import Outdated, Rejected
from towpath.kube.limits import Limits
from towpath.kube.objects.marks import BOOKKEEPER
from towpath.model.base import KubeObject
from towpath.model.errors import InputError, TemporaryError, TowpathError
from towpath.runtime.settings.agent import AgentSettings

RENEW_SECONDS = 2.0
WRITE_SECONDS = 8.0
TAKEOVER_SECONDS = 10
_RELEASE_SECONDS = 2.0

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def open_lease(settings: AgentSettings, name: str) -> AsyncIterator["Lease"]:
    credentials = Credentials(settings.kubeconfig, settings.context)
    # A connection of its own, so that a renewal never queues behind a large apply.
    async with Connection(credentials, settings.kube) as connection:
        with _identity(settings.cache_folder) as identity:
            lease = Lease(
                Client(connection), Limits(settings.kube).home(credentials.namespace), name, identity
            )
            try:
                yield lease
            finally:
                await lease.release()


class Lease:
    def __init__(self, client: Client, namespace: str, name: str, identity: str) -> None:
        self._client = client
        self._name = name
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._identity = identity
        self._seen: KubeObject | None = None
        self._seen_since = 0.0
        self._has_claimed = False
        self._write_until = 0.0
        self._obstacle = ""
        self._writers: set[asyncio.Timeout] = set()
        self.trouble = "the API server has not answered yet"
        """Why it is not known whose the Lease is, or nothing."""

    @property
    def rival(self) -> str | None:
        """The other agent that is known to hold it."""
        return holder if (holder := _holder(self._seen)) != self._identity and not self.trouble else None

    async def acquire(self) -> None:
        while await self._try() is not True:
            await asyncio.sleep(RENEW_SECONDS / 2)

    async def keep(self) -> None:
        """Returns when another agent is seen to hold it. While the API server is away, it tries on."""
        is_ours: bool | None = True
        while is_ours is not False:
            await asyncio.sleep(RENEW_SECONDS if is_ours else RENEW_SECONDS / 4)
            is_ours = await self._try()

    async def release(self) -> None:
        """It reads the Lease anew, because a claim that was cancelled on its way may still have landed."""
        path = f"{self._collection}/{self._name}"
        with contextlib.suppress(TowpathError, TimeoutError):
            async with asyncio.timeout(_RELEASE_SECONDS):
                while self._has_claimed and _holder(found := await self._client.get(path)) == self._identity:
                    with contextlib.suppress(Outdated):
                        await self._client.delete(path, found)
                        return

    @contextlib.asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Its body does not start, or is cancelled, with a TemporaryError once the Lease may be another's."""
        if asyncio.get_running_loop().time() < self._write_until:
            try:
                async with asyncio.timeout_at(self._write_until) as writer:
                    self._writers.add(writer)
                    yield
                    return
            except TimeoutError:
                if not writer.expired():
                    raise
            finally:
                self._writers.discard(writer)
        raise TemporaryError(self._obstacle or "the agent's Lease has lapsed")

    async def _try(self) -> bool | None:
        """Whether it is ours, or None if that cannot be known."""
        began = asyncio.get_running_loop().time()
        is_ours: bool | None
        try:
            async with asyncio.timeout(WRITE_SECONDS):
                is_ours = await self._claim()
            obstacle = "" if is_ours else f"another agent, {_holder(self._seen)}, serves this cluster"
        except Outdated:
            return None
        except Rejected as error:
            if error.reason == "AlreadyExists":
                return None
            # An agent that has no rights to Leases must still work. Its admin then runs only one.
            is_ours = (self._seen is None and error.code in (403, 404)) or None
            obstacle = f"cannot keep a Lease, so only one agent may run for this cluster: {error}"
        except (TowpathError, TimeoutError) as error:
            is_ours, obstacle = None, str(error) or "the API server does not answer"
        if obstacle and obstacle != self._obstacle:
            log.warning("does not hold the Lease", cause=obstacle)
        self._obstacle = obstacle
        self.trouble = obstacle if is_ours is None else ""
        if is_ours is not None:
            self._write_until = began + WRITE_SECONDS if is_ours else began
            for writer in self._writers:
                if not writer.expired():
                    writer.reschedule(self._write_until)
        return is_ours

    async def _claim(self) -> bool:
        path, loop = f"{self._collection}/{self._name}", asyncio.get_running_loop()
        found = await self._client.get(path)
        if found and found != self._seen:
            self._seen, self._seen_since = found, loop.time()
        is_anothers = _holder(found) not in (None, self._identity)
        if is_anothers and loop.time() - self._seen_since < TAKEOVER_SECONDS:
            return False
        claim = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": found["metadata"] if found else {"name": self._name},
            "spec": {
                "holderIdentity": self._identity,
                "leaseDurationSeconds": TAKEOVER_SECONDS,
                "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            },
        }
        method, place = ("PUT", path) if found else ("POST", self._collection)
        self._has_claimed = True
        self._seen = await self._client.write(method, place, claim, JSON, BOOKKEEPER)
        return True


def _holder(lease: KubeObject | None) -> str | None:
    return ((lease or {}).get("spec") or {}).get("holderIdentity") or None


@contextlib.contextmanager
def _identity(cache: Path) -> Iterator[str]:
    """Whoever gets this file's lock knows that its last user is dead, and takes over its name at once."""
    token = secrets.token_hex(6)
    with contextlib.ExitStack() as stack:
        try:
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            file = stack.enter_context((cache / "identity").open("a+b", buffering=0))
        except OSError as error:
            # Repairs and rollbacks need no disk, so a full one must not keep the agent from starting.
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise InputError(f"agent.cache: {cache}: {error.strerror}") from None
        else:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not file.tell():
                    file.write(token.encode())
                file.seek(0)
                token = file.read(len(token)).decode(errors="replace")
        yield f"{socket.gethostname()}-{token}"

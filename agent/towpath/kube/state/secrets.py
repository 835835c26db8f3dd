"""A target's own Secrets, in its namespace."""

import base64
import gzip
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from towpath.kube.api.client import APPLY, JSON
from towpath.kube.api.discovery import NAMESPACES, SECRETS
from towpath.kube.api.errors import Rejected
from towpath.kube.api.watches import Query
from towpath.kube.context import TargetContext
from towpath.kube.objects import marks
from towpath.model.base import KubeObject, content_hash
from towpath.model.errors import PermanentError, check_format

FORMAT = 1
"""Of all that is in the store: inventories, records and stored renders."""

RECORD = "record"
INVENTORY = "inventory"

# Below the 1 MiB that a Secret holds.
_CHUNK_BYTES = 900_000


class Damaged(PermanentError):
    """One of a target's Secrets cannot be read."""


class StateStore:
    def __init__(self, context: TargetContext) -> None:
        self._context = context
        self._label = content_hash(str(context.owner).encode())[:32]

    async def get(self, name: str) -> bytes | None:
        return await self._context.recent_reads.read(self._path(name), lambda: self._unpack([name]))

    async def put(self, name: str, content: bytes) -> None:
        await self._write(name, _data(_pack(content)))
        self._context.recent_reads.note_written(self._path(name), content)

    async def get_large(self, name: str, chunks: int) -> bytes | None:
        return await self._unpack([f"{name}-{number}" for number in range(chunks)])

    async def put_large(self, name: str, content: bytes) -> int:
        """Gives the number of chunks. It is not atomic, so a name must always stand for one content."""
        chunks = chunks_of(name, content)
        for chunk, packed in chunks.items():
            await self._write(chunk, _data(packed))
        return len(chunks)

    async def take(self, name: str, giver: "StateStore") -> None:
        """Moves one Secret here as it is."""
        if secret := await self._context.client.get(giver._path(name)):
            await self._write(name, secret.get("data") or {})
            await giver.delete(name)

    async def check_writable(self, name: str) -> None:
        """By dry runs. A namespace that does not exist yet has no rules to check against."""
        try:
            await self._apply(name, _data(b""), dry_run=True)
            await self._context.client.delete(self._path(name), dry_run=True)
        except Rejected as error:
            if not error.lacks_namespace and "does not support dry run" not in str(error):
                raise _unwritable(name, error) from None

    async def delete(self, name: str) -> None:
        with self._context.recent_reads.changing(self._path(name)):
            await self._context.client.delete(self._path(name))

    async def names(self) -> list[str]:
        """Oldest first."""
        secrets, _ = await self._context.client.list_all(
            SECRETS.path(self._context.owner.namespace),
            {"labelSelector": f"{marks.STATE_OF}={self._label}"},
            metadata_only=True,
        )
        secrets.sort(key=lambda secret: secret["metadata"]["creationTimestamp"])
        return list(map(self._name_of, secrets))

    @asynccontextmanager
    async def watched(self, on_change: Callable[[], object]) -> AsyncIterator[Callable[[], dict[str, str]]]:
        """Gives a function that tells the resource version of each Secret by name, without a request."""

        def is_ours(secret: KubeObject) -> bool:
            return marks.labels(secret).get(marks.STATE_OF) == self._label

        def notice(secret: KubeObject | None) -> None:
            if secret is None or is_ours(secret):
                on_change()

        query = Query(SECRETS, self._context.owner.namespace, labels=marks.STATE_OF, metadata_only=True)
        watch = await self._context.watches.join_widest(self._context.client, query, notice)
        try:
            await watch.ready()
            yield lambda: {
                self._name_of(secret): secret["metadata"]["resourceVersion"]
                for (namespace, _), secret in watch.objects.items()
                if namespace == query.namespace and is_ours(secret)
            }
        finally:
            watch.leave(notice)

    def damaged(self, name: str) -> Damaged:
        return Damaged(f"{self._title(name)} is damaged; restore it or delete it")

    def _name_of(self, secret: KubeObject) -> str:
        return str(secret["metadata"]["name"]).removeprefix(self._context.owner.secret_prefix)

    def _title(self, name: str) -> str:
        return f"Secret {self._context.owner.secret_prefix}{name} in {self._context.owner.namespace}"

    def _path(self, name: str) -> str:
        return SECRETS.path(self._context.owner.namespace, self._context.owner.secret_prefix + name)

    async def _unpack(self, names: list[str]) -> bytes | None:
        secrets = [await self._context.client.get(self._path(name)) for name in names]
        if not all(secrets):
            return None
        try:
            parts = [secret["data"] for secret in secrets if secret]
            written = max((int(base64.b64decode(part["format"])) for part in parts), default=FORMAT)
            check_format(self._title(names[0]), written, FORMAT)
            return gzip.decompress(b"".join(base64.b64decode(part["gzip"]) for part in parts))
        except (KeyError, ValueError, OSError, EOFError, zlib.error):
            raise self.damaged(names[0]) from None

    async def _write(self, name: str, data: dict[str, str]) -> None:
        with self._context.recent_reads.changing(self._path(name)):
            try:
                await self._apply(name, data)
            except Rejected as error:
                if not error.lacks_namespace:
                    raise _unwritable(name, error) from None
                await create_target_namespace(self._context)
                await self._apply(name, data)

    async def _apply(self, name: str, data: dict[str, str], *, dry_run: bool = False) -> None:
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "towpath.dev/state",
            "metadata": {
                "name": self._context.owner.secret_prefix + name,
                "labels": {marks.STATE_OF: self._label},
            },
            "data": data,
        }
        await self._context.client.write(
            "PATCH", self._path(name), secret, APPLY, marks.BOOKKEEPER, dry_run=dry_run
        )


def chunks_of(name: str, content: bytes) -> dict[str, bytes]:
    """By the name of the Secret that holds each."""
    packed = _pack(content)
    starts = range(0, len(packed), _CHUNK_BYTES)
    return {f"{name}-{number}": packed[start : start + _CHUNK_BYTES] for number, start in enumerate(starts)}


def _pack(content: bytes) -> bytes:
    return gzip.compress(content, 6, mtime=0)


def _data(packed: bytes) -> dict[str, str]:
    return {"format": base64.b64encode(b"%d" % FORMAT).decode(), "gzip": base64.b64encode(packed).decode()}


def _unwritable(name: str, error: Rejected) -> PermanentError:
    return PermanentError(f"cannot keep Towpath's {name} in the cluster: {error}")


async def create_target_namespace(context: TargetContext, *, dry_run: bool = False) -> None:
    name = context.owner.namespace
    if not context.settings.create_namespaces:
        raise PermanentError(f"namespace {name} does not exist, and agent.kube.createNamespaces is off")
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    try:
        await context.client.write(
            "POST", NAMESPACES.path(None), namespace, JSON, marks.BOOKKEEPER, dry_run=dry_run
        )
    except Rejected as error:
        if error.reason != "AlreadyExists":
            raise PermanentError(f"namespace {name} does not exist and cannot be created: {error}") from None

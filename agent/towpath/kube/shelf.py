"""A target's own Secrets, in its namespace."""

import base64
import gzip
import zlib

from towpath.kube import marks
from towpath.kube.api_errors import Rejected
from towpath.kube.client import APPLY, JSON
from towpath.kube.discovery import NAMESPACES, SECRETS
from towpath.kube.site import Site
from towpath.model.base import content_hash
from towpath.model.errors import PermanentError
from towpath.model.formats import check_format

FORMAT = 1
"""Of all that is on the shelf: inventories, records and stored renders."""

# Below the 1 MiB that a Secret holds.
_CHUNK_BYTES = 900_000


class Shelf:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._label = content_hash(str(site.owner).encode())[:32]

    async def get(self, name: str) -> bytes | None:
        return await self._unpack([name])

    async def put(self, name: str, content: bytes) -> None:
        await self._write(name, gzip.compress(content, 6, mtime=0))

    async def get_large(self, name: str, chunks: int) -> bytes | None:
        return await self._unpack([f"{name}-{number}" for number in range(chunks)])

    async def put_large(self, name: str, content: bytes) -> int:
        """Gives the number of chunks. It is not atomic, so a name must always stand for one content."""
        packed = gzip.compress(content, 6, mtime=0)
        starts = range(0, len(packed), _CHUNK_BYTES)
        for number, start in enumerate(starts):
            await self._write(f"{name}-{number}", packed[start : start + _CHUNK_BYTES])
        return len(starts)

    async def delete(self, name: str) -> None:
        await self._site.client.delete(self._path(name))

    async def names(self) -> list[str]:
        secrets, _ = await self._site.client.list_all(
            SECRETS.path(self._site.owner.namespace),
            {"labelSelector": f"{marks.STATE_OF}={self._label}"},
            metadata_only=True,
        )
        return [item["metadata"]["name"].removeprefix(self._site.owner.secret_prefix) for item in secrets]

    def damaged(self, name: str) -> PermanentError:
        return PermanentError(f"{self._title(name)} is damaged; restore it or delete it")

    def _title(self, name: str) -> str:
        return f"Secret {self._site.owner.secret_prefix}{name} in {self._site.owner.namespace}"

    def _path(self, name: str) -> str:
        return SECRETS.path(self._site.owner.namespace, self._site.owner.secret_prefix + name)

    async def _unpack(self, names: list[str]) -> bytes | None:
        secrets = [await self._site.client.get(self._path(name)) for name in names]
        if not all(secrets):
            return None
        try:
            parts = [secret["data"] for secret in secrets if secret]
            written = max((int(base64.b64decode(part["format"])) for part in parts), default=FORMAT)
            check_format(self._title(names[0]), written, FORMAT)
            return gzip.decompress(b"".join(base64.b64decode(part["gzip"]) for part in parts))
        except (KeyError, ValueError, OSError, EOFError, zlib.error):
            raise self.damaged(names[0]) from None

    async def _write(self, name: str, packed: bytes) -> None:
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "towpath.dev/state",
            "metadata": {
                "name": self._site.owner.secret_prefix + name,
                "labels": {marks.STATE_OF: self._label},
            },
            "data": {
                "format": base64.b64encode(b"%d" % FORMAT).decode(),
                "gzip": base64.b64encode(packed).decode(),
            },
        }
        try:
            await self._site.client.write("PATCH", self._path(name), secret, APPLY, marks.BOOKKEEPER)
        except Rejected as error:
            if not error.lacks_namespace:
                raise PermanentError(f"cannot keep Towpath's {name} in the cluster: {error}") from None
            await create_target_namespace(self._site)
            await self._site.client.write("PATCH", self._path(name), secret, APPLY, marks.BOOKKEEPER)


async def create_target_namespace(site: Site, *, dry_run: bool = False) -> None:
    name = site.owner.namespace
    if not site.settings.create_namespaces:
        raise PermanentError(f"namespace {name} does not exist, and agent.kube.createNamespaces is off")
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    try:
        await site.client.write(
            "POST", NAMESPACES.path(None), namespace, JSON, marks.BOOKKEEPER, dry_run=dry_run
        )
    except Rejected as error:
        if error.reason != "AlreadyExists":
            raise PermanentError(f"namespace {name} does not exist and cannot be created: {error}") from None

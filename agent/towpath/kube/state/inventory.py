"""The in-cluster record of what a target holds. An object is in it before it is applied."""

import hmac
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Self

import structlog
from pydantic import Field, ValidationError

from towpath.kube.context import TargetContext
from towpath.kube.delivery import Delivery
from towpath.kube.objects import marks
from towpath.kube.objects.declaration import Declared
from towpath.kube.objects.identity import ObjectKey, Owner, group_of
from towpath.kube.state.helm_records import records_elsewhere, records_in_target
from towpath.kube.state.marked_objects import MarkedObjects, find_marked
from towpath.kube.state.secrets import INVENTORY, Damaged, StateStore, chunks_of
from towpath.model.compact import CompactMutable
from towpath.model.documents.handover import FormerOwner
from towpath.model.errors import PermanentError
from towpath.model.events.status import Change, Effect

REBUILT = "rebuilt"
"""Stands for the promotion in an inventory that was rebuilt, until the next one begins."""

_RENDER = "render-"

log = structlog.get_logger()


class InventoryEntry(CompactMutable):
    api_version: str
    kind: str
    namespace: str | None = None
    name: str
    step: str
    observed: bool = True
    dropped: bool = False
    """It is no longer declared, and waits to be pruned."""
    content: str = ""
    """The hash of what was last applied. Empty until then."""
    proof: str = ""
    """Shows without a request that nobody has touched it since: see `managed_fields.fingerprint`."""
    effect: Effect = "unchanged"
    """What the current promotion did to it, for a step that starts over and finds nothing left to do."""

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(group_of(self.api_version), self.kind, self.namespace, self.name)

    def change(self, effect: Effect, note: str = "") -> Change:
        named = self.model_dump(include={"step", "api_version", "kind", "namespace", "name"})
        return Change(**named, effect=effect, note=note)


class StoredRender(CompactMutable):
    seal: str
    version: str
    render: str
    chunks: int
    succeeded: bool = False
    sealed_in: str | None = None
    """The name that the environment had then, if it has been renamed since."""

    @property
    def name(self) -> str:
        return _RENDER + self.seal[:16]


class InventoryState(CompactMutable):
    entries: list[InventoryEntry] = Field(default_factory=list)
    renders: list[StoredRender] = Field(default_factory=list)
    """The current one is last."""
    installed: list[str] = Field(default_factory=list)
    """The steps that have ever succeeded here."""
    promotion: str = ""
    begun: datetime | None = None
    """When that did. Of two apps that share an object, the later one's content counts."""
    revision: int = 0
    done: list[str] = Field(default_factory=list)
    """What this promotion must not do again."""
    succeeded: bool = False
    rebuilt: bool = False
    """It has entries that were found by their marks, and no rollout has succeeded since."""
    partial: bool = False
    """Some kinds did not answer that search, so it is to be repeated."""


class Inventory:
    """A target's inventory and stored renders. Changes are durable only after `save`."""

    def __init__(self, context: TargetContext, state: InventoryState) -> None:
        self._context = context
        self._store = StateStore(context)
        self.state = state
        self.entries = {entry.key: entry for entry in state.entries}
        self.is_damaged = False

    @classmethod
    async def load(cls, context: TargetContext, owner: Owner | None = None) -> Self:
        context = replace(context, owner=owner or context.owner)
        content = await StateStore(context).get(INVENTORY)
        try:
            return cls(context, InventoryState.model_validate_json(content) if content else InventoryState())
        except ValidationError:
            raise StateStore(context).damaged(INVENTORY) from None

    @classmethod
    async def load_or_empty(cls, context: TargetContext) -> Self:
        """For a caller that can do without a damaged one."""
        try:
            return await cls.load(context)
        except Damaged:
            inventory = cls(context, InventoryState())
            inventory.is_damaged = True
            return inventory

    @property
    def current(self) -> StoredRender | None:
        return self.state.renders[-1] if self.state.renders else None

    async def rebuild(self, step: str, good: Collection[str] = ()) -> MarkedObjects:
        """Enters what the cluster has of this target and the inventory lacks, and saves it.

        Marks do not name a step, so the objects count as those of `step`. `good` has the versions that are
        known to have succeeded.
        """
        found, state = await find_marked(self._context), self.state
        before = len(self.entries), len(state.renders)
        for key, live in found.applied.items():
            written = marks.annotations(live)
            entry = InventoryEntry(
                api_version=live["apiVersion"],
                kind=key.kind,
                namespace=key.namespace,
                name=key.name,
                step=step,
                observed=marks.RUN not in written,
                content=written.get(marks.CONTENT, ""),
            )
            self.entries.setdefault(key, entry)
        state.renders += await self._unlisted_renders(good)
        if before != (len(self.entries), len(state.renders)):
            state.rebuilt, state.succeeded, state.promotion, state.done = True, False, REBUILT, []
        state.partial = bool(found.unread)
        if state.promotion:
            await self.save()
        elif self.is_damaged:
            await self._store.delete(INVENTORY)
        return found

    async def _unlisted_renders(self, good: Collection[str]) -> list[StoredRender]:
        """They are the way back, and would be swept away."""
        names = (name.rpartition("-")[0] for name in await self._store.names() if name.startswith(_RENDER))
        listed, found = {stored.name for stored in self.state.renders}, []
        for name, chunks in Counter(name for name in names if name not in listed).items():
            content = await self._content(name, chunks)
            if name == _RENDER + self._seal(content)[:16]:
                delivery = Delivery.model_validate_json(content)
                self.state.revision = max([self.state.revision, *(one.revision for one in delivery.bundles)])
                stored = self._describe(delivery, content)
                stored.chunks, stored.succeeded = chunks, stored.version in good
                found.append(stored)
        return found

    async def save(self) -> None:
        self.state.entries = list(self.entries.values())
        await self._store.put(INVENTORY, self.state.model_dump_json(exclude_defaults=True).encode())

    async def mark_done(self, deed: str) -> None:
        self.state.done.append(deed)
        await self.save()

    async def is_installed(
        self, step: str, helm_release: str | None, take_from: Sequence[FormerOwner]
    ) -> bool:
        # Install hooks may set up from nothing what the running app already has.
        if self.state.rebuilt and not self.state.installed and any(e.observed for e in self.entries.values()):
            return True
        if step in self.state.installed or not helm_release:
            return step in self.state.installed
        selector = "status in (deployed,superseded)"
        return bool(
            await records_in_target(self._context, helm_release, selector)
            or await records_elsewhere(self._context, take_from, helm_release, selector)
        )

    async def revision(self, helm_release: str | None) -> int:
        """How many rollouts have begun here. The first goes on from Helm's count."""
        if self.state.promotion or not helm_release:
            return max(self.state.revision, 1 if self.state.promotion else 0)
        records = await records_in_target(self._context, helm_release, "version")
        counts = [marks.labels(one)["version"] for one in records]
        return max((int(count) for count in counts if count.isdecimal()), default=0)

    def expect(self, items: list[Declared], promotion: str) -> None:
        """Makes these the declared objects, and all others dropped ones."""
        if self.state.promotion != promotion:
            self.state.promotion, self.state.done, self.state.succeeded = promotion, [], False
            self.state.begun = datetime.now(UTC)
        for entry in self.entries.values():
            entry.dropped = True
        # Hooks first, so that an object which is also a hook is entered as the object.
        for item in sorted(items, key=lambda item: item.hook is None):
            known = self.entries.get(item.key)
            self.entries[item.key] = InventoryEntry(
                api_version=item.resource.api_version,
                kind=item.key.kind,
                namespace=item.key.namespace,
                name=item.key.name,
                step=item.bundle.step,
                observed=item.bundle.observed and not item.hook,
                content=known.content if known else "",
                proof=known.proof if known else "",
            )

    async def begin(self, delivery: Delivery, items: list[Declared], promotion: str) -> None:
        content = delivery.model_dump_json().encode()
        stored = self._describe(delivery, content)
        if not self.state.promotion and items:
            # Not a first rollout after all, if some of its objects are already marked as this target's.
            kinds = {item.resource for item in items if item.served}
            if (await find_marked(self._context, kinds)).applied:
                await self.rebuild(items[-1].bundle.step)
        if self.state.rebuilt and not self.state.installed:
            self.state.installed = [
                bundle.step for bundle in delivery.bundles if await self.is_installed(bundle.step, None, ())
            ]
        earlier = self.state.renders
        if earlier and (self.state.promotion, earlier[-1].seal) == (promotion, stored.seal):
            return
        stored.chunks = await self._store.put_large(stored.name, content)
        self._context.deliveries.put((self._context.owner, stored.seal), delivery, len(content))
        stored.succeeded = any(other.succeeded for other in earlier if other.seal == stored.seal)
        renders = [*(other for other in earlier if other.seal != stored.seal), stored]
        # However many releases fail, the last good one and the one to roll back to from there stay.
        wanted = renders[-self._context.settings.keep_renders :] + [r for r in renders if r.succeeded][-2:]
        self.state.renders = [render for render in renders if render in wanted]
        for dropped in (render for render in renders if render not in wanted):
            self._context.deliveries.forget((self._context.owner, dropped.seal))
        if self.state.promotion != promotion:
            rendered_as = [bundle.revision for bundle in delivery.bundles]
            self.state.revision = max([await self.revision(None) + 1, *rendered_as])
        self.expect(items, promotion)
        await self.save()
        if len(self.state.renders) < len(renders):
            await self._sweep()

    def secrets_for(self, delivery: Delivery) -> list[str]:
        """The names in the store that `begin` writes to."""
        content = delivery.model_dump_json().encode()
        return [INVENTORY, *chunks_of(self._describe(delivery, content).name, content)]

    def has_begun(self, delivery: Delivery, promotion: str) -> bool:
        current = [(stored.version, stored.render) for stored in self.state.renders[-1:]]
        return self.state.promotion == promotion and current == [(delivery.version, delivery.render)]

    async def succeed(self) -> None:
        self.state.succeeded = self.state.renders[-1].succeeded = True
        self.state.rebuilt = False
        await self.save()
        for earlier in self.state.renders[:-1]:
            self._context.deliveries.forget((self._context.owner, earlier.seal))

    async def erase(self) -> None:
        self.state.renders = []
        await self._sweep()
        await self._store.delete(INVENTORY)

    async def stored(self, *, render: str | None = None, version: str | None = None) -> Delivery | None:
        fitting = [
            stored
            for stored in reversed(self.state.renders)
            if render in (None, stored.render) and version in (None, stored.version)
        ]
        if version:
            fitting.sort(key=lambda stored: not stored.succeeded)
        return await self._open(fitting[0]) if fitting else None

    @property
    def live_renders(self) -> list[StoredRender]:
        """Those whose objects may be in the cluster: from the current one back to the last that succeeded."""
        renders = []
        for stored in reversed(self.state.renders):
            renders.append(stored)
            if self.state.succeeded if stored is self.current else stored.succeeded:
                break
        return renders

    async def live_deliveries(self, *, only_to_mask: bool = False) -> list[Delivery]:
        """A broken seal is no reason to show a secret, so it is overlooked `only_to_mask`."""
        found = [await self.delivery_of(stored, only_to_mask=only_to_mask) for stored in self.live_renders]
        return [delivery for delivery in found if delivery]

    async def delivery_of(self, stored: StoredRender, *, only_to_mask: bool = False) -> Delivery | None:
        known = self._context.deliveries.get((self._context.owner, stored.seal))
        return known or await (self._read(stored) if only_to_mask else self._open(stored))

    async def restore_renders(self, remembered: Mapping[str, Delivery]) -> None:
        """Writes those live ones again that were deleted or edited. `remembered` is by seal."""
        for stored in self.live_renders:
            if (delivery := remembered.get(stored.seal)) and not await self._open(stored):
                content = delivery.model_dump_json().encode()
                # An earlier Towpath, or the environment's earlier name, gave it another seal.
                seal, stored.seal, stored.sealed_in = stored.seal, self._seal(content), None
                stored.chunks = await self._store.put_large(stored.name, content)
                if seal != stored.seal:
                    await self.save()
                log.info("a stored render was restored", stored=stored.version)

    def _describe(self, delivery: Delivery, content: bytes) -> StoredRender:
        return StoredRender(
            seal=self._seal(content), version=delivery.version, render=delivery.render, chunks=0
        )

    async def _open(self, stored: StoredRender) -> Delivery | None:
        content = await self._content(stored.name, stored.chunks)
        if hmac.compare_digest(self._seal(content, stored.sealed_in).encode(), stored.seal.encode()):
            return Delivery.model_validate_json(content)
        log.warning(
            "a stored render is missing, was edited, or was sealed with another key", stored=stored.version
        )
        return None

    async def _read(self, stored: StoredRender) -> Delivery | None:
        try:
            return Delivery.model_validate_json(await self._content(stored.name, stored.chunks))
        except ValidationError:
            return None

    async def _content(self, name: str, chunks: int) -> bytes:
        try:
            return await self._store.get_large(name, chunks) or b""
        except PermanentError:
            return b""

    def _seal(self, content: bytes, environment: str | None = None) -> str:
        owner = replace(self._context.owner, environment=environment or self._context.owner.environment)
        return hmac.digest(self._context.seal_key, f"{owner}\n".encode() + content, "sha256").hex()

    async def _sweep(self) -> None:
        wanted = {stored.name for stored in self.state.renders}
        for name in await self._store.names():
            if name.startswith(_RENDER) and name.rpartition("-")[0] not in wanted:
                await self._store.delete(name)

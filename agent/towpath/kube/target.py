"""One app's environment in one namespace.

Methods raise TemporaryError and PermanentError. Those that return an Outcome retry until they are cancelled.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any

from towpath.kube.apply.installer import Installer
from towpath.kube.apply.plan import plan, plan_removal
from towpath.kube.apply.quotas import check_room
from towpath.kube.context import TargetContext
from towpath.kube.delivery import Delivery, Plan, Policy
from towpath.kube.drift.observer import Objection, Observer
from towpath.kube.holds import Holds
from towpath.kube.objects import marks
from towpath.kube.objects.lookups import Lookups
from towpath.kube.objects.untrusted import DecoyLookups
from towpath.kube.state.inventory import Inventory
from towpath.kube.state.secrets import RECORD, StateStore
from towpath.kube.state.transfer import transfer
from towpath.model.base import KubeObject, canonical_json
from towpath.model.documents.handover import FormerOwner
from towpath.model.errors import PermanentError, TemporaryError
from towpath.model.events.promotion import Stage
from towpath.model.events.status import Change
from towpath.model.text.wording import listing
from towpath.model.work import Observation, OnProgress, Outcome


class KubeTarget:
    def __init__(self, context: TargetContext, holds: Holds) -> None:
        self._context = context
        self._store = StateStore(context)
        self._writing = asyncio.Lock()
        self._observer = Observer(context, holds, self._writing)

    async def read_record(self) -> dict[str, Any] | None:
        """What the caller last wrote. None in a cluster that has never seen this target."""
        content = await self._store.get(RECORD)
        try:
            return None if content is None else dict(json.loads(content))
        except (ValueError, TypeError):
            raise self._store.damaged(RECORD) from None

    async def write_record(self, record: dict[str, Any]) -> None:
        """Keeps it in a Secret in the target's namespace, which is created if the settings allow."""
        await self._store.put(RECORD, canonical_json(record))

    async def delete_record(self) -> None:
        await self._store.delete(RECORD)

    async def has_state(self) -> bool:
        """Whether any of its Secrets is there."""
        return bool(await self._store.names())

    async def mend_inventory(
        self, is_suspect: Callable[[Inventory], Awaitable[bool]], step: str, good: Collection[str]
    ) -> None:
        """Rebuilds one that is damaged, or that the caller has reason to doubt. See `Inventory.rebuild`."""

        async def in_need() -> Inventory | None:
            inventory = await Inventory.load_or_empty(self._context)
            is_faulty = inventory.is_damaged or inventory.state.partial
            return inventory if is_faulty or await is_suspect(inventory) else None

        # A sound one must not make a prepare wait for a rollout.
        if await in_need():
            async with self._writing:
                if inventory := await in_need():
                    await inventory.rebuild(step, good)

    async def find_all_objects(self) -> None:
        """Makes sure that the inventory has every object, or says why that cannot be known."""
        async with self._writing:
            inventory = await Inventory.load_or_empty(self._context)
            state = inventory.state
            if state.promotion and not state.rebuilt and not state.partial:
                return
            found = await inventory.rebuild("remove")
        lost = f"the inventory of {self._context.owner.in_words()} was lost"
        if found.unread:
            raise TemporaryError(f"{lost}, and it cannot be rebuilt without {found.unread[0]}")
        if unproven := [self._context.subject(key) for key in found.unproven if key not in inventory.entries]:
            raise PermanentError(
                f"{lost}, and nothing shows whether Towpath applied {listing(unproven)} or someone copied "
                f"its marks; delete each, or take the annotation {marks.OWNERS} off it, and remove again"
            )

    async def take_over(self, giver: "KubeTarget") -> None:
        """From the same app and namespace under another environment's name. No pod restarts."""
        first, second = sorted((self, giver), key=lambda target: target._context.owner)
        async with first._writing, second._writing:
            await transfer(giver._context, self._context)

    async def check_room(self, deliveries: Mapping[Stage, Delivery], changes: list[Change]) -> None:
        """Raises unless the state of all stages can be stored, and what `changes` creates fits the quotas."""
        context = self._context
        stages = [
            (replace(context, owner=replace(context.owner, stage=stage)), delivery)
            for stage, delivery in deliveries.items()
        ]
        await check_room(stages, changes)

    async def read(self, api_version: str, kind: str, name: str) -> KubeObject | None:
        """A live object in the target's namespace."""
        resource = await self._context.discovery.find(api_version, kind)
        if resource is None:
            return None
        self._context.limits.check_kind(resource)
        path = resource.path(self._context.owner.namespace, name)
        return await (self.lookups if self._context.is_untrusted else self._context.client).get(path)

    @property
    def lookups(self) -> Lookups:
        return (DecoyLookups if self._context.is_untrusted else Lookups)(self._context)

    async def next_revision(self, helm_release: str | None = None) -> int:
        """What Helm would call the next rollout here."""
        return await (await Inventory.load(self._context)).revision(helm_release) + 1

    async def outdated(self, delivery: Delivery) -> list[str]:
        """What it was rendered from, and has changed in the cluster since."""
        changed = await self.lookups.changed(delivery)
        for bundle in delivery.bundles:
            if bundle.revision and bundle.revision < await self.next_revision(bundle.helm_release):
                changed.append("the revision")
        return changed

    async def installed(
        self, step: str, helm_release: str | None = None, take_from: Sequence[FormerOwner] = ()
    ) -> bool:
        """Whether the step has succeeded here before, or Helm has installed that release."""
        return await (await Inventory.load(self._context)).is_installed(step, helm_release, take_from)

    async def stored(self, *, render: str | None = None, version: str | None = None) -> Delivery | None:
        """The latest stored delivery that fits. Of a version, one that succeeded is preferred."""
        return await (await Inventory.load(self._context)).stored(render=render, version=version)

    async def stored_versions(self) -> set[str]:
        return {stored.version for stored in (await Inventory.load(self._context)).state.renders}

    async def plan(self, delivery: Delivery, policy: Policy, *, rollback: bool = False) -> Plan:
        """What a rollout would change. It changes nothing, and raises Refused with all that is wrong.

        `delivery.render` is not read, so it may be empty.
        """
        is_observed = self._observer.is_current
        return await plan(self._context, delivery, policy, rollback=rollback, is_observed=is_observed)

    async def plan_removal(self, *, run_hooks: bool) -> list[Change]:
        """What `remove` would delete, keep and run."""
        return await plan_removal(self._context, run_hooks=run_hooks)

    @asynccontextmanager
    async def installer(
        self,
        delivery: Delivery,
        policy: Policy,
        *,
        promotion: str,
        deadline: datetime | None,
        rollback: bool = False,
        on_progress: OnProgress = lambda _: None,
    ) -> AsyncIterator[Installer]:
        """Call `deploy(step)` on one for each bundle, and then `finish()`. The caller keeps the deadline.

        Entering makes no request, and pauses `observe`. It may be cancelled at any moment. With the same
        `promotion` again it goes on where it was, and no hook or generated Job runs twice.
        """
        async with self._writing:
            installer = Installer(self._context, delivery, policy, promotion, deadline, rollback, on_progress)
            try:
                yield installer
            finally:
                installer.close()
                self._observer.start_over()

    async def remove(
        self,
        policy: Policy,
        *,
        promotion: str,
        run_hooks: bool = True,
        on_progress: OnProgress = lambda _: None,
    ) -> Outcome:
        """Runs delete hooks and deletes the objects, the inventory and stored renders. The record stays.

        It raises as `find_all_objects` does.
        """
        await self.find_all_objects()
        nothing = Delivery(version="", render="", bundles=[])
        async with self.installer(
            nothing, policy, promotion=promotion, deadline=None, on_progress=on_progress
        ) as installer:
            return await installer.uninstall(run_hooks)

    async def observe(
        self, policy: Policy, report: Callable[[Observation], object], objection: Objection | None = None
    ) -> None:
        """Follows health and drift until it is cancelled, and outlasts every error of the cluster.

        It reports once it has really looked, again after each rollout, and on every change. While nothing is
        installed, or the cluster cannot be seen, it reports nothing.
        """
        await self._observer.run(policy, report, objection)

"""Brings one object to its declared state. Plans, rollouts and drift repair all go through here."""

import asyncio
from dataclasses import dataclass, replace
from itertools import chain, islice

from towpath.kube.api.client import MERGE
from towpath.kube.api.errors import Outdated, Rejected, Unchangeable
from towpath.kube.api.informer import last_watched
from towpath.kube.apply.crds import join_owners, reason_to_leave
from towpath.kube.apply.field_ownership import FieldOwnership, pod_template, with_running_images
from towpath.kube.apply.handover import Handover, restart_note
from towpath.kube.apply.ownership import Claim, Ownership
from towpath.kube.apply.recreation import (
    BeingDeleted,
    delete_and_wait,
    is_replaceable,
    what_stays,
    why_not_recreated,
)
from towpath.kube.apply.stateful_sets import STATEFUL_SET, is_settled, replace_stuck_pods
from towpath.kube.apply.update import PreparedUpdate, apply, check_as_new
from towpath.kube.apply.verification import left_out
from towpath.kube.context import TargetContext
from towpath.kube.delivery import Policy
from towpath.kube.health.built_in import judge_job
from towpath.kube.health.fields import field
from towpath.kube.objects import marks
from towpath.kube.objects.declaration import Declared, declare
from towpath.kube.objects.diff import differences
from towpath.kube.objects.fields import named
from towpath.kube.objects.identity import HOLDS_DATA, JOB, NAMESPACE, ObjectKey
from towpath.kube.objects.managed_fields import entries_of, fingerprint, is_untouched
from towpath.kube.state.inventory import Inventory
from towpath.model.base import KubeObject
from towpath.model.errors import PermanentError, TemporaryError
from towpath.model.events.status import Effect
from towpath.model.text.field_paths import format_path
from towpath.runtime.retry import backoff

__all__ = ["Applied", "Applier", "BeingDeleted"]

_REREADS = 8


@dataclass(frozen=True)
class Applied:
    effect: Effect
    before: KubeObject | None
    after: KubeObject
    proof: str = ""
    """Empty if a declared field was left: the reason may end without anyone touching our fields."""
    note: str = ""
    stuck: tuple[str, ...] = ()
    """The paths of declared fields that cannot be set back."""

    def noting(self, *notes: str) -> "Applied":
        return replace(self, note="; ".join(filter(None, (self.note, *notes))))

    def leaving(self, *notes: str) -> "Applied":
        return replace(self.noting(*notes), proof="") if notes else self


class Applier:
    def __init__(
        self,
        context: TargetContext,
        inventory: Inventory,
        declared: list[Declared],
        policy: Policy,
        version: str,
        *,
        rollback: bool = False,
    ) -> None:
        self._context = context
        self._inventory = inventory
        self._version = version
        self._rollback = rollback
        self._field_ownership = FieldOwnership(
            context, policy.ignore_fields, declared, inventory.entries, rollback
        )
        self._stored: dict[ObjectKey, list[Declared]] | None = None
        self._reading_stored = asyncio.Lock()
        self._handover = Handover(context, policy.take_from)
        self.ownership = Ownership(context, inventory, self._handover)

    async def read_ours(self, items: list[Declared], *, may_lag: bool = False) -> dict[ObjectKey, KubeObject]:
        """The app's live objects of these kinds, with at most one list each.

        A watch may lag. That does no harm to an object that will be written, since the write is conditional.
        With `may_lag`, the watch also serves for those that will not be.
        """
        selector = {"labelSelector": f"{marks.APP}={self._context.owner.app}"}
        watched, paths = {}, set()
        for item in items:
            if not item.served or not (entry := self._inventory.entries.get(item.key)) or not entry.content:
                continue
            live = last_watched(self._context, item.resource, item.key)
            is_as_applied = live and marks.annotations(live).get(marks.CONTENT) == entry.content
            if (
                live
                and is_as_applied
                and (may_lag or entry.content != item.content)
                and not marks.is_on(item.body, marks.CREATE_ONLY)
            ):
                watched[item.key] = live
            else:
                paths.add(item.resource.path(item.key.namespace))
        listings = await self._context.each(paths, lambda path: self._context.client.list_all(path, selector))
        # An object that is not found here is read by name, which also meets any error again.
        return watched | {
            ObjectKey.of(found): found
            for _, listing in listings
            if isinstance(listing, tuple)
            for found in listing[0]
        }

    async def converge(self, item: Declared, seen: KubeObject | None, *, dry_run: bool = False) -> Applied:
        """`seen` saves a read. Every write is conditional, so it may be out of date."""
        async with self._context.lock(item.key):
            # A controller writes in bursts, and could win every round that follows the last at once.
            for pause in islice(chain((0, 0), backoff(first=0.02, longest=1)), _REREADS):
                if pause:
                    await asyncio.sleep(pause)
                try:
                    live = seen or await self._context.client.get(item.path)
                    applied = await self._converge(item, live, dry_run)
                    break
                except Outdated:
                    seen = None
            else:
                raise TemporaryError("something else keeps changing it")
        if dry_run or item.key.type != STATEFUL_SET or is_settled(applied.after):
            return applied
        is_recreated = applied.effect == "recreated"
        after, note = await replace_stuck_pods(self._context, item, applied.after, is_recreated=is_recreated)
        return replace(applied, after=after).noting(note)

    async def check_as_new(self, item: Declared, namespace: str | None = None) -> None:
        await check_as_new(self._context, item, namespace or item.key.namespace)

    async def create_anew(self, item: Declared, live: KubeObject | None, run: str = "") -> KubeObject:
        """For hooks and Jobs, which are made to be run again."""
        claim = await self.ownership.claim(item, live)
        if live:
            live = await self._handover.take(item, live, claim.taking, dry_run=False)
        if live and item.key.type not in HOLDS_DATA:
            await self.delete_and_wait(item, live)
        body = self._marked(item, (await self._field_ownership.wanted(item, None, None)).body, claim, {})
        if run:
            body["metadata"]["annotations"][marks.RUN] = run
        return await apply(self._context, item, body, None, dry_run=False)

    async def delete_and_wait(self, item: Declared, live: KubeObject) -> None:
        await delete_and_wait(self._context, item, live)

    async def _converge(self, item: Declared, live: KubeObject | None, dry_run: bool) -> Applied:
        if live and live["metadata"].get("deletionTimestamp"):
            raise BeingDeleted(live)
        claim = await self.ownership.claim(item, live)
        if live:
            live = await self._handover.take(item, live, claim.taking, dry_run=dry_run)
        if live and marks.is_on(item.body, marks.CREATE_ONLY):
            return await self._only_claim(item, live, claim, dry_run)
        context = self._context
        if live and claim.defers:
            return Applied(
                "adopted", live, await join_owners(context, item, live, claim, dry_run), note=claim.note
            )
        if live and (
            why := await reason_to_leave(context, self._inventory, item, live, claim, self._rollback)
        ):
            return Applied(
                "unchanged", live, await join_owners(context, item, live, claim, dry_run), note=why
            )
        current = marks.annotations(live) if live and not claim.is_new else {}
        is_same = current.get(marks.CONTENT) == item.content
        entry = self._inventory.entries.get(item.key)
        if live and is_same and entry and is_untouched(live, item.body, self._context.manager, entry.proof):
            return Applied("unchanged", live, live, entry.proof)

        earlier = await self._earlier(item, live) if live else None
        before = earlier.body if earlier else None
        wanted = await self._field_ownership.wanted(item, live, before)
        body = self._marked(item, wanted.body, claim, current if is_same else {})
        if live is None:
            after = await apply(self._context, item, body, None, dry_run=dry_run)
            return self._applied("created", None, after, claim).noting(*left_out(body, after))
        update = PreparedUpdate(self._context, item, live, before, wanted.yielded)
        running = with_running_images(item.key, body, live)
        if running and await _restarts_nothing(update, running.body):
            if running.is_rebuilt and judge_job(live).state == "failed":
                return await self._recreate(
                    update, body, claim, "it failed, and its image was rebuilt", dry_run
                )
            body = running.body
            wanted.notes.append(running.note)
        try:
            applied = await self._update(update, body, claim, dry_run)
        except (Unchangeable, Rejected) as refusal:
            applied = await self._get_past(refusal, update, body, claim, earlier, dry_run)
        return applied.leaving(*wanted.notes)

    async def _earlier(self, item: Declared, live: KubeObject) -> Declared | None:
        """What was declared when it was last applied. Whoever edits a field erases our claim to it."""
        if not (entry := self._inventory.entries.get(item.key)) or not entry.content:
            return None
        # The object is ahead of the inventory after a crash.
        contents = [entry.content, marks.annotations(live).get(marks.CONTENT, entry.content)]
        for content in (content for content in contents if content != item.content):
            for stored in await self._stored_as(item.key):
                if stored.content == content:
                    return stored
        return item if entry.content == item.content else None

    async def _stored_as(self, key: ObjectKey) -> list[Declared]:
        async with self._reading_stored:
            if self._stored is None:
                found: dict[ObjectKey, list[Declared]] = {}
                for delivery in await self._inventory.live_deliveries():
                    for item in (await declare(self._context, delivery, promotion="")).items:
                        found.setdefault(item.key, []).append(item)
                self._stored = found
        return self._stored.get(key, [])

    async def _update(self, update: PreparedUpdate, body: KubeObject, claim: Claim, dry_run: bool) -> Applied:
        item, live = update.item, update.live
        is_same = not claim.is_new and marks.annotations(live).get(marks.CONTENT) == item.content
        answer = await update.rehearse(body) if dry_run or is_same else None
        if answer and is_same and not differences(live, answer.after):
            proof = fingerprint(live, self._context.manager)
            is_proven = proof == fingerprint(answer.after, self._context.manager)
            return Applied("unchanged", live, live, proof if is_proven else "")
        if not answer or not dry_run:
            answer = await update.write(body, answer)
        effect: Effect = "adopted" if claim.is_new else "changed"
        managers = [entry.get("manager") for entry in entries_of(live)]
        if claim.is_new and item.key.type == NAMESPACE and managers == [marks.BOOKKEEPER]:
            effect = "created"  # It was made for the target's record a moment ago.
        restart = restart_note(live, answer.after) if effect == "adopted" else ""
        return self._applied(effect, live, answer.after, claim).noting(restart, *answer.notes)

    async def _get_past(
        self,
        refusal: Unchangeable | Rejected,
        update: PreparedUpdate,
        body: KubeObject,
        claim: Claim,
        earlier: Declared | None,
        dry_run: bool,
    ) -> Applied:
        """A release recreates only what asks for it. The way back needs no leave, and may leave fields."""
        item, live = update.item, update.live
        if isinstance(refusal, Rejected):
            # Admission, too, refuses changes that cannot be made, such as a database's downgrade.
            if is_replaceable(item.key) or not await self._is_going_back(update, earlier):
                raise refusal
            await check_as_new(self._context, item, item.key.namespace, replacing=True)
            if applied := await self._as_far_as_possible(update, body, claim, dry_run):
                return applied
            raise refusal
        danger = await why_not_recreated(update, body)
        if not danger and marks.is_on(item.body, marks.RECREATE):
            return await self._recreate(update, body, claim, refusal.summary, dry_run)
        if await self._is_going_back(update, earlier):
            if not danger and not refusal.is_silent and _may_be_recreated_unasked(item, live):
                return await self._recreate(update, body, claim, refusal.summary, dry_run)
            if applied := await self._as_far_as_possible(update, body, claim, dry_run):
                return applied
        advice = f'to delete the object and create it again, annotate it with {marks.RECREATE}: "true"'
        if stays := what_stays(item.key, live):
            advice += f" ({stays})"
        raise PermanentError(f"{refusal.summary}; {danger or advice}. {refusal.why}")

    async def _is_going_back(self, update: PreparedUpdate, earlier: Declared | None) -> bool:
        """Also true of a release if even the last declaration no longer fits: someone replaced the object."""
        if self._rollback or earlier is update.item:
            return True
        if earlier is None:
            return False
        wanted = await self._field_ownership.wanted(earlier, update.live, earlier.body)
        running = with_running_images(earlier.key, wanted.body, update.live)
        unchanged = PreparedUpdate(self._context, earlier, update.live, earlier.body, wanted.yielded)
        return not await unchanged.is_possible(running.body if running else wanted.body)

    async def _as_far_as_possible(
        self, update: PreparedUpdate, body: KubeObject, claim: Claim, dry_run: bool
    ) -> Applied | None:
        if not (nearest := await update.nearest_possible(body)):
            return None
        possible, stuck = nearest
        is_asked_anew = any(field(update.earlier, *path) != field(update.item.body, *path) for path in stuck)
        if is_asked_anew and not self._rollback:
            return None
        applied = await self._update(update, possible, claim, dry_run)
        note = f"{named(stuck)} stays as it is, because the cluster cannot change it back"
        return replace(applied.leaving(note), stuck=tuple(map(format_path, stuck)))

    async def _recreate(
        self, update: PreparedUpdate, body: KubeObject, claim: Claim, why: str, dry_run: bool
    ) -> Applied:
        item, live = update.item, update.live
        replicas = field(live, "spec", "replicas")
        is_dropped = any(one.path == ("spec", "replicas") for one in update.leftovers(body).unwanted)
        if replicas not in (None, 1) and not is_dropped and isinstance(body.get("spec"), dict):
            body = body | {"spec": {"replicas": replicas} | body["spec"]}
        stays = what_stays(item.key, live)
        if dry_run:
            return Applied("recreated", _declared_part(live, body), body).noting(why, stays)
        await delete_and_wait(self._context, item, live, orphan=bool(stays))
        after = await apply(self._context, item, body, None, dry_run=False)
        return self._applied("recreated", live, after, claim).noting(why, stays)

    async def _only_claim(self, item: Declared, live: KubeObject, claim: Claim, dry_run: bool) -> Applied:
        if not claim.is_new and marks.APP in marks.labels(live):
            return Applied("unchanged", live, live, note="create-only")
        metadata = self._marked(item, {"metadata": {}}, claim, {})["metadata"]
        patch = {"metadata": metadata | {"resourceVersion": live["metadata"]["resourceVersion"]}}
        after = await self._context.client.write(
            "PATCH", item.path, patch, MERGE, marks.BOOKKEEPER, dry_run=dry_run
        )
        return Applied("adopted", live, after, note=claim.taking.note).noting(
            "create-only: its content stays"
        )

    def _marked(self, item: Declared, body: KubeObject, claim: Claim, current: dict[str, str]) -> KubeObject:
        """`current` has the stamps to keep: they name the release that last changed the object."""
        us = self._context.owner
        stamps = {
            marks.APP: us.app,
            marks.ENVIRONMENT: us.environment,
            marks.RELEASE: self._version,
            marks.COMMIT: item.bundle.commit,
        }
        ours = {name: current.get(name, value) for name, value in stamps.items()}
        ours |= {marks.OWNERS: marks.owners_text(claim.owners), marks.CONTENT: item.content}
        ours |= self._handover.guard(item.body)
        body["metadata"]["annotations"] = marks.annotations(body) | ours
        body["metadata"]["labels"] = marks.labels(body) | {marks.APP: ours[marks.APP]}
        return body

    def _applied(self, effect: Effect, before: KubeObject | None, after: KubeObject, claim: Claim) -> Applied:
        return Applied(effect, before, after, fingerprint(after, self._context.manager), claim.note)


async def _restarts_nothing(update: PreparedUpdate, body: KubeObject) -> bool:
    try:
        return bool(pod_template((await update.rehearse(body)).after) == pod_template(update.live))
    except (Rejected, Unchangeable):
        return False


def _may_be_recreated_unasked(item: Declared, live: KubeObject) -> bool:
    """Not a Job that has completed, which would do its work a second time."""
    has_run = item.key.type == JOB and judge_job(live).state == "healthy"
    if has_run or marks.annotations(item.body).get(marks.RECREATE) == "false":
        return False
    return is_replaceable(item.key) or marks.is_on(live, marks.RECREATE)


def _declared_part(live: object, body: object) -> KubeObject:
    """The live values of the declared fields, so that a diff does not show defaults as removed."""

    def part(theirs: object, ours: object) -> object:
        if isinstance(theirs, dict) and isinstance(ours, dict):
            return {key: part(value, ours[key]) for key, value in theirs.items() if key in ours}
        if isinstance(theirs, list) and isinstance(ours, list):
            return [*map(part, theirs, ours), *theirs[len(ours) :]]
        return theirs

    result = part(live, body)
    return result if isinstance(result, dict) else {}

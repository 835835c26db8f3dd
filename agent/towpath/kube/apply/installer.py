"""One promotion's work at a target.

Every part can be done again, so a temporary error, like a restart, simply starts the step over.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from towpath.kube.api.informer import Informer
from towpath.kube.apply.applier import Applied, Applier
from towpath.kube.apply.batches import BatchApplier
from towpath.kube.apply.crds import declare_for_rollout
from towpath.kube.apply.hooks import HookRunner
from towpath.kube.apply.pruning import Pruner
from towpath.kube.context import TargetContext
from towpath.kube.delivery import Bundle, Delivery, Policy
from towpath.kube.health.assessor import JudgeObject
from towpath.kube.health.rules import HealthChecker, judge_with
from towpath.kube.health.wait import wait_until_healthy
from towpath.kube.objects.declaration import Declarations, Declared, declare
from towpath.kube.objects.hook_annotations import AFTER_REMOVAL, BEFORE_REMOVAL, Hook, hook_of
from towpath.kube.objects.identity import DEFINITION, JOB, ObjectKey
from towpath.kube.objects.masks import SecretMask
from towpath.kube.objects.sequence import FOUNDATIONS, batch_of, foundations_of, is_custom
from towpath.kube.state.inventory import Inventory, InventoryEntry
from towpath.model.errors import PermanentError
from towpath.model.events.status import Change, Problem
from towpath.model.text.wording import counted
from towpath.model.work import Failure, OnProgress, Outcome, Progress
from towpath.runtime.retry import retry

_FINALIZER_SECONDS = 20
_MOST_UNREADY = 5
_MOST_KEPT_FOR_FAILURE = timedelta(minutes=1)


class Installer:
    def __init__(
        self,
        context: TargetContext,
        delivery: Delivery,
        policy: Policy,
        promotion: str,
        deadline: datetime | None,
        rollback: bool,
        on_progress: OnProgress,
    ) -> None:
        self._context = context
        self._delivery = delivery
        self._policy = policy
        self._promotion = promotion
        self._deadline = deadline
        self._rollback = rollback
        self._on_progress = on_progress
        self._secret_mask = SecretMask(context, [delivery])
        self._has_begun = False
        self._progress = Progress("starting")
        self._changes: dict[tuple[object, ...], Change] = {}
        self._unchecked: list[str] = []
        self._unready: list[str] = []
        self._failed: list[Problem] = []

    async def deploy(self, step: str, verdict: JudgeObject | None = None) -> Outcome:
        """Applies one bundle, waits for its health and prunes what it dropped.

        `verdict` replaces the health rules for this bundle's objects, once their generation is observed.
        """
        judge = (
            partial(judge_with, verdict, may_fail_early=True)
            if verdict
            else HealthChecker(self._policy.health_rules).judge
        )
        hooks = [
            hook
            for bundle in self._delivery.bundles
            for manifest in (bundle.manifests if bundle.step == step else [])
            if (hook := hook_of(manifest.object))
        ]
        try:
            async with asyncio.timeout(self._seconds_before_failure_hooks(hooks)):
                return await self._retrying(lambda: self._deploy(step, judge), "healthy")
        except TimeoutError:
            failure = self._so_far().overdue()
        except Failure as error:
            failure = error
        if self._has_begun and any(hook.is_argos for hook in hooks):
            self._failed, items = failure.problems, self._declarations.of_step(step)
            self._tell(Progress("running the hooks for a failure"))
            outcome = await self._retrying(lambda: self._hooks.end_sync(items, succeeded=False), "")
            failure = Failure(*failure.problems, changes=outcome.changes)
        raise failure

    async def finish(self) -> Outcome:
        """Call it when all steps have succeeded. Prunes steps that the pipeline no longer has."""
        return await self._retrying(self._finish, "done")

    async def uninstall(self, run_hooks: bool) -> Outcome:
        return await self._retrying(lambda: self._uninstall(run_hooks), "removed")

    def close(self) -> None:
        """Its parts call back into it, so its objects would stay until the next full garbage collection."""
        with suppress(AttributeError):
            del self._batches, self._hooks

    def _seconds_before_failure_hooks(self, hooks: list[Hook]) -> float | None:
        """The usual way to fail is to run out of time, and Argo CD's SyncFail hooks need some too."""
        if self._deadline is None or not any("SyncFail" in hook.events for hook in hooks):
            return None
        left = self._deadline - datetime.now(UTC)
        return (left - min(_MOST_KEPT_FOR_FAILURE, left / 4)).total_seconds()

    async def _retrying(self, work: Callable[[], Awaitable[None]], result: str) -> Outcome:
        self._unready = []
        try:
            await retry(work, on_error=lambda error: self._tell(Progress(str(error), retrying=True)))
        except asyncio.CancelledError:
            self._on_progress(self._so_far())
            raise
        except PermanentError as error:
            problems = error.problems if isinstance(error, Failure) else [Problem(message=str(error))]
            raise Failure(*self._failed, *self._explained(problems), changes=self._so_far().changes) from None
        changes, unchecked = list(self._changes.values()), self._unchecked
        effects = ", ".join(f"{count} {one}" for one, count in Counter(c.effect for c in changes).items())
        remark = f"; the health of {len(unchecked)} could not be judged" if unchecked else ""
        return Outcome((f"{result}: {effects}" if effects else result) + remark, changes, unchecked)

    def _so_far(self) -> Progress:
        problems, changes = self._explained(self._progress.problems), list(self._changes.values())
        return replace(self._progress, problems=problems, changes=changes, failed=self._failed)

    def _explained(self, problems: list[Problem]) -> list[Problem]:
        detailed = (one.model_copy(update={"details": one.details + self._unready}) for one in problems)
        return list(map(self._secret_mask.scrubbed, detailed))

    async def _begin(self, *, only_to_finish: bool = False) -> None:
        if self._has_begun:
            return
        inventory = await Inventory.load(self._context)
        earlier = await inventory.live_deliveries(only_to_mask=True)
        if only_to_finish and inventory.has_begun(self._delivery, self._promotion):
            self._equip(inventory, [self._delivery, *earlier], Declarations())
            return
        declarations = await declare_for_rollout(
            self._context, inventory, self._delivery, self._policy, self._promotion
        )
        if declarations.problems:
            raise Failure(*declarations.problems)
        self._equip(inventory, [self._delivery, *earlier], declarations)
        await inventory.begin(self._delivery, declarations.items, self._promotion)
        if any(item.key not in inventory.entries for item in declarations.items):
            # A CRD that the cluster had from elsewhere was deleted since this promotion began.
            inventory.expect(declarations.items, self._promotion)
            await inventory.save()
        self._has_begun = True

    def _equip(self, inventory: Inventory, deliveries: list[Delivery], declarations: Declarations) -> None:
        context, version = self._context, deliveries[0].version
        self._inventory = inventory
        self._deliveries = deliveries
        self._declarations = declarations
        self._secret_mask = SecretMask(context, deliveries)
        applier = Applier(
            context, inventory, declarations.items, self._policy, version, rollback=self._rollback
        )
        self._batches = BatchApplier(context, inventory, applier, self._secret_mask, self._record)
        judge = HealthChecker(self._policy.health_rules).judge
        self._hooks = HookRunner(
            context, inventory, applier, self._secret_mask, judge, self._record, self._tell
        )

    async def _deploy(self, step: str, judge: JudgeObject) -> None:
        await self._begin()
        state = self._inventory.state
        items = self._declarations.of_step(step)
        bundle = next(bundle for bundle in self._delivery.bundles if bundle.step == step)
        moment = await self._moment(bundle, items)
        for change in self._declarations.left:
            if change.step == step:
                self._record(change)
        if f"{step} healthy" in state.done:
            self._record_as_done([item for item in items if not item.hook])
        else:
            await self._apply_until_healthy(step, items, moment, judge)
            state.done.append(f"{step} healthy")
        await self._hooks.run(items, f"post-{moment}", "PostSync")
        if bundle.run_tests and not self._rollback:
            await self._hooks.run(items, "test")
        await self._hooks.end_sync(items, succeeded=True)
        has_pruned = await self._prune(lambda entry: entry.dropped and entry.step == step)
        is_first = self._note_installed(step, moment)
        # Otherwise a restart that does not know of this merely finds every object unchanged.
        if is_first or has_pruned or any(item.hook or _is_run(item) for item in items):
            await self._inventory.save()

    def _note_installed(self, step: str, moment: str) -> bool:
        """Whether that is news."""
        state = self._inventory.state
        if is_first := step not in state.installed:
            state.installed.append(step)
            state.done.append(f"{step} {moment}")
        return is_first

    async def _moment(self, bundle: Bundle, items: list[Declared]) -> str:
        if self._rollback:
            return "rollback"
        if f"{bundle.step} install" in self._inventory.state.done:
            return "install"
        release = bundle.helm_release if any(item.hook for item in items) else None
        is_installed = await self._inventory.is_installed(bundle.step, release, self._policy.take_from)
        return "upgrade" if is_installed else "install"

    async def _apply_until_healthy(
        self, step: str, items: list[Declared], moment: str, judge: JudgeObject
    ) -> None:
        """Without Argo CD's annotations there is one sync wave."""
        foundations = foundations_of(items)
        sync_waves: dict[int, list[Declared]] = {}
        for item in items:
            if (not item.hook or "Sync" in item.hook.events) and item not in foundations:
                sync_waves.setdefault(item.sync_wave, []).append(item)
        *earlier, last = sorted(sync_waves) or [0]
        with Informer(self._context) as informer:
            results = await self._apply(foundations, informer)
            has_prepared = await self._hooks.run(items, f"pre-{moment}", "PreSync")
            for number in (*earlier, last):
                wave, deed = sync_waves.get(number, []), f"{step} wave {number} healthy"
                objects = [item for item in wave if not item.hook]
                if deed in self._inventory.state.done:
                    # A Job that has ended may have been cleaned up since, and must not run again.
                    self._record_as_done([item for item in objects if _is_run(item)])
                    objects = [item for item in objects if not _is_run(item)]
                results |= await self._apply(objects, informer)
                with self._telling_what_is_unready(results, informer, judge):
                    has_run_hooks = await self._hooks.run(wave, "Sync")
                    # Helm does not wait before these, so a chart's pods may need what they do.
                    if (
                        number == last
                        and moment == "install"
                        and await self._hooks.run(items, "post-install")
                    ):
                        has_run_hooks = True
                        # For Helm this ends the install. Whatever health says, they must not run again.
                        self._note_installed(step, moment)
                        await self._inventory.save()
                awaited = list(results) if number == last else self._gating(objects)
                await self._wait(awaited, objects, results, informer, judge, has_prepared, has_run_hooks)
                if number != last and deed not in self._inventory.state.done:
                    await self._inventory.mark_done(deed)

    async def _wait(
        self,
        awaited: list[ObjectKey],
        just_applied: list[Declared],
        results: dict[ObjectKey, Applied],
        informer: Informer,
        judge: JudgeObject,
        ran_hooks_before: bool,
        ran_hooks_since: bool,
    ) -> None:
        changed = {key for key, one in results.items() if one.effect not in ("unchanged", "adopted")}
        awaiting_status = {
            item.key
            for item in just_applied
            if item.key in changed and item.resource.has_status and is_custom(item.key)
        }
        baseline = {key: results[key].after for key in awaited}
        may_recover = set(results) - changed if changed or ran_hooks_before else set()
        if ran_hooks_since:
            # They may have cured whatever went wrong until now.
            baseline |= {key: informer.get(key) or baseline[key] for key in baseline.keys() - awaiting_status}
            may_recover = set(results)
        self._unchecked = await wait_until_healthy(
            self._context,
            informer,
            baseline,
            judge,
            self._tell,
            awaiting_status=awaiting_status,
            may_recover=may_recover,
        )

    @contextmanager
    def _telling_what_is_unready(
        self, applied: Iterable[ObjectKey], informer: Informer, judge: JudgeObject
    ) -> Iterator[None]:
        """A hook that fails or hangs may only be waiting for one of them."""
        try:
            yield
        except (Failure, asyncio.CancelledError):
            self._unready = [
                f"meanwhile {self._context.subject(key)}: {verdict.reason}"
                for key in applied
                if (live := informer.get(key)) and (verdict := judge(live)).state != "healthy"
            ][:_MOST_UNREADY]
            raise

    def _gating(self, objects: list[Declared]) -> list[ObjectKey]:
        """Those that the next sync wave waits for. What ails an untouched one may be in that very wave."""
        entries = self._inventory.entries
        return [item.key for item in objects if not self._rollback or entries[item.key].effect != "unchanged"]

    async def _apply(self, objects: list[Declared], informer: Informer) -> dict[ObjectKey, Applied]:
        results: dict[ObjectKey, Applied] = {}
        first = [item for item in objects if batch_of(item.key) == FOUNDATIONS]
        for part in filter(None, (first, [item for item in objects if batch_of(item.key) != FOUNDATIONS])):
            self._tell(Progress(f"applying {counted(len(part), 'object')}", is_busy=True))
            applied = await self._batches.apply(part, informer)
            if definitions := {key: one.after for key, one in applied.items() if key.type == DEFINITION}:
                await wait_until_healthy(
                    self._context, informer, definitions, HealthChecker([]).judge, self._tell
                )
            results |= applied
        return results

    def _record_as_done(self, objects: list[Declared]) -> None:
        for item in objects:
            self._record(item.change(self._inventory.entries[item.key].effect))

    async def _finish(self) -> None:
        await self._begin(only_to_finish=True)
        evidence = await self._failed_runs() if self._rollback else set()
        await self._prune(lambda entry: entry.dropped and entry.key not in evidence)
        steps = {bundle.step for bundle in self._delivery.bundles}
        self._inventory.state.installed = [step for step in self._inventory.state.installed if step in steps]
        await self._inventory.succeed()

    async def _failed_runs(self) -> set[ObjectKey]:
        """Their logs say why there is a rollback, which may follow them within a second."""
        judge, failed = HealthChecker(self._policy.health_rules).judge, set()
        for entry in self._inventory.entries.values():
            if entry.dropped and not entry.observed:
                resource = await self._context.discovery.find_in_any_version(entry.api_version, entry.kind)
                live = resource and await self._context.client.get(resource.path(entry.namespace, entry.name))
                if live and judge(live).state == "failed":
                    failed.add(entry.key)
        return failed

    async def _uninstall(self, run_hooks: bool) -> None:
        inventory = await Inventory.load(self._context)
        if not inventory.state.promotion:
            return
        deliveries = await inventory.live_deliveries() or [self._delivery]
        declarations = await declare(self._context, deliveries[0], self._promotion)
        self._equip(inventory, deliveries, declarations)
        hooks = [
            item
            for item in declarations.items
            if run_hooks and item.hook and item.hook.events & {*BEFORE_REMOVAL, *AFTER_REMOVAL}
        ]
        inventory.expect(hooks, self._promotion)
        await inventory.save()
        await self._hooks.run(hooks, *BEFORE_REMOVAL)
        await self._prune(lambda entry: entry.dropped, is_removal=True)
        await self._hooks.run(hooks, *AFTER_REMOVAL)
        await self._prune(lambda _: True, is_removal=True)
        await inventory.erase()

    async def _prune(self, wanted: Callable[[InventoryEntry], bool], *, is_removal: bool = False) -> bool:
        if entries := list(filter(wanted, self._inventory.entries.values())):
            self._tell(Progress("pruning", is_busy=True))
            pruner = Pruner(self._context, self._inventory, is_removal=is_removal, deletes=self._policy.prune)
            patience = math.inf if is_removal else _FINALIZER_SECONDS
            await pruner.prune(entries, self._deliveries, self._record, self._tell, patience)
        return bool(entries)

    def _record(self, change: Change) -> None:
        # After a retry the object is unchanged, but the first attempt's effect is the one that counts.
        key = change.api_version, change.kind, change.namespace, change.name, change.effect == "run"
        if key not in self._changes or self._changes[key].effect == "unchanged":
            self._changes[key] = change

    def _tell(self, progress: Progress) -> None:
        problems = list(map(self._secret_mask.scrubbed, progress.problems))
        message = self._secret_mask.scrub(progress.message) if progress.retrying else progress.message
        progress = Progress(message, problems, progress.retrying, is_busy=progress.is_busy)
        if progress != self._progress:
            self._progress = progress
            self._on_progress(progress)


def _is_run(item: Declared) -> bool:
    return item.generated or item.key.type == JOB

"""Finds out what a rollout would do, by server-side dry runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from towpath.kube.api.discovery import NAMESPACES
from towpath.kube.api.errors import Rejected, WebhookDown
from towpath.kube.api.informer import Informer
from towpath.kube.apply.applier import Applied, Applier, BeingDeleted
from towpath.kube.apply.crds import declare_for_rollout
from towpath.kube.apply.handover import RESTARTS
from towpath.kube.apply.pruning import Pruner
from towpath.kube.apply.update import check_as_new
from towpath.kube.context import TargetContext
from towpath.kube.delivery import Delivery, Plan, Policy
from towpath.kube.drift.additions import MOST_OBJECTS, added_by_hand
from towpath.kube.health.fields import mappings, text
from towpath.kube.objects import marks
from towpath.kube.objects.declaration import Declared, declare
from towpath.kube.objects.hook_annotations import AFTER_REMOVAL, BEFORE_REMOVAL, SYNC
from towpath.kube.objects.identity import DEFINITION, NAMESPACE, ObjectKey
from towpath.kube.objects.masks import SecretMask
from towpath.kube.objects.sequence import FOUNDATIONS, batch_of, kind_defined_by, missed_by
from towpath.kube.objects.untrusted import DECOYS_REJECTED, Exposure, UntrustedMask
from towpath.kube.state.inventory import Inventory
from towpath.kube.state.secrets import create_target_namespace
from towpath.model.base import KubeObject
from towpath.model.errors import PermanentError, TemporaryError, TowpathError
from towpath.model.events.status import Change, Problem
from towpath.model.text.wording import listing
from towpath.model.work import Failure


async def plan(
    context: TargetContext, delivery: Delivery, policy: Policy, *, rollback: bool, is_observed: bool
) -> Plan:
    """If the target `is_observed`, what its watches show will do. The rollout itself asks the server."""
    inventory = await Inventory.load(context)
    declarations = await declare_for_rollout(context, inventory, delivery, policy, promotion="")
    secret_mask = (
        UntrustedMask(context, delivery, await Exposure.load(context, inventory))
        if context.is_untrusted
        else SecretMask(context, [delivery, *await inventory.live_deliveries(only_to_mask=True)])
    )
    applier = Applier(context, inventory, declarations.items, policy, delivery.version, rollback=rollback)
    items = await _due(declarations.items, inventory, policy, rollback)
    rehearsal = _DryRun(context, applier, secret_mask, await applier.read_ours(items, may_lag=is_observed))
    notes = declarations.notes + await rehearsal.look_at_namespaces(items)
    findings = _Findings(list(declarations.left), list(declarations.problems), [])

    foundations = [item for item in items if batch_of(item.key) == FOUNDATIONS]
    rest = sorted((item for item in items if item not in foundations), key=lambda item: batch_of(item.key))
    rehearsal.coming = {item.key for item in items if item.key not in rehearsal.live}
    with Informer(context) as informer:
        # Foundations first, to learn which CRDs change.
        rehearse = partial(rehearsal.rehearse, informer)
        results = [*await context.each(foundations, rehearse), *await context.each(rest, rehearse)]
    for item, result in results:
        if isinstance(result, TowpathError):
            findings.add_error(secret_mask.problem(item, result), result)
        elif item.hook and item.hook.events == {"SyncFail"}:
            notes.append(f"{context.subject(item.key)} runs only if the rollout fails")
        elif item.hook:
            findings.changes.append(item.change("run", note=f"hook: {', '.join(sorted(item.hook.events))}"))
        else:
            findings.changes.append(await secret_mask.change(item, result))

    pruner = Pruner(context, inventory, deletes=policy.prune)
    declared = {item.key for item in declarations.items}
    dropped = [entry for key, entry in inventory.entries.items() if key not in declared]
    for entry, fate in await context.each(dropped, lambda entry: pruner.drop(entry, dry_run=True)):
        if isinstance(fate, TowpathError):
            findings.add_error(secret_mask.scrubbed(pruner.problem(entry, fate)), fate)
        elif fate:
            findings.changes.append(fate)

    if findings.lasting:
        raise Failure(*findings.lasting)
    if findings.passing:
        raise TemporaryError(str(findings.passing[0]))
    gone = {entry.step for entry in dropped} - {bundle.step for bundle in delivery.bundles}
    notes += [f"the pipeline no longer has step {step}, so its objects are pruned" for step in sorted(gone)]
    # Sorted, since dry runs end in any order, and equal targets must have equal plans.
    notes += [f"{listing(sorted(subjects))}: {why}" for why, subjects in sorted(rehearsal.doubts.items())]
    notes += _notes_on_crds(findings.changes)
    if restarted := [f"{one.kind}/{one.name}" for one in findings.changes if RESTARTS in one.note]:
        notes.append(f"taking over restarts the pods of {listing(restarted)} once")
    notes += sorted(applier.ownership.handover.notes)
    if skipped := [
        context.subject(one.key) for one in declarations.items if one.hook and one.hook.is_skipped
    ]:
        notes.append(f"{listing(skipped)}: not applied, as argocd.argoproj.io/hook: Skip asks")
    rehearsed = ((item, result) for item, result in results if isinstance(result, Applied) and result.before)
    warnings = [warning for item, result in rehearsed for warning in _warnings(context, item, result)]
    return Plan(findings.changes, notes, warnings[:MOST_OBJECTS])


async def plan_removal(context: TargetContext, *, run_hooks: bool) -> list[Change]:
    inventory = await Inventory.load(context)
    changes = []
    for delivery in (await inventory.live_deliveries())[:1] if run_hooks else ():
        for item in (await declare(context, delivery, promotion="")).items:
            if item.hook and (events := item.hook.events & {*BEFORE_REMOVAL, *AFTER_REMOVAL}):
                changes.append(item.change("run", note=f"hook: {', '.join(sorted(events))}"))
    pruner = Pruner(context, inventory, is_removal=True)
    for entry, fate in await context.each(inventory.entries.values(), partial(pruner.drop, dry_run=True)):
        if isinstance(fate, PermanentError):
            raise Failure(pruner.problem(entry, fate))
        if isinstance(fate, TowpathError):
            raise fate
        changes += [fate] if fate else []
    return changes


def _warnings(context: TargetContext, item: Declared, applied: Applied) -> Iterator[str]:
    if addition := added_by_hand(context, item, applied.after):
        yield f"this was added by hand, and stays: {addition}"
    sharers = [one.in_words() for one in marks.owners_of(applied.after) if one.app != context.owner.app]
    if sharers and item.key.namespace and applied.effect in ("changed", "recreated"):
        yield f"{context.subject(item.key)} changes for {listing(sharers)} too"


def _notes_on_crds(changes: list[Change]) -> list[str]:
    """They matter to the whole cluster, and a diff does not show one that is left alone."""
    by_note: dict[str, list[str]] = {}
    for change in changes:
        if change.kind == DEFINITION[1] and change.note and change.effect not in ("run", "kept"):
            by_note.setdefault(change.note, []).append(f"{change.kind}/{change.name}")
    return [f"{listing(subjects)}: {note}" for note, subjects in by_note.items()]


async def _due(items: list[Declared], inventory: Inventory, policy: Policy, rollback: bool) -> list[Declared]:
    """All objects, and the hooks that this rollout would run."""
    events: dict[str, set[str]] = {}
    for bundle in {item.bundle.step: item.bundle for item in items if item.hook}.values():
        is_installed = await inventory.is_installed(bundle.step, bundle.helm_release, policy.take_from)
        moment = "rollback" if rollback else "upgrade" if is_installed else "install"
        tests = ["test"] if bundle.run_tests and not rollback else []
        events[bundle.step] = {f"pre-{moment}", f"post-{moment}", *tests, *SYNC, "SyncFail"}
    # A rollback runs no step that leaves nothing behind, such as a Job.
    items = [item for item in items if item.bundle.observed or not rollback]
    return [item for item in items if not item.hook or item.hook.events & events[item.bundle.step]]


@dataclass
class _Findings:
    changes: list[Change]
    lasting: list[Problem]
    passing: list[Problem]

    def add_error(self, problem: Problem, error: TowpathError) -> None:
        (self.lasting if isinstance(error, PermanentError) else self.passing).append(problem)


class _DryRun:
    """A dry run cannot build on another, so some failures only mean that a thing is not there yet."""

    def __init__(
        self, context: TargetContext, applier: Applier, mask: SecretMask, live: dict[ObjectKey, KubeObject]
    ) -> None:
        self._mask = mask
        self._context = context
        self._applier = applier
        self._missing_namespaces: set[str] = set()
        self._changing_kinds: set[tuple[str, str]] = set()
        self._webhooks: set[str] = set()
        self.live = live
        self.coming: set[ObjectKey] = set()
        self.doubts: dict[str, list[str]] = {}

    async def look_at_namespaces(self, items: list[Declared]) -> list[str]:
        own = self._context.owner.namespace
        self._webhooks = {
            text(webhook, "name")
            for item in items
            if item.key.kind.endswith("WebhookConfiguration")
            for webhook in mappings(item.body, "webhooks")
        }
        named = {own, *(item.key.namespace for item in items if item.key.namespace)}
        for namespace in named - {key.namespace for key in self.live}:
            try:
                if not await self._context.client.get(NAMESPACES.path(None, namespace)):
                    self._missing_namespaces.add(namespace)
            except Rejected:
                continue  # An agent without cluster-wide rights finds out from the dry runs.
        if own not in self._missing_namespaces:
            return []
        await create_target_namespace(self._context, dry_run=True)
        return [f"namespace {own} does not exist and will be created"]

    async def rehearse(self, informer: Informer, item: Declared) -> Applied:
        as_new = Applied("created", None, item.body)
        is_there = item.served and item.key.namespace not in self._missing_namespaces
        if is_there and not self._context.is_untrusted:
            # A rollout needs the right to watch, and will find this watch still open.
            await informer.follow(item.resource, item.key)
        try:
            return await self._try(item) or as_new
        except TowpathError as error:
            if not (excuse := self._excuse(item, error) or await self._excuse_by_decoys(item, error)):
                raise
        self._doubt(item, f"not checked, because {excuse}")
        if live := await self._context.client.get(item.path):
            return Applied("changed", live, live, note="not compared")
        return as_new

    async def _try(self, item: Declared) -> Applied | None:
        """None if it counts as new."""
        if item.key.namespace in self._missing_namespaces:
            self._check_namespace_comes(item)
        if not item.served:
            self._doubt(item, "not checked, because the CRD comes with this release")
        elif item.key.namespace in self._missing_namespaces:
            await self._check_elsewhere(item)
        elif item.hook or item.generated:
            await self._applier.ownership.claim(item, await self._context.client.get(item.path))
            await self._applier.check_as_new(item)
        else:
            applied = await self._converge(item)
            if item.key.type == DEFINITION and applied.effect != "unchanged":
                self._changing_kinds.add(kind_defined_by(item))
            return applied
        return None

    async def _excuse_by_decoys(self, item: Declared, error: TowpathError) -> str:
        """A complaint may name neither a decoy nor its field, like that of a quantity, or of a request above
        a limit. So only one that stays the same with other decoys is a reason to refuse."""
        if not isinstance(error, Rejected) or not (others := self._mask.with_other_decoys(item)):
            return ""
        last = error
        for other in others:
            try:
                await self._try(other)
                break
            except Rejected as again:
                lasting = [one for one in again.complaints if one in last.complaints]
                if lasting and last is error:
                    return ""
                if lasting:
                    # The first complaint kept the server from getting this far.
                    hidden = Rejected("; ".join(lasting), again.code, again.reason)
                    if excuse := self._excuse(item, hidden):
                        return excuse
                    raise hidden from None
                last = again
        return DECOYS_REJECTED

    async def _converge(self, item: Declared) -> Applied:
        live = self.live.get(item.key)
        if self._context.is_untrusted:
            live = live or await self._context.client.get(item.path)
        rehearsable = self._mask.rehearsable(item, live) if live else item
        if rehearsable:
            return await self._applier.converge(rehearsable, live, dry_run=True)
        assert live is not None
        claim = await self._applier.ownership.claim(item, live)
        await check_as_new(self._context, item, item.key.namespace, replacing=True)
        return Applied("uncompared", live, live, note=claim.note)

    def _check_namespace_comes(self, item: Declared) -> None:
        name = item.key.namespace or ""
        if name != self._context.owner.namespace and ObjectKey(*NAMESPACE, None, name) not in self.coming:
            raise PermanentError(
                f"its namespace {name} does not exist and is not in this release; "
                f"the source's forceNamespace would move it to {self._context.owner.namespace}"
            )

    async def _check_elsewhere(self, item: Declared) -> None:
        try:
            await self._applier.check_as_new(item, self._context.home)
        except Rejected as error:
            if error.is_invalid:
                raise
            self._doubt(item, f"not checked, because namespace {item.key.namespace} does not exist yet")
        else:
            self._doubt(
                item, f"valid, but not checked against the policies of the new namespace {item.key.namespace}"
            )

    def _excuse(self, item: Declared, error: TowpathError) -> str:
        message = str(error)
        if isinstance(error, BeingDeleted):
            return "it is being deleted, and will be created again afterwards"
        if isinstance(error, WebhookDown) and any(f'"{name}"' in message for name in self._webhooks):
            return "a webhook of this release does not answer yet"
        if isinstance(error, Rejected) and (excuse := self._mask.excuse(item, error)):
            return excuse
        if not isinstance(error, Rejected) or error.is_by_policy:
            return ""
        if "does not support dry run" in message:
            return "a webhook does not support dry runs"
        if error.is_invalid and item.key.type in self._changing_kinds:
            return "the CRD changes with this release"
        missed = missed_by(error, self.coming - {item.key})
        return f"{missed.kind}/{missed.name} comes with this release" if missed else ""

    def _doubt(self, item: Declared, why: str) -> None:
        self.doubts.setdefault(why, []).append(f"{item.key.kind}/{item.key.name}")

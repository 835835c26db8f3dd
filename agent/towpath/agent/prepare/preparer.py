"""Fetches, renders, imports and dry-runs one order. No object changes."""

import asyncio
import copy
import hmac
import json
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path

from towpath.agent.apply.records import TargetRecord
from towpath.agent.apply.tasks import policy_of
from towpath.agent.prepare.cache import Memo, Prepared, PreparedCache
from towpath.agent.prepare.drafts import Drafted, draft_steps, finish_drafts, objects_of, staged_steps
from towpath.agent.prepare.git_findings import PrepareFailed, newer_releases, replaced_tags
from towpath.agent.prepare.shared_objects import check_shared_objects
from towpath.agent.slots import Slots
from towpath.agent.steps.interface import DraftContext
from towpath.git.cache import GitMirrors
from towpath.git.disk import scratch_folder
from towpath.images.artifacts import Artifacts
from towpath.images.placement import BadImage, ImagePlacer
from towpath.kube.cluster import KubeCluster
from towpath.kube.delivery import Delivery, Plan
from towpath.kube.objects.hook_annotations import hook_of
from towpath.kube.target import KubeTarget
from towpath.model.base import KubeObject, canonical_json
from towpath.model.documents.steps import Step
from towpath.model.errors import PermanentError, TemporaryError, TowpathError
from towpath.model.events.promotion import Promotion, Stage
from towpath.model.events.status import CommitLog, GitFindings, ImageUse, Preparation, Problem
from towpath.model.manifest import Manifest
from towpath.model.state.release import source_pin
from towpath.model.state.release_inputs import Pins
from towpath.model.state.scope import Scope, choices_by_name, placeholders_read
from towpath.model.text.field_paths import value_at
from towpath.model.text.redaction import Redactor
from towpath.model.work import Failure
from towpath.render.request import LiveTarget
from towpath.runtime.settings.agent import AgentSettings

_ROLLBACK_EVENTS = ("pre-rollback", "post-rollback", "PreSync", "Sync", "PostSync")


class Preparer:
    def __init__(
        self, settings: AgentSettings, cluster: KubeCluster, hash_key: bytes, *, for_plans: bool = False
    ) -> None:
        self._for_plans = for_plans
        self._settings = settings
        self._cluster = cluster
        self._hash_key = hash_key
        self._mirrors = GitMirrors(settings.cache_folder / "git", settings.git)
        self._artifacts = Artifacts(settings)
        self._placer = ImagePlacer(settings.registry, only_checks=for_plans)
        self._slots = Slots(settings.concurrency)
        self._cache = PreparedCache(settings.cache_folder / "prepared", settings.prepared_megabytes)

    async def answer(self, order: Promotion, redactor: Redactor) -> Prepared:
        """The same order gets the same answer for as long as the cache has it."""
        if prepared := await asyncio.to_thread(self._cache.answer_to, order):
            return prepared
        findings = GitFindings()
        try:
            return await self.prepare(order, redactor, findings)
        except PermanentError as error:
            raise PrepareFailed(error, findings) from None

    async def cached(self, order: Promotion) -> Prepared | None:
        """The render that an apply names."""
        return await asyncio.to_thread(self._cache.render_of, order, order.render) if order.render else None

    async def restore_images(self, delivery: Delivery, stage: Stage, *, is_rollback: bool) -> list[str]:
        """The registry may have cleaned some up since the render was made. Gives notes."""
        return await self._placer.restore(
            _needed_images(delivery, stage, is_rollback), is_rollback=is_rollback
        )

    async def prepare(
        self, order: Promotion, redactor: Redactor, findings: GitFindings | None = None
    ) -> Prepared:
        """It fills in `findings` as it goes."""
        async with self._slots.take(order.release.app):
            try:
                prepared = await self._prepare(order, redactor, findings)
            except BadImage as error:
                raise Failure(Problem(message=str(error)), bad_image=error.choice) from None
            except OSError as error:
                raise TemporaryError(f"cannot use the agent's cache: {error}") from None
        if not self._for_plans:
            await self._cache.keep(order, prepared)
        return prepared

    async def _prepare(self, order: Promotion, redactor: Redactor, findings: GitFindings | None) -> Prepared:
        release, recipe = order.release, order.recipe
        running = await read_record(self._target(order, "target"))
        pins = await self.resolve_sources(order)
        if findings:
            findings.newer.extend(await newer_releases(release, pins, self._mirrors))
        pins |= await self._resolve_digests(order)
        drafted = await draft_steps(self._context(order, order.pins | pins, redactor, running))
        for each in drafted:
            pins |= each.draft.pins
        if findings:
            findings.replaced.update(replaced_tags(order, objects_of(drafted), order.pins | pins, redactor))
        policy = policy_of(recipe)
        deliveries = {
            stage: Delivery(
                version=release.version,
                render="",
                bundles=[each.draft.bundle for each in drafted if each.stage == stage and each.draft.bundle],
                secrets=sorted(redactor.forms),
            )
            for stage in dict.fromkeys(["target", *(each.stage for each in drafted)])
        }
        plans: list[Plan] = []
        warnings: list[str] = []
        logs: list[CommitLog] = []

        async def plan() -> None:
            await finish_drafts(drafted)
            plans[:] = [
                await self._target(order, stage).plan(deliveries[stage], policy, rollback=order.rollback)
                for stage in deliveries
            ]

        async def plan_early() -> None:
            logs[:], warnings[:] = await self._compare_commits(order, pins, running)
            # An admission policy may want to see an image that has yet to arrive.
            with suppress(TowpathError):
                await plan()

        placed = await self._placer.place(
            objects_of(drafted),
            choices=release.images,
            rules=recipe.images,
            fields=recipe.image_fields,
            pins=order.pins | pins,
            meanwhile=plan_early,
        )
        if not plans:
            await plan()
        changes = [change for plan in plans for change in plan.changes]

        async def draft(other: Promotion) -> list[Drafted]:
            record = await read_record(self._target(other, "target"))
            return await draft_steps(self._context(other, order.pins | pins, redactor, record))

        await check_shared_objects(order, changes, self._target(order, "target"), draft)
        render = self._hash(drafted)
        notes = [*(note for each in drafted for note in each.draft.notes), *placed.notes]
        preparation = Preparation(
            render=render,
            pins=pins | placed.pins,
            images=placed.uses,
            files=[file for each in drafted for file in each.draft.files],
            notes=list(dict.fromkeys(notes + [note for plan in plans for note in plan.notes])),
            warnings=warnings + [warning for plan in plans for warning in plan.warnings],
            git=findings,
            commits=logs or None,
        )
        return Prepared(
            preparation=preparation,
            changes=changes,
            deliveries={
                stage: delivery.model_copy(
                    update={"render": render, "memo": _memo(drafted, stage, preparation).to_json()}
                )
                for stage, delivery in deliveries.items()
            },
        )

    def _target(self, order: Promotion, stage: Stage) -> KubeTarget:
        return self._cluster.target(order.release.app, order.environment, order.target.namespace, stage)

    def _context(
        self, order: Promotion, pins: Pins, redactor: Redactor, running: TargetRecord | None
    ) -> DraftContext:
        stages = {step.title: stage for stage, step in staged_steps(order.recipe)}
        # A rollback is meant to undo what runs.
        installed = running.installed if running and not order.rollback else None

        async def live(step: Step, helm_release: str) -> LiveTarget:
            target = self._target(order, stages[step.title])
            record = running if stages[step.title] == "target" else await read_record(target)
            generated = record.generated.get(step.title, {}) if record and not self._for_plans else {}
            redactor.add(generated)
            return LiveTarget(
                lookups=target.lookups,
                is_installed=partial(
                    target.installed, step.title, helm_release, order.recipe.take_from or ()
                ),
                next_revision=partial(target.next_revision, helm_release),
                generated=generated,
                read=target.read,
                files=installed.preparation.files if installed else (),
            )

        return DraftContext(
            recipe=order.recipe,
            scope=Scope.of(order.release, order.environment, order.target, order.recipe, pins),
            pins=pins,
            redactor=redactor,
            settings=self._settings,
            mirrors=self._mirrors,
            checkout=lambda name: self._checkout(order, name, pins.get(source_pin(name), "")),
            live=live,
            seed=self._seed(order),
            decoys=self._for_plans,
        )

    def _checkout(self, order: Promotion, name: str, revision: str) -> AbstractAsyncContextManager[Path]:
        source = order.release.sources[name]
        if not source.repo:
            return scratch_folder(self._settings.cache_folder / "empty")
        if source.artifact:
            return self._artifacts.checkout(source, revision)
        return self._mirrors.checkout(source.repo, revision, planned=order.is_planned(name))

    def _seed(self, order: Promotion) -> bytes:
        """The same whenever this release is prepared here, so that losing the cache changes no password."""
        release = order.release
        parts = ["seed", release.app, release.at.isoformat(), order.environment, order.target.name]
        return hmac.digest(self._hash_key, canonical_json(parts), "sha256")

    async def resolve_sources(self, order: Promotion) -> Pins:
        """Also those that no step here uses, so that the first report locks them all at one moment."""
        pins = {}
        for name, source in order.release.sources.items():
            revision = order.pins.get(source_pin(name)) or order.release.revisions.get(name)
            if not source.repo:
                continue
            if source.artifact:
                pins[source_pin(name)] = await self._artifacts.resolve(source, revision)
                continue
            pins[source_pin(name)] = await self._mirrors.resolve(
                source.repo, revision, source.branch, planned=order.is_planned(name)
            )
        return pins

    async def _resolve_digests(self, order: Promotion) -> Pins:
        """`${{ images.NAME.digest }}` is needed before there are any objects to find the image in."""
        read = placeholders_read(order.release, order.recipe, order.target)
        named = choices_by_name(order.release, order.recipe).items()
        wanted = list(dict.fromkeys(choice for name, choice in named if f"images.{name}.digest" in read))
        if not wanted:
            return {}
        containers = [{"name": "image", "image": choice.reference} for choice in wanted]
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "images"},
            "spec": {"containers": containers},
        }
        placed = await self._placer.place(
            [pod], choices=wanted, rules=order.recipe.images, fields=[], pins=order.pins
        )
        return placed.pins

    async def _compare_commits(
        self, order: Promotion, pins: Pins, running: TargetRecord | None
    ) -> tuple[list[CommitLog], list[str]]:
        """Gives the logs since what runs here, and warnings."""
        if running is None or running.installed is None or order.rollback:
            return [], []
        logs, warnings = [], []
        for name, source in order.release.sources.items():
            if not source.is_in_git:
                continue
            new, old = pins[source_pin(name)], running.installed.preparation.pins.get(source_pin(name))
            if not old or old == new:
                continue
            log = await self._mirrors.history(source.repo).log(name, old, new)
            logs += [log] if log else []
            if not (log and log.descends):
                relation = "does not descend" if log else "is not known to descend"
                warnings.append(
                    f"source {name}: commit {new[:12]} {relation} from {old[:12]}, which "
                    f"{running.installed.version} runs here; changes made there may be lost"
                )
        return logs, warnings

    def _hash(self, drafted: list[Drafted]) -> str:
        """Keyed, or it would let readers of the bus test guesses at a secret."""
        content = [
            [
                each.stage,
                each.step.to_json(),
                bundle
                and bundle.model_dump(mode="json", exclude={"commit", "manifests", "lookups", "revision"}),
                [_steady_part(manifest) for manifest in bundle.manifests] if bundle else [],
                *([each.draft.inputs] if bundle and any(one.varying for one in bundle.manifests) else []),
            ]
            for each in drafted
            for bundle in [each.draft.bundle]
        ]
        return hmac.new(self._hash_key, canonical_json(content), "sha256").hexdigest()


def _steady_part(manifest: Manifest) -> object:
    """A new certificate or a rotated password is no reason to approve a release again."""
    root = [copy.deepcopy(manifest.object) if manifest.varying else manifest.object]
    for *behind, last in ((0, *path) for path in manifest.varying):
        value_at(root, behind)[last] = None
    return root[0]


async def read_record(target: KubeTarget) -> TargetRecord | None:
    fields = await target.read_record()
    return None if fields is None else TargetRecord.model_validate(fields)


def _memo(drafted: list[Drafted], stage: Stage, preparation: Preparation) -> Memo:
    own = [each for each in drafted if each.stage == stage]
    generated = {each.step.name: each.draft.generated for each in own if each.draft.generated}
    # Only a prepare looks for the findings, and an apply that renders again must store the same content.
    lasting = preparation.model_copy(update={"git": None, "commits": None})
    return Memo(steps=[each.step for each in own], preparation=lasting, generated=generated)


def _needed_images(delivery: Delivery, stage: Stage, is_rollback: bool) -> list[ImageUse]:
    """The loss of one that only ran a migration or a test is no reason to refuse a rollback."""
    uses = Memo.model_validate(delivery.memo).preparation.images
    # The first change must not be made if the rollout that it is made for cannot follow.
    if stage == "before":
        return uses
    objects = json.dumps(
        [
            manifest.object
            for bundle in delivery.bundles
            for manifest in bundle.manifests
            if not is_rollback or (bundle.observed and _is_in_rollback(manifest.object))
        ]
    )
    return [use for use in uses if use.digest in objects]


def _is_in_rollback(kube_object: KubeObject) -> bool:
    hook = hook_of(kube_object)
    return hook is None or not hook.events.isdisjoint(_ROLLBACK_EVENTS)

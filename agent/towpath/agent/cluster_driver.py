"""A target in a real cluster."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import get_args

from towpath.agent.apply.records import TargetRecord, describe_old_state, rank
from towpath.agent.apply.tasks import Tasks, policy_of
from towpath.agent.driver import Address, Operation, TargetDriver, Work
from towpath.agent.lease import Lease
from towpath.agent.prepare.cache import Memo
from towpath.agent.prepare.planner import Planner
from towpath.agent.prepare.preparer import Preparer, read_record
from towpath.kube.cluster import KubeCluster
from towpath.kube.delivery import Delivery
from towpath.kube.state.inventory import Inventory
from towpath.kube.target import KubeTarget
from towpath.model.documents.steps import DEPLOY
from towpath.model.errors import PermanentError
from towpath.model.events.promotion import FormerName, Promotion, Stage
from towpath.model.events.status import Change, Hold, Preparation
from towpath.model.text.redaction import Redactor
from towpath.model.text.wording import listing
from towpath.model.work import Observation
from towpath.runtime.settings.agent import StepSettings


class ClusterDriver(TargetDriver):
    def __init__(
        self,
        address: Address,
        cluster: KubeCluster,
        lease: Lease,
        preparer: Preparer,
        planner: Planner,
        steps: StepSettings,
    ) -> None:
        self.redactor = Redactor()
        self._address = address
        self._cluster = cluster
        self._lease = lease
        self._preparer = preparer
        self._planner = planner
        self._steps = steps

    @property
    def _target(self) -> KubeTarget:
        """Not made up front: a namespace outside the limits must fail an order, where it is reported."""
        return self._cluster.target(*self._address)

    def reading_once(self) -> AbstractContextManager[None]:
        return self._cluster.recent_reads.reading_once()

    async def recover(self, order: Promotion) -> None:
        for former in reversed(order.formerly):
            if former.environment != order.environment:
                await self._take_over(former)
        is_done = order.withdrawn and order.reached in (None, rank(order))
        if order.action == "remove" and not is_done and await read_record(self._target) is None:
            async with self._lease.writing():
                for stage in get_args(Stage):
                    await self._at(stage).find_all_objects()

    async def read_record(self) -> TargetRecord | None:
        if record := await read_record(self._target):
            self.redactor.add(record.generated)
            return record
        return TargetRecord() if self._address.stage == "target" and await self._has_remains() else None

    async def remember(self, record: TargetRecord) -> None:
        async with self._lease.writing():
            await self._target.write_record(record.to_json())

    async def forget(self) -> None:
        async with self._lease.writing():
            await self._target.delete_record()

    async def hold(self) -> Hold | None:
        return await self._cluster.holds.on(self._address.namespace)

    async def hold_released(self) -> None:
        await self._cluster.holds.released(self._address.namespace)
        self._cluster.recent_reads.forget()

    async def prepare(self, order: Promotion) -> tuple[Preparation, list[Change]]:
        if order.plan:
            return await self._planner.plan(order, self.redactor)
        with self.reading_once():
            return await self._prepare(order)

    async def _prepare(self, order: Promotion) -> tuple[Preparation, list[Change]]:
        await self.recover(order)
        await self._mend_inventory(order)
        if order.dry_run and order.dry_run.of == "remove":
            return await self._plan_removal(order)
        if order.rollback and (stored := await self._stored(Operation.of(order))):
            self._learn_secrets(stored)
            notes = await self._preparer.restore_images(stored, order.stage, is_rollback=True)
            plan = await self._target.plan(stored, policy_of(order.recipe), rollback=True)
            preparation = Memo.model_validate(stored.memo).preparation
            # Those that it was stored with describe the target as it was then.
            today = {"notes": notes + plan.notes, "warnings": plan.warnings}
            return preparation.model_copy(update=today), plan.changes
        prepared = await self._preparer.answer(order, self.redactor)
        for delivery in prepared.deliveries.values():
            self._learn_secrets(delivery)
        await self._target.check_room(prepared.deliveries, prepared.changes)
        await self.hold()  # From now on the heartbeat tells of one, before an apply has to wait for it.
        return prepared.preparation, prepared.changes

    async def _plan_removal(self, order: Promotion) -> tuple[Preparation, list[Change]]:
        async with self._lease.writing():
            await self._target.find_all_objects()
        changes = [
            change
            for stage in ("target", "after", "before")
            for change in await self._at(stage).plan_removal(run_hooks=not order.no_hooks)
        ]
        return Preparation(render="", pins={}), changes

    async def load(self, order: Promotion) -> Work:
        await self._mend_inventory(order)
        if order.action == "remove":
            return self._tasks(Operation.of(order)).removal()
        return await self._installation(Operation.of(order), *await self._find(order))

    async def load_stored(self, rollback: Operation) -> Work | None:
        await self._mend_inventory(None)
        stored = await self._stored(rollback)
        return await self._installation(rollback, stored, []) if stored else None

    async def observe(self, record: TargetRecord, report: Callable[[Observation], object]) -> None:
        if record.installed is None:
            raise PermanentError("its record does not say what is installed")
        async with self._lease.writing():
            await self._target.observe(policy_of(record.installed), report, partial(self._objection, record))

    async def _take_over(self, former: FormerName) -> None:
        async def has_later_order(target: KubeTarget) -> bool:
            record = await read_record(target)
            return bool(record and record.attempt and rank(record.attempt) > former.until)

        if await has_later_order(self._at("target")):
            return
        for stage in get_args(Stage):
            giver = self._at(stage, former.environment)
            # The name may be in use again, by an environment with state of its own.
            if await giver.has_state() and not await has_later_order(giver):
                async with self._lease.writing():
                    await self._at(stage).take_over(giver)

    async def _objection(self, record: TargetRecord, inventory: Inventory) -> str | None:
        """`record` is the one that the last order left."""
        stored = await read_record(self._target)
        if stored is None:
            return "its record in the cluster is gone"
        if (stored.holds, stored.complete) != (record.holds, record.complete):
            return describe_old_state(stored)
        if not record.complete or (_names_current(record, inventory) and inventory.state.succeeded):
            return None
        if inventory.current is None:
            return "its inventory in the cluster is gone"
        named = inventory.current.version
        return f"its inventory in the cluster is of another rollout than the last, and names {named}"

    async def _mend_inventory(self, order: Promotion | None) -> None:
        """Or objects that it has forgotten would never be pruned, and nobody would know."""
        record = await read_record(self._target)

        async def is_suspect(inventory: Inventory) -> bool:
            if self._address.stage != "target":
                return False
            if record is None or record.holds is None:
                return order is not None and order.reached is not None
            if order and record.is_older_than(order):
                return True
            # An apply that has only just begun has yet to store its render.
            is_running = record.attempt is not None and record.attempt.phase == "applying"
            return not is_running and not _names_current(record, inventory)

        steps = [
            DEPLOY,
            *(step.title for step in (order.recipe.steps if order else ()) if step.use == DEPLOY),
        ]
        async with self._lease.writing():
            await self._target.mend_inventory(is_suspect, steps[-1], record.good if record else [])

    def _at(self, stage: Stage, environment: str | None = None) -> KubeTarget:
        address = self._address
        return self._cluster.target(address.app, environment or address.environment, address.namespace, stage)

    def _tasks(self, operation: Operation) -> Tasks:
        return Tasks(operation, self._address.stage, self._at, self._lease, self._steps)

    async def _installation(self, operation: Operation, delivery: Delivery, notes: list[str]) -> Work:
        self._learn_secrets(delivery)
        restored = await self._preparer.restore_images(
            delivery, self._address.stage, is_rollback=operation.rollback
        )
        return self._tasks(operation).installation(delivery, notes + restored)

    async def _find(self, order: Promotion) -> tuple[Delivery, list[str]]:
        """What the order names, with notes on how it was come by."""
        operation = Operation.of(order)
        if order.rollback and (stored := await self._stored(operation)):
            return stored, []
        # Half of a render with random values in it has been applied, and no second one would be the same.
        if await self._has_begun(order) and (stored := await self._stored_render(operation)):
            return stored, []
        cause = "the prepared render was no longer cached"
        if prepared := await self._preparer.cached(order):
            delivery = self._of_stage(prepared.deliveries)
            if not (changed := await self._target.outdated(delivery)):
                return delivery, []
            cause = f"what the render reads from the cluster has changed ({listing(changed)})"
        prepared = await self._preparer.prepare(order, self.redactor)
        if order.rollback:
            note = f"the objects of {order.release.version} were no longer stored, so it was rendered again"
            return self._of_stage(prepared.deliveries), [note]
        if order.render not in (None, prepared.preparation.render):
            raise PermanentError(
                f"{cause}, and rendering again gave other objects, "
                "so none was applied; `towpath promote` prepares it anew"
            )
        return self._of_stage(prepared.deliveries), []

    async def _stored(self, wanted: Operation) -> Delivery | None:
        if (stored := await self._stored_render(wanted)) or (wanted.exact and wanted.render):
            return stored
        return await self._target.stored(version=wanted.version)

    async def _stored_render(self, wanted: Operation) -> Delivery | None:
        """Several versions may share a render. The one that is asked for has the right commits."""
        if wanted.render is None:
            return None
        own = await self._target.stored(render=wanted.render, version=wanted.version)
        return own or await self._target.stored(render=wanted.render)

    async def _has_remains(self) -> bool:
        """Such as objects whose record someone deleted, or the Job before a first install that never came."""
        return await self._target.has_state() or await self._at("before").has_state()

    async def _has_begun(self, order: Promotion) -> bool:
        record = await self.read_record()
        return bool(record and record.attempt and rank(record.attempt) == rank(order))

    def _of_stage(self, deliveries: dict[Stage, Delivery]) -> Delivery:
        if self._address.stage not in deliveries:
            raise PermanentError(f"the recipe has no steps to run {self._address.stage} the rollout")
        return deliveries[self._address.stage]

    def _learn_secrets(self, delivery: Delivery) -> None:
        self.redactor.forms.update(delivery.secrets)


def _names_current(record: TargetRecord, inventory: Inventory) -> bool:
    held, current = record.holds, inventory.current
    return bool(held and current and (held.version, held.render) == (current.version, current.render))

"""Runs Helm's hooks, each at most once per promotion."""

from collections.abc import Callable

from towpath.kube import marks
from towpath.kube.applying import Applier
from towpath.kube.declaring import Declared
from towpath.kube.delivery import OnProgress, Progress, Refused
from towpath.kube.health.judging import Judge, Verdict
from towpath.kube.health.reading import text
from towpath.kube.identity import DEFINITION, HOLDS_DATA, JOB, POD
from towpath.kube.inventory import Inventory
from towpath.kube.ordering import wave_of
from towpath.kube.secrecy import Secrecy
from towpath.kube.sight import Sight
from towpath.kube.site import Site
from towpath.kube.waiting import wait_until_healthy
from towpath.model.base import KubeObject
from towpath.model.errors import PermanentError, TemporaryError
from towpath.model.status import Change, Problem


class HookRunner:
    def __init__(
        self,
        site: Site,
        inventory: Inventory,
        applier: Applier,
        secrecy: Secrecy,
        on_change: Callable[[Change], object],
        on_progress: OnProgress,
    ) -> None:
        self._site = site
        self._inventory = inventory
        self._applier = applier
        self._secrecy = secrecy
        self._on_change = on_change
        self._on_progress = on_progress

    async def run(self, items: list[Declared], event: str) -> None:
        """One at a time. None is cleaned up before the last has ended, since it may need the others."""
        hooks = [item for item in items if item.hook and event in item.hook.events]
        hooks.sort(key=lambda item: (item.hook.weight if item.hook else 0, wave_of(item.key), item.key.name))
        for position, item in enumerate(hooks):
            self._on_change(item.change("run", note=f"hook: {event}"))
            try:
                await self._run_one(item, event)
            except Refused as failure:
                await self._clean_up([item], event, "hook-failed")
                await self._clean_up(hooks[:position], event, "hook-succeeded")
                raise Refused(*(_of_hook(problem, event) for problem in failure.problems)) from None
        await self._clean_up(hooks, event, "hook-succeeded")

    async def _run_one(self, item: Declared, event: str) -> None:
        subject = self._site.subject(item.key)
        deed = f"{event} {subject}"
        if f"{deed} ended" in self._inventory.state.done:
            return
        self._on_progress(Progress(f"running {event} hook {subject}"))
        with Sight(self._site) as sight:
            await sight.follow(item.resource, item.key)
            live = await self._start(item, event, deed)
            sight.note(live)
            if item.key.type in (JOB, POD, DEFINITION):
                await wait_until_healthy(self._site, sight, {item.key: live}, _judge_hook, self._on_progress)
        await self._inventory.mark_done(f"{deed} ended")

    async def _start(self, item: Declared, event: str, deed: str) -> KubeObject:
        try:
            async with self._site.lock(item.key):
                live = await self._site.client.get(item.path)
                if live and self._is_of_this_run(live, event):
                    return live
                if f"{deed} began" in self._inventory.state.done:
                    raise Refused(
                        Problem(
                            subject=self._site.subject(item.key),
                            message="was deleted before it was seen to end",
                        )
                    )
                live = await self._applier.create_anew(item, live, self._run_id(event))
        except Refused:
            raise
        except PermanentError as error:
            raise Refused(self._secrecy.problem(item, error)) from None
        except TemporaryError as error:
            raise TemporaryError(str(self._secrecy.problem(item, error))) from None
        await self._inventory.mark_done(f"{deed} began")
        return live

    async def _clean_up(self, hooks: list[Declared], event: str, policy: str) -> None:
        for item in reversed(hooks):
            if item.hook and policy in item.hook.delete_policies and item.key.type not in HOLDS_DATA:
                live = await self._site.client.get(item.path)
                if live and self._is_of_this_run(live, event):
                    await self._applier.delete_and_wait(item, live)

    def _run_id(self, event: str) -> str:
        return f"{self._inventory.state.promotion}/{event}"

    def _is_of_this_run(self, live: KubeObject, event: str) -> bool:
        is_ours = self._site.owner in marks.owners_of(live)
        return is_ours and marks.annotations(live).get(marks.RUN) == self._run_id(event)


def _of_hook(problem: Problem, event: str) -> Problem:
    way_out = ["`towpath remove --no-hooks` uninstalls without it"] if event.endswith("-delete") else []
    return Problem(
        subject=f"{event} hook {problem.subject}",
        message=problem.message,
        details=[*problem.details, *way_out],
    )


def _judge_hook(live: KubeObject) -> Verdict:
    verdict = Judge([]).judge(live)
    if live["kind"] == "Pod" and verdict.state == "healthy" and text(live, "status", "phase") != "Succeeded":
        return Verdict("progressing", "has not completed yet")
    return verdict

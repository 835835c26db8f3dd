"""Deletes what a target no longer declares. Only what is in its inventory, and still marked as its own."""

import asyncio
import time
from collections.abc import Callable

from towpath.kube import marks
from towpath.kube.api_errors import Outdated
from towpath.kube.client import MERGE
from towpath.kube.delivery import OnProgress, Progress, Refused
from towpath.kube.discovery import Resource
from towpath.kube.identity import HOLDS_DATA, NAMESPACE
from towpath.kube.inventory import Entry, Inventory
from towpath.kube.ordering import in_waves
from towpath.kube.site import Site
from towpath.model.base import KubeObject
from towpath.model.errors import PermanentError, TemporaryError, TowpathError
from towpath.model.status import Change, Problem
from towpath.runtime.retry import backoff

_REREADS = 8
_ASKS_TO_STAY = (
    (marks.PRUNE, "false"),
    ("helm.sh/resource-policy", "keep"),
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
)


class Pruner:
    def __init__(self, site: Site, inventory: Inventory) -> None:
        self._site = site
        self._inventory = inventory
        self._resources: dict[tuple[str, str], Resource | None] = {}
        self._finalizing: dict[str, str] = {}

    async def prune(
        self,
        entries: list[Entry],
        on_change: Callable[[Change], object],
        on_progress: OnProgress,
        patience: float,
    ) -> None:
        """Each wave gets `patience` seconds for its finalizers, which may need an operator of a later one."""
        for wave in reversed(in_waves(entries, lambda entry: entry.key)):
            failures = []
            for entry, result in await self._site.each(wave, self.drop):
                if isinstance(result, TowpathError):
                    failures.append((entry, result))
                    continue
                del self._inventory.entries[entry.key]
                if result:
                    on_change(result)
            if lasting := [self.problem(*pair) for pair in failures if isinstance(pair[1], PermanentError)]:
                raise Refused(*lasting)
            if failures:
                raise TemporaryError(str(self.problem(*failures[0])))
            await self._wait_until_gone(on_progress, patience)

    def problem(self, entry: Entry, error: TowpathError) -> Problem:
        return Problem(subject=self._site.subject(entry.key), message=f"cannot prune it: {error}")

    async def drop(self, entry: Entry, *, dry_run: bool = False) -> Change | None:
        """None if there is nothing of ours."""
        kind = entry.api_version, entry.kind
        if kind not in self._resources:
            self._resources[kind] = await self._site.discovery.find_in_any_version(*kind)
        if (resource := self._resources[kind]) is None:
            return None
        try:
            self._site.limits.check(resource, entry.key)
        except PermanentError as error:
            return entry.change("kept", str(error))
        path = resource.path(entry.namespace, entry.name)
        async with self._site.lock(entry.key):
            for _ in range(_REREADS):
                try:
                    live = await self._site.client.get(path)
                    return await self._drop(entry, path, live, dry_run) if live else None
                except Outdated:
                    continue
        raise TemporaryError("something else keeps changing it")

    async def _drop(self, entry: Entry, path: str, live: KubeObject, dry_run: bool) -> Change | None:
        owners = marks.owners_of(live)
        others = [owner for owner in owners if owner != self._site.owner]
        if others == owners:
            if not entry.content:
                return None
            why = f"it now belongs to {others[0].in_words()}" if others else "it is no longer marked as ours"
            return entry.change("kept", why)
        if why := f"{others[0].in_words()} still has it" if others else self._reason_to_keep(entry, live):
            metadata = {
                "resourceVersion": live["metadata"].get("resourceVersion"),
                "annotations": {marks.OWNERS: marks.owners_text(others) or None},
                "labels": {marks.APP: marks.labels(live).get(marks.APP) if others else None},
            }
            await self._site.client.write(
                "PATCH", path, {"metadata": metadata}, MERGE, marks.BOOKKEEPER, dry_run=dry_run
            )
            return entry.change("kept", why)
        await self._site.client.delete(path, live, dry_run=dry_run)
        if finalizers := live["metadata"].get("finalizers"):
            self._finalizing[path] = (
                f"{self._site.subject(entry.key)} is being deleted: {', '.join(finalizers)}"
            )
        return entry.change("pruned")

    def _reason_to_keep(self, entry: Entry, live: KubeObject) -> str:
        if entry.key.type == NAMESPACE and entry.name == self._site.owner.namespace:
            return "it is the target's own namespace"
        if marks.is_on(live, marks.PRUNE):
            return ""
        for name, value in _ASKS_TO_STAY:
            if value in marks.annotations(live).get(name, ""):
                return f"it is annotated with {name}: {value}"
        if entry.key.type in HOLDS_DATA:
            return f'a {entry.kind} is deleted only if it is annotated with {marks.PRUNE}: "true"'
        return ""

    async def _wait_until_gone(self, on_progress: OnProgress, patience: float) -> None:
        give_up = time.monotonic() + patience
        delays = backoff(first=0.05, longest=2)
        while self._finalizing:
            path, message = self._finalizing.popitem()
            while time.monotonic() < give_up and await self._site.client.get(path):
                on_progress(Progress(message))
                await asyncio.sleep(next(delays))

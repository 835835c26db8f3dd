"""An object's health, with what the object alone does not tell: its pods, and its storage class."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from towpath.kube import marks
from towpath.kube.api_errors import Rejected
from towpath.kube.current_pods import current_pods
from towpath.kube.discovery import STORAGE_CLASSES
from towpath.kube.health.judging import Verdict
from towpath.kube.health.pods import pod_trouble
from towpath.kube.health.reading import mappings, number, text
from towpath.kube.identity import CLAIM, ObjectKey
from towpath.kube.sight import Sight
from towpath.kube.site import Site
from towpath.model.base import KubeObject

JudgeObject = Callable[[KubeObject], Verdict]

_MOST_PODS = 3


@dataclass(frozen=True)
class Assessment:
    verdict: Verdict
    details: list[str] = field(default_factory=list)


class Assessor:
    def __init__(
        self, site: Site, sight: Sight, judge: JudgeObject, may_recover: Collection[ObjectKey] = ()
    ) -> None:
        """Pods of `may_recover` fail only by crashing once more: a change elsewhere may have cured them."""
        self._site = site
        self._sight = sight
        self._judge = judge
        self._may_recover = may_recover
        self._verdicts: dict[ObjectKey, tuple[KubeObject, Verdict]] = {}
        self._first_restarts: dict[str, int] = {}

    async def assess(self, key: ObjectKey, live: KubeObject) -> Assessment:
        if key not in self._verdicts or self._verdicts[key][0] is not live:
            verdict = self._judge(live)
            if key.type == CLAIM and verdict.state == "progressing":
                verdict = await self._unless_waiting_for_a_pod(live, verdict)
            self._verdicts[key] = live, verdict
        verdict = self._verdicts[key][1]
        if verdict.state in ("healthy", "paused"):
            return Assessment(verdict)
        now = datetime.now(UTC)
        troubles = sorted(
            (not (trouble.lasting and self._counts(key, pod)), pod["metadata"]["name"], trouble.message)
            for pod in current_pods(live, self._sight.neighbours)
            if (trouble := pod_trouble(pod, now))
        )
        details = [f"pod {name}: {message}" for _, name, message in troubles[:_MOST_PODS]]
        is_lasting = troubles and not troubles[0][0]
        return Assessment(replace(verdict, state="failed") if is_lasting else verdict, details)

    def _counts(self, key: ObjectKey, pod: KubeObject) -> bool:
        if key not in self._may_recover:
            return True
        restarts = sum(
            number(container, "restartCount")
            for part in ("initContainerStatuses", "containerStatuses")
            for container in mappings(pod, "status", part)
        )
        return not restarts or restarts > self._first_restarts.setdefault(pod["metadata"]["uid"], restarts)

    async def _unless_waiting_for_a_pod(self, claim: KubeObject, verdict: Verdict) -> Verdict:
        """A workload that mounts the claim is waited for in its own right."""
        name = text(claim, "spec", "storageClassName")
        has_pod = "volume.kubernetes.io/selected-node" in marks.annotations(claim)
        if not name or has_pod or claim["metadata"].get("deletionTimestamp"):
            return verdict
        try:
            storage_class = await self._site.client.get(STORAGE_CLASSES.path(None, name))
        except Rejected:
            return Verdict("healthy", "is not bound, and may be waiting for its first pod", checked=False)
        if text(storage_class, "volumeBindingMode") == "WaitForFirstConsumer":
            return Verdict("healthy", "waits for its first pod")
        return verdict

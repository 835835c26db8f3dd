"""Which images each target of an app runs, and since when. It is the same whatever is searched for."""

from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from functools import partial

from pydantic import Field

from towpath.model.base import Model, Mutable
from towpath.model.events import facts
from towpath.model.events.envelope import Event
from towpath.model.events.status import ImageUse
from towpath.model.state.app import AppState, TargetState
from towpath.model.state.rollout import Attribution
from towpath.views.history.arrivals import Arrival
from towpath.views.history.commits import CommitRecorder, CommitStep

_MOST_SUBSTITUTES = 50

Renders = dict[str, dict[str, list[ImageUse]]]
"""The images of one release, by target and render."""


def image_name(use: ImageUse) -> str:
    return f"{use.reference.partition('@')[0]}@{use.digest}"


class Comeback(Model):
    """An image was held again, after releases without it that did not succeed."""

    substitutes: list[ImageUse]
    arrival: Arrival


class Stay(Mutable):
    """One image at one target."""

    use: ImageUse
    arrival: Arrival
    is_held: bool = True
    """If not, only the pods of an earlier release may still run it."""
    substitutes: list[ImageUse] = Field(default_factory=list)
    """What has come since it was last held."""
    comebacks: list[Comeback] = Field(default_factory=list)

    def arrival_among(self, is_wanted: Callable[[ImageUse], bool]) -> Arrival:
        """To a search that also finds what took its place for a while, it has arrived anew."""
        later = (one.arrival for one in reversed(self.comebacks) if any(map(is_wanted, one.substitutes)))
        return next(later, self.arrival)


class Trails(Mutable):
    stays: dict[str, list[Stay]] = Field(default_factory=dict)
    """By target. Those that were held last come first."""
    renders: dict[str, Renders] = Field(default_factory=dict)
    """By version."""
    approvers: dict[str, dict[int, list[str]]] = Field(default_factory=dict)
    """By version and rollout."""
    commits: CommitRecorder = Field(default_factory=CommitRecorder)

    def take(self, state: AppState, event: Event[facts.Fact]) -> Iterator[CommitStep]:
        """`state` has the entry in it."""
        fact = event.data
        if isinstance(fact, facts.TargetReported):
            there = state.environment(fact.environment).targets.get(fact.target)
            if (made := fact.report.preparation) and fact.version in state.releases:
                if made.images:
                    renders = self.renders.setdefault(fact.version, {})
                    renders.setdefault(fact.target, {})[made.render] = made.images
                yield from self.commits.prepared(state, state.releases[fact.version], made, there)
            if there and there.order.id == fact.promotion:
                local = there.rolled_back_locally
                # A local rollback leaves the order that it undid as failed.
                has_succeeded = (local.outcome if local else there.order.phase) == "succeeded"
                arrival = partial(self._arrival, state, there, event.time)
                self._follow(there, has_succeeded, arrival)
                yield from self.commits.held(there, has_succeeded, arrival)
        elif isinstance(fact, facts.RolloutStarted) and fact.kind == "release":
            if approvals := state.releases[fact.version].visits[fact.environment].approvals:
                self.approvers.setdefault(fact.version, {})[fact.rollout] = [one.by for one in approvals]
        elif isinstance(fact, facts.ReleaseArchived):
            self.approvers.pop(fact.state.release.version, None)
            self.commits.forget(fact.state.release.version)

    def keep_only(self, versions: Collection[str]) -> None:
        self.renders = {version: one for version, one in self.renders.items() if version in versions}

    def _follow(self, there: TargetState, has_succeeded: bool, arrive: Callable[[], Arrival]) -> None:
        target, holds = there.target.name, there.holds
        known = {image_name(one.use): one for one in self.stays.pop(target, ())}
        if holds is None:
            return
        uses = self.renders.get(holds.version, {}).get(target, {}).get(holds.render, [])
        new = [use for use in uses if not (stay := known.get(image_name(use))) or not stay.is_held]
        stays, arrival = [], arrive() if new else None
        for use in uses:
            stay = known.get(image_name(use))
            if stay and stay.is_held:
                stays.append(stay if stay.use == use else stay.model_copy(update={"use": use}))
                continue
            assert arrival
            comebacks = list(stay.comebacks) if stay else []
            if stay and stay.substitutes:
                comebacks.append(Comeback(substitutes=stay.substitutes, arrival=arrival))
            stays.append(Stay(use=use, arrival=stay.arrival if stay else arrival, comebacks=comebacks))
        held = set(map(image_name, uses))
        # Until their successors are healthy, the old pods run on.
        for stay in () if has_succeeded else (one for name, one in known.items() if name not in held):
            stay.is_held = False
            others = (use for use in new if use not in stay.substitutes)
            stay.substitutes = [*stay.substitutes, *others][-_MOST_SUBSTITUTES:]
            stays.append(stay)
        self.stays |= {target: stays} if stays else {}

    def _arrival(self, state: AppState, there: TargetState, time: datetime) -> Arrival:
        assert there.holds
        release, rollout = state.releases.get(there.holds.version), state.rollouts.get(there.rollout)
        requested = rollout.requested if rollout and rollout.kind == there.kind else None
        if local := there.rolled_back_locally:
            requested = Attribution(by=local.by, at=local.at, reason=local.reason)
        own = (one for one in state.memberships.values() if one.rollout == there.rollout and not local)
        return Arrival(
            time=time,
            version=there.holds.version,
            kind="rollback" if local else there.kind,
            requested=requested,
            released_by=release.release.by if release else None,
            approvers=[] if local else self.approvers.get(there.version, {}).get(there.rollout, []),
            product=next((one.title for one in own), None),
        )

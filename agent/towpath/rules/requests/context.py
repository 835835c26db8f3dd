from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from towpath.model.documents.kinds import Pipeline
from towpath.model.documents.validation import suggestion
from towpath.model.events.facts import Fact, RecallOverridden
from towpath.model.events.requests import Answer
from towpath.model.state.app import AppState, ReleaseState
from towpath.model.state.recall import Recall, RecallOverride
from towpath.model.state.rollout import Attribution
from towpath.model.text.wording import counted
from towpath.rules.auth.access import Principal, Refusal, administrator
from towpath.rules.config.renames import pending_transfers
from towpath.rules.evolve.transfers import with_inherited_visits
from towpath.rules.gates.gate import Candidate
from towpath.rules.recalls.coverage import Coverage
from towpath.rules.world import World

Decision = tuple[list[Fact], Answer]
LARGEST_ANSWER = 900_000
"""In bytes. Unlike an entry, a reply must fit in one record."""


class NeedsArchived(Exception):
    """Ask again with this archived release in `World.unarchived`. Nothing has changed."""

    def __init__(self, version: str, near: int) -> None:
        super().__init__(version)
        self.version, self.near = version, near


def unarchived(state: AppState, version: str, world: World) -> ReleaseState:
    if found := world.unarchived.get(version):
        return with_inherited_visits(state, found)
    raise NeedsArchived(version, state.archived[version].near)


def size_of(answer: Answer) -> int:
    return len(answer.model_dump_json(exclude_none=True).encode())


def shortened(answer: Answer) -> Answer:
    """Its details may have a line for each document or target."""
    lines, kept = answer.details, len(answer.details)
    while kept and size_of(answer) > LARGEST_ANSWER:
        kept //= 2
        details = [*lines[:kept], f"and {counted(len(lines) - kept, 'more line')}"]
        answer = answer.model_copy(update={"details": details})
    return answer


def accept(facts: list[Fact], message: str, **fields: Any) -> Decision:
    return facts, Answer(accepted=True, message=message, **fields)


@dataclass(frozen=True)
class RequestContext:
    """One request's surroundings, with the look-ups that refuse it in so many words."""

    state: AppState
    principal: Principal
    attribution: Attribution
    sent: datetime
    """By the sender's clock."""
    world: World
    traceparent: str | None = None
    revived: dict[str, ReleaseState] = field(default_factory=dict)
    """Archived releases that come back into the state, if the request is accepted."""
    default_ref: str | None = None
    """The default source's branch, where discovery has seen which one that is."""

    @classmethod
    def of_admin(cls, state: AppState, attribution: Attribution, world: World) -> "RequestContext":
        """For what the rules ask of themselves, where no role stands in the way.

        It has no archived release, not even one that a request has fetched: nobody would record the revival.
        """
        return cls(
            state, administrator(attribution.by), attribution, world.now, replace(world, unarchived={})
        )

    @property
    def pipeline(self) -> Pipeline:
        pipelines = self.world.configuration.pipelines
        if self.state.app not in pipelines:
            raise self.no_pipeline(self.state.app)
        return pipelines[self.state.app]

    def no_pipeline(self, app: str) -> Refusal:
        if app in self.world.configuration.products and self.principal.knows_of(app):
            return Refusal(f"{app} is a product, and that is for one of its apps")
        known = filter(self.principal.knows_of, self.world.configuration.pipelines)
        return Refusal(f"there is no pipeline {app}{suggestion(app, known)}")

    def release(self, version: str) -> ReleaseState:
        """For reading. To act on it, use `revive`."""
        if found := self.state.releases.get(version):
            return found
        if version in self.state.archived:
            return unarchived(self.state, version, self.world)
        raise Refusal(
            f"{self.pipeline.name} has no release {version}{suggestion(version, self.state.releases)}"
        )

    def revive(self, version: str) -> ReleaseState:
        if version in self.state.archived:
            self.revived[version] = self.release(version)
        return self.release(version)

    def with_archived(self, versions: Iterable[str]) -> "RequestContext":
        """Its state has these too, to compare with and build on. Unlike revived ones, they enter nowhere."""
        state = self.state
        if not (found := {one: self.release(one) for one in versions if one in state.archived}):
            return self
        return replace(self, state=state.model_copy(update={"releases": found | state.releases}))

    def with_latest_of(self, line: str) -> "RequestContext":
        """With the line's latest release that is no late build, if that may be an archived one."""
        own = (one for one in self.state.releases.values() if one.line == line and not one.behind)
        # One that has passed nowhere may yet turn out to be late.
        since = max((one.release.number for one in own if any(map(one.passed, one.visits))), default=0)
        archived = self.state.archived.items()
        later = {one.number: version for version, one in archived if one.line == line and one.number > since}
        latest_first = (later[number] for number in sorted(later, reverse=True))
        return self.with_archived(islice((one for one in latest_first if not self.release(one).behind), 1))

    def require_environment(self, name: str) -> None:
        environments = self.world.configuration.environments(self.pipeline.name)
        if name not in environments:
            raise Refusal(f"{self.state.app} has no environment {name}{suggestion(name, environments)}")
        for one in pending_transfers(self.state, self.world.configuration):
            if one.taker == name and not self.state.environment(name).targets:
                running = self.state.open_rollouts(one.giver)
                raise Refusal(
                    f"{name} takes over from {one.giver} once what is being applied there has ended",
                    [
                        f"to stop it: towpath abort {self.state.app} {each.version} --env {one.giver}"
                        for each in running
                    ],
                )

    def candidate(self, version: str, environment: str) -> Candidate:
        self.require_environment(environment)
        rollout = self.state.rollout_of(version, environment)
        return Candidate(
            self.state,
            self.revive(version),
            self.world.configuration.environments(self.state.app)[environment],
            self.world,
            rollout if rollout and rollout.is_open else None,
        )

    def require_override(self, environment: str) -> None:
        self.principal.require("override", self.state.app, environment)
        if not self.attribution.reason.strip():
            raise Refusal("--override needs a --reason")

    def override_recalls(self, version: str, environment: str | None, recalls: list[Recall]) -> list[Fact]:
        """For `--despite-recall`. It is not `--override`, so that passing a freeze never passes a recall."""
        self.principal.require("override", self.state.app, environment)
        if not self.attribution.reason.strip():
            raise Refusal("--despite-recall needs a --reason")
        override = RecallOverride(
            version=version,
            environment=environment,
            recalls=[one.id for one in recalls],
            attribution=self.attribution,
        )
        return [RecallOverridden(override=override)] if recalls else []

    def coverage(self, release: ReleaseState, environment: str) -> Coverage:
        return Coverage(self.state, environment, self.world.configuration, release)

    def freezes_on(self, environment: str) -> list[int]:
        """By revision, those that an override given now would pass."""
        standing = self.world.configuration.freezes_at(self.world.now)
        return [one.revision for one in standing if one.covers(self.state.app, environment)]

    def end_after(self, duration: timedelta | None, noun: str) -> datetime | None:
        if duration is not None and not duration:
            raise Refusal(f"a {noun} of no length would stop nothing")
        # By the later clock, so that it is not over early once ours has been put right.
        return max(self.world.now, self.sent) + duration if duration else None

    def require_clusters(self, wanted: list[str], known: set[str], environment: str) -> None:
        for cluster in wanted:
            if cluster not in known:
                raise Refusal(f"{environment} has no active target in {cluster}{suggestion(cluster, known)}")

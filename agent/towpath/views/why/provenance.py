"""Where a release came from, and who let it into an environment."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from pydantic import Field

from towpath.model.base import Model
from towpath.model.documents.source import Source
from towpath.model.errors import InputError
from towpath.model.events import facts
from towpath.model.events.checks import CheckGiven, CheckVoided
from towpath.model.events.envelope import Event
from towpath.model.events.promotion import Recipe, Target
from towpath.model.events.status import ImageUse, Preparation
from towpath.model.state.app import AppState, ReleaseState
from towpath.model.state.release import source_pin
from towpath.model.state.release_inputs import ImageChoice, Origin
from towpath.model.state.risk import Waiver
from towpath.model.state.rollout import Attribution, RolledBack
from towpath.model.state.scope import Scope
from towpath.views.history.events import CheckView


class SourceView(Model):
    name: str
    repo: str
    path: str
    commit: str | None
    """None until it is locked."""
    resolved_by: str | None


class ReleaseView(Model):
    app: str
    version: str
    by: str
    at: datetime
    reason: str
    origin: Origin
    annotations: dict[str, str]
    sources: list[SourceView]
    images: list[ImageChoice]
    dropped_images: dict[str, dict[str, str]]
    """By the name of one of `images` and by environment, the later change that it gave way to."""
    rolled_back_in: str | None
    rollbacks: dict[str, RolledBack]
    """By environment."""
    irreversible: bool


class Admission(Model):
    """One start of a release's rollout in an environment."""

    started: datetime
    promoted: Attribution | None
    approvals: list[Attribution]
    overridden: list[str]
    waiver: Waiver | None = None
    """Why it needed no approval."""
    checks: list[CheckView] = Field(default_factory=list)


class TargetTrace(Model):
    target: str
    holds: str | None
    """The release that the target is on now."""
    sources: list[SourceView]
    files: list[str]
    images: list[ImageUse]


class Trace(Model):
    object: str
    through: list[str] = Field(default_factory=list)
    """The owners that were followed, up to the one that Towpath applied."""
    environment: str
    release: ReleaseView
    """The one that last changed the object."""
    annotations: dict[str, str]
    """Given with `promote`."""
    admission: Admission | None
    targets: list[TargetTrace]
    """Those that the object may be part of: a context does not say which cluster it is."""


def view_release(release: ReleaseState) -> ReleaseView:
    made = release.release
    return ReleaseView(
        app=made.app,
        version=made.version,
        by=made.by,
        at=made.at,
        reason=made.reason,
        origin=made.origin,
        annotations=made.annotations,
        sources=_sources(release, made.sources),
        images=made.images,
        dropped_images={name: one.dropped for name, one in release.choices.items() if one.dropped},
        rolled_back_in=release.rolled_back_in,
        rollbacks={name: one.rolled_back for name, one in release.visits.items() if one.rolled_back},
        irreversible=made.irreversible is not None and made.irreversible.version == made.version,
    )


def _sources(release: ReleaseState, sources: Mapping[str, Source]) -> list[SourceView]:
    return [
        SourceView(
            name=name,
            repo=source.repo,
            path=source.path,
            commit=locked.value if (locked := release.lock.get(source_pin(name))) else None,
            resolved_by=locked.by if locked else None,
        )
        for name, source in sources.items()
        if source.repo
    ]


def last_admission(chain: Iterable[Event[facts.Fact]], version: str, environment: str) -> Admission | None:
    """The state forgets approvals and checks once they are used, so this reads the app's chain."""
    admission, promoted, approvals = None, None, list[Attribution]()
    checks: dict[str, CheckView] = {}
    for event in chain:
        fact = event.data
        if isinstance(fact, CheckGiven | CheckVoided) and (fact.version, fact.environment) == (
            version,
            environment,
        ):
            checks[fact.name] = CheckView.of(fact.name, fact.result if isinstance(fact, CheckGiven) else None)
        if not isinstance(fact, facts.RolloutFact):
            continue
        if (fact.kind, fact.version, fact.environment) != ("release", version, environment):
            continue
        match fact:
            case facts.RolloutOpened():
                promoted = None
            case facts.RolloutPromoted():
                promoted = fact.attribution
            case facts.RolloutApproved():
                approvals = [*approvals, fact.attribution]
            case facts.ApprovalsVoided() | facts.RolloutEnded(outcome="succeeded" | "rejected"):
                approvals = []
            case facts.RolloutStarted():
                admission = Admission(
                    started=event.time,
                    promoted=promoted,
                    approvals=approvals,
                    overridden=fact.overridden,
                    waiver=fact.waiver,
                    checks=[one for one in checks.values() if one.state == "passed"],
                )
    return admission


class Stamp(Model):
    """What a live object's annotations say about it."""

    object: str
    through: list[str]
    app: str
    environment: str
    version: str
    commit: str
    namespaces: list[str]
    """Of the targets that own it."""
    cluster: str | None
    """The name of the context, which may or may not be the cluster's."""


def view_trace(state: AppState, chain: list[Event[facts.Fact]], stamp: Stamp) -> Trace:
    release = state.releases[stamp.version]
    if stamp.commit and stamp.commit not in release.pins.values():
        raise InputError(
            f"{stamp.object} names commit {stamp.commit}, which {stamp.app} {stamp.version} does not have: "
            "its annotations were edited, or it belongs to another installation"
        )
    targets = [
        one
        for one in _traced_targets(state, release, chain, stamp.environment)
        if one.target.partition("/")[2] in stamp.namespaces
    ]
    visit = release.visits.get(stamp.environment)
    return Trace(
        object=stamp.object,
        through=stamp.through,
        environment=stamp.environment,
        release=view_release(release),
        annotations=visit.annotations if visit else {},
        admission=last_admission(chain, stamp.version, stamp.environment),
        targets=[one for one in targets if one.target.partition("/")[0] == stamp.cluster] or targets,
    )


def _traced_targets(
    state: AppState, release: ReleaseState, chain: list[Event[facts.Fact]], environment: str
) -> list[TargetTrace]:
    """Each as it was last applied: a later preparation that never went in says nothing of what is there."""
    wanted = (release.release.version, environment)
    sources: dict[str, Mapping[str, Source]] = {}
    preparations: dict[str, Preparation] = {}
    traces: dict[str, TargetTrace] = {}
    definitions: dict[str, tuple[Target, Recipe]] = {}
    for fact in (event.data for event in chain):
        if (getattr(fact, "version", None), getattr(fact, "environment", None)) != wanted:
            continue
        if isinstance(fact, facts.RolloutOpened | facts.RolloutRedefined):
            definitions |= {one.name: (one, fact.definition.recipe) for one in fact.definition.targets}
        elif isinstance(fact, facts.TargetReported) and (preparation := fact.report.preparation):
            target, recipe = definitions[fact.target]
            preparations[fact.target] = preparation
            sources[fact.target] = Scope.of(
                release.release, environment, target, recipe, release.pins
            ).sources
        elif isinstance(fact, facts.TargetsOrdered) and fact.action == "apply":
            for name in preparations.keys() & fact.targets:
                there = state.environment(environment).targets.get(name)
                traces[name] = TargetTrace(
                    target=name,
                    holds=there.holds.version if there and there.holds else None,
                    sources=_sources(release, sources[name]),
                    files=preparations[name].files,
                    images=preparations[name].images,
                )
    return [traces[name] for name in sorted(traces)]

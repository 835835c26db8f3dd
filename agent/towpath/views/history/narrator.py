"""Turns journal entries into history. Many entries say something only against the state before them."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from towpath.model.documents.kinds import AnyDocument
from towpath.model.documents.source import DEFAULT_SOURCE
from towpath.model.events import facts
from towpath.model.events.checks import CheckGiven, CheckVoided
from towpath.model.events.discovery import SubscriptionAdvanced
from towpath.model.events.envelope import Event
from towpath.model.events.products import MembershipChanged, ProductReleased, ProductRolloutFact
from towpath.model.events.requests import SYSTEM
from towpath.model.events.status import Hold, LocalRollback, Report
from towpath.model.state.app import AppState, Visit
from towpath.model.state.release import source_pin
from towpath.model.state.rollout import Attribution, Rollout
from towpath.model.text.durations import moment
from towpath.model.text.refs import short_ref
from towpath.model.text.wording import counted, listing
from towpath.rules.evolve import evolve
from towpath.rules.evolve.targets import doubt_after
from towpath.rules.gates.suspension import scope_of
from towpath.views.history.document_diff import document_diff, environments_touched
from towpath.views.history.events import CheckView, DocumentChange, HistoryEvent
from towpath.views.history.products import about_product
from towpath.views.status.attention import drift_in_words
from towpath.views.why.findings import cause_of, ending, subject_of

if TYPE_CHECKING:
    from towpath.views.history.snapshots import Snapshot

Fields = dict[str, Any]

_SUCCESSES = {"rollback": "rolled-back", "restore": "rolled-back", "remove": "removed"}
_LOCAL_OUTCOMES = {
    "applying": ("rollback", "is being rolled back"),
    "succeeded": ("rolled-back", "was rolled back"),
    "failed": ("failed", "failed to roll back"),
    "refused": ("refused", "was not rolled back"),
}


class Narrator:
    def __init__(
        self, states: Mapping[str, AppState], documents: Mapping[str, AnyDocument] | None = None
    ) -> None:
        """Both are as they were before the first entry that it is given."""
        self.documents = dict(documents or {})
        self._states = {app: state.model_copy(deep=True) for app, state in states.items()}
        self._positions: dict[str, int] = {}

    def resume(self, snapshot: "Snapshot") -> None:
        self._positions[snapshot.chain] = snapshot.position
        if snapshot.chain == SYSTEM:
            self.documents = snapshot.deleted | snapshot.configuration.documents
        else:
            self._states[snapshot.chain] = snapshot.state

    def tell(self, event: Event[facts.Fact]) -> list[HistoryEvent]:
        """Give it every entry of a chain, in order. One that it has had before tells nothing."""
        chain, fact, position = event.subject or SYSTEM, event.data, event.position or 0
        if position <= self._positions.get(chain, 0):
            return []
        self._positions[chain] = position
        if chain == SYSTEM:
            more = self._changes(fact) if isinstance(fact, facts.ConfigurationChanged) else {}
            return [HistoryEvent(**_place_of(event), **told, **more) for told in _about_installation(fact)]
        if chain not in self._states:
            self._states[chain] = AppState(app=chain)
        events = events_of(state := self._states[chain], event)
        evolve(state, fact, event.time)
        return events

    def _changes(self, fact: facts.ConfigurationChanged) -> Fields:
        """A deleted document is remembered, so that adding it again hides no change."""
        pairs = [(self.documents.get(one.title), one) for one in fact.documents]
        self.documents |= {one.title: one for one in fact.documents}
        diffs = {new.title: diff for old, new in pairs if old and (diff := document_diff(old, new))}
        touched = [environments_touched(*pair) for pair in pairs]
        touched += [environments_touched(self.documents.get(title), None) for title in fact.deleted]
        return {
            "changes": [DocumentChange(document=title, diff=diff) for title, diff in diffs.items()],
            "environments": list(dict.fromkeys(name for some in touched for name in some)) or None,
        }


def events_of(state: AppState, event: Event[facts.Fact]) -> list[HistoryEvent]:
    """What an app's entry tells. `state` is the one before it."""
    fact = event.data
    return [
        HistoryEvent(**(_place_of(event) | _setting(state, fact) | told)) for told in _about_app(state, fact)
    ]


def _place_of(event: Event[facts.Fact]) -> Fields:
    return {"time": event.time, "chain": event.subject or SYSTEM, "position": event.position or 0}


def _told(event: str, summary: str, attribution: Attribution | None = None, **fields: Any) -> Fields:
    signed = {"by": attribution.by, "reason": attribution.reason} if attribution else {}
    return {"event": event, "summary": summary, **signed, **fields}


def _about_installation(fact: facts.Fact) -> Iterator[Fields]:
    match fact:
        case facts.RequestAnswered() if not fact.answer.accepted:
            asked = fact.type.split(".")[1]
            summary = f"{asked} refused: {fact.answer.message}"
            yield _told("refused", summary, by=fact.by, reason=fact.reason, environment=fact.environment)
        case facts.ClusterInvited(invitation=invitation):
            summary = f"{invitation.cluster} was invited, until {moment(invitation.expires)}"
            yield _told("invited", summary, invitation.attribution, pipelines=[])
        case facts.ConfigurationChanged(invitation=str()):
            summary = f"{fact.documents[0].name} joined, on the invitation of {fact.attribution.by}"
            yield _told("joined", summary, fact.attribution)
        case facts.ConfigurationChanged():
            changed = [document.title for document in fact.documents]
            parts = [f"{listing(changed)} configured"] if changed else []
            parts += [f"{listing(fact.deleted)} deleted"] if fact.deleted else []
            touched = [title.split("/") for title in (*changed, *fact.deleted)]
            is_shared = any(kind not in ("Pipeline", "Product", "Identity") for kind, _ in touched)
            pipelines = None if is_shared else [name for kind, name in touched if kind != "Identity"]
            yield _told("configured", "; ".join(parts), fact.attribution, pipelines=pipelines)
        case facts.JournalRestored():
            summary = f"the journal was restored from an export of {moment(fact.exported)}"
            yield _told("imported", summary, fact.attribution)
        case facts.FreezeSet(freeze=freeze):
            summary = f"{freeze.scope} was frozen" + (
                f" until {moment(freeze.until)}" if freeze.until else ""
            )
            yield _told("frozen", summary, freeze.attribution, app=freeze.app, environment=freeze.environment)
        case facts.FreezeLifted(freeze=freeze):
            whose = "" if freeze.attribution.by == fact.attribution.by else f" by {freeze.attribution.by}"
            summary = f"the freeze of {freeze.scope}{whose} was lifted"
            yield _told("unfrozen", summary, fact.attribution, app=freeze.app, environment=freeze.environment)
        case facts.RecallIssued(recall=recall):
            yield _told(
                "recalled", f"{recall.subject} was recalled", recall.attribution, version=recall.version
            )
        case facts.RecallLifted(recall=recall):
            summary = f"the recall of {recall.subject} was lifted"
            yield _told("unrecalled", summary, fact.attribution, version=recall.version)
        case facts.HoldsChanged():
            yield from (_about_hold(fact, one, "unheld", "is no longer held") for one in fact.lifted)
            yield from (_about_hold(fact, one, "held", "is held by its operator") for one in fact.placed)


def _about_hold(fact: facts.HoldsChanged, hold: Hold, event: str, verb: str) -> Fields:
    place = f"{fact.cluster}/{hold.namespace}" if hold.namespace else fact.cluster
    affected = [
        (app, name)
        for app, places in fact.affected.items()
        for name, namespaces in places.items()
        if hold.namespace in (None, *namespaces)
    ]
    return _told(
        event,
        f"{place} {verb}" + (f": {hold.reason}" if hold.reason and event == "held" else ""),
        target=place if hold.namespace else None,
        pipelines=list(dict.fromkeys(app for app, _ in affected)),
        environments=list(dict.fromkeys(name for _, name in affected)),
    )


def _setting(state: AppState, fact: facts.Fact) -> Fields:
    """What is true of everything that the entry tells."""
    fields: Fields = {
        name: getattr(fact, name, None) for name in ("version", "environment", "target", "rollout")
    }
    if release := state.releases.get(fields["version"]):
        visit = release.visits.get(fields["environment"], Visit())
        given = fact.annotations if isinstance(fact, facts.RolloutPromoted) else {}
        fields["annotations"] = release.release.annotations | visit.annotations | given
        fields["commit"] = release.pins.get(source_pin(DEFAULT_SOURCE))
    mark = state.environment(fields["environment"] or "").rollback
    if mark and mark.rollout == fields["rollout"]:
        fields["undone"] = mark.left
    return fields | {"app": state.app}


def _about_app(state: AppState, fact: facts.Fact) -> Iterator[Fields]:
    app = state.app
    match fact:
        case facts.RequestAnswered() | facts.RecallIssued() | facts.RecallLifted():
            yield from _about_installation(fact)
        case facts.RecallOverridden(override=one):
            summary = (
                f"{app} {one.version} may run in {one.environment or 'every environment'} despite a recall"
            )
            yield _told(
                "overridden", summary, one.attribution, version=one.version, environment=one.environment
            )
        case facts.ReleaseAccepted(release=release):
            ref, locked = release.origin.ref, fact.lock.get(source_pin(DEFAULT_SOURCE))
            images = [one.reference for one in release.images if one.chosen_in == release.version]
            summary = f"{app} {release.version} was released" + (f" from {short_ref(ref)}" if ref else "")
            yield _told(
                "released",
                summary + (f" with {listing(images)}" if images else ""),
                Attribution(by=release.by, at=release.at, reason=release.reason),
                version=release.version,
                annotations=release.annotations,
                commit=locked.value if locked else None,
            )
        case SubscriptionAdvanced(verdict="refused" | "older"):
            found = f"{fact.value[:19]} of the subscription {fact.subscription}"
            event = "refused" if fact.verdict == "refused" else "skipped"
            yield _told(event, f"{found} was not released: {fact.message}")
        case ProductReleased() | ProductRolloutFact() | MembershipChanged():
            yield from (
                _told(event, summary, by, **more) for event, summary, by, more in about_product(state, fact)
            )
        case facts.CommitTrusted():
            yield _told("trusted", f"commit {fact.commit} of {app} was vouched for", fact.attribution)
        case CheckGiven(result=result):
            check, link = CheckView.of(fact.name, result), f" ({result.url})" if result.url else ""
            summary = f"{app} {fact.version} {check.state} the check {fact.name} in {fact.environment}{link}"
            yield _told("checked", summary, result.attribution, check=check)
        case CheckVoided():
            what = f"the check {fact.name} of {app} {fact.version} in {fact.environment}"
            yield _told("voided", f"{what} is void: {fact.cause}")
        case facts.SoakEarned():
            yield _told("soaked", f"{app} {fact.version} has soaked in {fact.environment}")
        case facts.ReleaseSkipped():
            why = f"a change of configuration lets in only the newest release, {fact.newest}"
            yield _told("skipped", f"{app} {fact.version} was skipped in {fact.environment}: {why}")
        case facts.AppSuspended(suspension=one):
            until = f" until {moment(one.until)}" if one.until else ""
            yield _told(
                "suspended", f"{scope_of(app, fact.environment, one)} was suspended{until}", one.attribution
            )
        case facts.AppResumed(suspension=one):
            how = "was ended" if fact.attribution else "ran out"
            summary = (
                f"the suspension of {scope_of(app, fact.environment, one)} by {one.attribution.by} {how}"
            )
            yield _told("resumed", summary, fact.attribution)
        case facts.RolloutFact(kind="dry-run"):
            return
        case facts.TargetsForgotten():
            yield _told("forgotten", f"{app} on {listing(fact.targets)} was forgotten", fact.attribution)
        case facts.TargetsTransferred():
            how = "was renamed to" if fact.is_rename else "passed its targets to"
            yield _told(
                "transferred", f"{fact.former} {how} {fact.environment}: {app} on {listing(fact.targets)}"
            )
        case facts.TargetReported():
            yield from _about_report(state, fact)
        case facts.RolloutOpened():
            yield from _about_opening(state, fact)
        case facts.RolloutFact():
            yield from _about_rollout(state, state.rollouts[fact.rollout], fact)


def _about_opening(state: AppState, fact: facts.RolloutOpened) -> Iterator[Fields]:
    app, mark = state.app, state.environment(fact.environment).rollback
    where = fact.environment + (f" on {listing(fact.clusters)}" if fact.clusters else "")
    if fact.kind == "rollback":
        left = [one for one in mark.left if one != mark.to] if mark and mark.rollout == fact.rollout else []
        way = (f"from {listing(left)} " if left else "") + f"to {fact.version}"
        way += f", as of its rollout {fact.restores}," if fact.restores else ""
        yield _told("rollback", f"{app} is being rolled back {way} in {where}", fact.requested)
    elif fact.kind == "remove":
        targets = listing(fact.returns)
        yield _told("removal", f"{app} is to be removed from {fact.environment} on {targets}", fact.requested)
    elif fact.kind != "restore":
        yield _told("preparing", f"{subject_of(fact.kind, app, fact.version)} is being prepared in {where}")


def _about_rollout(state: AppState, rollout: Rollout, fact: facts.RolloutFact) -> Iterator[Fields]:
    subject, name = subject_of(rollout.kind, state.app, rollout.version), rollout.environment
    where = name + (f" on {listing(rollout.clusters)}" if rollout.clusters else "")
    release = state.releases[rollout.version]
    is_release = rollout.kind == "release"
    made = Attribution(by=release.release.by, at=release.release.at, reason=release.release.reason)
    behind_it = rollout.requested or (made if is_release else None)
    approvers = [one.by for one in release.visits[name].approvals] if is_release else []
    approvers += [one.by for one in rollout.approvals or ()]
    match fact:
        case facts.RolloutPromoted():
            how = ", with --override" if fact.override else ""
            yield _told("promoted", f"{subject} was promoted to {where}{how}", fact.attribution)
        case facts.ImageChoiceDropped():
            yield _told("preparing", f"{subject} in {where}: {fact.message}")
        case facts.RolloutWaited() if fact.waits:
            yield _told("waiting", f"{subject} is waiting in {where}: {'; '.join(map(cause_of, fact.waits))}")
        case facts.RolloutApproved():
            despite = f", despite {counted(len(fact.warnings), 'warning')}" if fact.warnings else ""
            yield _told("approved", f"{subject} was approved in {where}{despite}", fact.attribution)
        case facts.ApprovalsVoided():
            yield _told("voided", f"the approvals of {subject} in {name} are void: {fact.cause}")
        case facts.RolloutStarted() if rollout.moves_forward:
            if fact.overridden:
                summary = f"{subject} overrode {listing(fact.overridden)} in {where}"
                yield _told("overridden", summary, rollout.requested)
            if fact.waiver:
                yield _told("waived", f"{subject} needed no approval in {where}, because {fact.waiver}")
            yield _told("started", f"{subject} started in {where}", behind_it, approvers=approvers)
        case facts.TargetsOrdered(outside_window=[*targets]):
            yield _told(
                "overridden", f"{subject} overrode window in {name} on {listing(targets)}", rollout.requested
            )
        case facts.TargetsDropped():
            for target, cause in fact.causes.items():
                yield _told("target", f"{subject} in {name} on {target}: dropped: {cause}", target=target)
        case facts.RolloutEnded():
            is_success = fact.outcome == "succeeded"
            # The attribution's own fields say who and why.
            message = "" if fact.attribution and fact.message == fact.attribution.in_words else fact.message
            summary = ending(subject, fact.outcome, name, message)
            if is_success and rollout.partial and rollout.moves_forward:
                summary += f", only in {listing(rollout.clusters)}"
            elif is_success and rollout.kind == "restore":
                summary = f"{subject} succeeded in {name}: {fact.notes[0]}"
            yield _told(
                _SUCCESSES.get(rollout.kind, "succeeded") if is_success else fact.outcome,
                summary,
                fact.attribution or (None if fact.outcome == "superseded" else behind_it),
                approvers=approvers if rollout.started else [],
            )


def _about_report(state: AppState, fact: facts.TargetReported) -> Iterator[Fields]:
    report = fact.report
    before = _report_before(state, fact)
    version = report.holds.version if report.holds and report.phase == "void" else fact.version
    title, place = f"{state.app} {version}", f"in {fact.environment} on {fact.target}"
    problem = f": {report.problems[0]}" if report.problems else ""
    if before is None or before.phase != report.phase:
        words = problem or (f": {report.message}" if report.message and report.phase == "waiting" else "")
        yield _told("target", f"{state.app} {fact.version} {place}: {report.phase}{words}")
    elif report.healthy is False and before.healthy is not False:
        yield _told("unhealthy", f"{title} is unhealthy {place}{problem}", version=version)
    elif report.healthy and before.healthy is False:
        yield _told("recovered", f"{title} is healthy again {place}", version=version)
    there = state.environment(fact.environment).targets.get(fact.target)
    if there and there.order.id == fact.promotion and there.doubt != doubt_after(there, report) == "diverged":
        held = report.holds.version if report.holds else "nothing"
        yield _told("diverged", f"{state.app} has diverged {place}: it holds {held}")
    if there and there.order.id == fact.promotion:
        if report.diverged and not there.divergence:
            yield _told("diverged", f"{state.app} has diverged {place}: {report.diverged}")
        for local in report.local_rollbacks or ():
            if local not in there.local_rollbacks:
                yield _about_local_rollback(state.app, place, local)
    for addition in report.additions:
        if there and addition not in there.additions:
            yield _told(
                "edited", f"{title} has fields {place} that were added by hand: {addition}", version=version
            )
    # An agent that restarts finds standing drift anew, and dates it anew.
    known = [(one.subject, one.fields, one.repaired and one.at) for one in before.drift] if before else []
    for drift in report.drift:
        if (drift.subject, drift.fields, drift.repaired and drift.at) not in known:
            event, verb = ("repaired", "was repaired") if drift.repaired else ("drifted", "has drifted")
            yield _told(event, f"{title} {verb} {place}: {drift_in_words(drift)}", version=version)


def _about_local_rollback(app: str, place: str, local: LocalRollback) -> Fields:
    event, verb = _LOCAL_OUTCOMES[local.outcome]
    problem = f": {local.problems[0]}" if local.problems else ""
    summary = f"{app} {verb} from {local.left} to {local.to} {place}, locally at {moment(local.at)}{problem}"
    return _told(event, summary, by=local.by, reason=local.reason, version=local.left)


def _report_before(state: AppState, fact: facts.TargetReported) -> Report | None:
    rollouts = *state.open_rollouts(fact.environment), *state.open_dry_runs()
    legs = (rollout.legs.get(fact.target) for rollout in rollouts)
    orders = [order for leg in legs if leg for order in leg.orders]
    if there := state.environment(fact.environment).targets.get(fact.target):
        orders.append(there.order)
    return next((order.report for order in orders if order.id == fact.promotion), None)

"""What a plan and a report take alike from a release's evidence, deviations included."""

from collections.abc import Iterable, Iterator

from towpath.model.events import facts
from towpath.model.events.promotion import Recipe, Target
from towpath.model.state.app import Visit
from towpath.model.state.release import BY_REQUEST, source_pin
from towpath.model.text.durations import moment
from towpath.model.text.interpolation import merge_values
from towpath.rules.config.definition import targets_of
from towpath.rules.gates.approval import deleted_approvers, disqualification
from towpath.views.history.events import HistoryEvent
from towpath.views.reports.checks import preparation_of
from towpath.views.reports.documents import Approval, Component, Contents, InstalledObject, Remark
from towpath.views.reports.evidence import Entry, ReleaseEvidence, RolloutEvidence, Sent, position

_BEFORE_THE_START = ("recalled", "unrecalled", "overridden", "voided", "rejected")
_AFTERWARDS = (
    *("failed", "superseded", "aborted", "rollback", "rolled-back", "removal", "removed"),
    *("unhealthy", "recovered", "drifted", "repaired", "diverged", "edited", "suspended", "resumed"),
)


def expected_targets(evidence: ReleaseEvidence, name: str, revision: int) -> list[Target]:
    """All that it went to or should go to. A cluster that joined after a newer release owes it nothing."""
    today = evidence.today(name)
    configuration = evidence.configuration(min(revision, evidence.overtaken.get(today, revision)))
    defined = configuration.environments(evidence.state.app)
    environment = defined.get(today) or defined.get(name)
    named = targets_of(configuration, evidence.state.app, environment) if environment else []
    runs = [run for run in evidence.runs_in(name) if run.rollout.moves_forward]
    tried = (
        leg.target for run in runs if run.started or run is runs[-1] for leg in run.rollout.legs.values()
    )
    return list({target.name: target for target in (*named, *tried)}.values())


def contents_of(
    recipe: Recipe | None, target: Target, prepare: Sent | None, listing: Sent | None
) -> Contents:
    """`listing` is the order whose objects are shown."""
    preparation = preparation_of(prepare)
    return Contents(
        render=preparation.render if preparation else None,
        files=preparation.files if preparation else [],
        images=preparation.images if preparation else [],
        values=merge_values(recipe.values if recipe else {}, target.values),
        objects=[
            InstalledObject.model_validate(dict(change)) for change in (listing.changes if listing else ())
        ],
    )


def components_of(evidence: ReleaseEvidence) -> Iterator[Component]:
    release, lock = evidence.release.release, evidence.release.lock
    orders = (sent for run in evidence.runs.values() if run.rollout.moves_forward for sent in run.orders)
    prepared = list(filter(None, map(preparation_of, orders)))

    def pinned(key: str) -> dict[str, str]:
        entry = lock.get(key)
        return (
            {"pinned": entry.value, "resolved_by": "the request" if entry.by == BY_REQUEST else entry.by}
            if entry
            else {}
        )

    for name, source in release.sources.items():
        if not source.repo:
            continue
        location = source.repo + ("" if source.path == "." else f" ({source.path})")
        yield Component(kind="source", name=name, location=location, **pinned(source_pin(name)))
    uses = {(use.name, use.reference): use.digest for one in prepared for use in one.images}
    for (name, reference), digest in uses.items():
        yield Component(
            kind="image", name=name, location=reference, **{"pinned": digest} | pinned(f"image:{reference}")
        )
    # Until a target has prepared, the request's choices are all that is known.
    for choice in () if prepared else release.images:
        yield Component(
            kind="image", name=choice.name, location=choice.reference, **pinned(f"image:{choice.reference}")
        )
    for key in dict.fromkeys(key for one in prepared for key in one.pins if key.startswith("chart:")):
        location = key.removeprefix("chart:")
        yield Component(
            kind="chart", name=location.rpartition("/")[2].partition(":")[0], location=location, **pinned(key)
        )


def approvals_of(evidence: ReleaseEvidence, revision: int) -> list[Approval]:
    approvals: list[Approval] = []
    for entry in evidence.approvals:
        fact = entry.data
        if isinstance(fact, facts.RolloutApproved):
            approvals.append(
                Approval(
                    environment=fact.environment,
                    attribution=fact.attribution,
                    entry=position(entry),
                    renders=fact.renders,
                    warnings=fact.warnings,
                )
            )
        elif isinstance(fact, facts.ApprovalsVoided):
            starts = [
                position(run.started)
                for run in evidence.runs_in(fact.environment)
                if run.started and run.rollout.kind == "release"
            ]
            # One that a rollout started on had done its work.
            spent = max((start for start in starts if start < position(entry)), default=0)
            approvals = [
                one.model_copy(update={"voided": one.voided or fact.cause})
                if one.environment == fact.environment and one.entry > spent
                else one
                for one in approvals
            ]
    return [
        one.model_copy(update={"voided": one.voided or _why_uncounted(evidence, one, entry, revision)})
        for one, entry in zip(approvals, _given(evidence), strict=True)
    ]


def _given(evidence: ReleaseEvidence) -> list[Entry]:
    return [one for one in evidence.approvals if isinstance(one.data, facts.RolloutApproved)]


def _why_uncounted(evidence: ReleaseEvidence, approval: Approval, given: Entry, revision: int) -> str | None:
    """As the gate judged it when a rollout started, or else would now. No entry need have said so."""
    name, approver = approval.environment, approval.attribution
    for run in (one for one in evidence.runs_in(name) if one.rollout.kind == "release"):
        if run.started and position(run.started) > approval.entry:
            revision = run.started.revision or 0
            break
        if run.rollout.phase == "rejected" and run.ended and position(run.ended) > approval.entry:
            return "the rollout was rejected afterwards"
    else:
        if approver not in evidence.release.visits.get(name, Visit()).approvals:
            return "it no longer stands"
    gates = evidence.at_gates(name, None, revision)
    if gates is None or gates.environment.approval is None:
        return None
    # The journal does not list the admins. Whoever could approve without an Identity was one.
    is_admin = evidence.configuration(given.revision or 0).identities.keys().isdisjoint(approver.identities)
    deleted = None if is_admin else deleted_approvers([approver], gates.world)
    return deleted or disqualification(gates, approver)


def remark_of(told: HistoryEvent) -> Remark:
    return Remark(
        time=told.time,
        entry=told.position,
        kind=told.event,
        environment=told.environment,
        target=told.target,
        text=told.summary,
        by=told.by,
        reason=told.reason,
    )


def _is_among(told: HistoryEvent, events: tuple[str, ...]) -> bool:
    """A check that failed is a deviation, even if it passed later."""
    return told.event in events or (told.check is not None and told.check.state == "failed")


def deviations_from_plan(evidence: ReleaseEvidence, runs: Iterable[RolloutEvidence]) -> list[Remark]:
    """What a reader should know before signing."""
    remarks = [remark_of(told) for told in evidence.events if _is_among(told, _BEFORE_THE_START)]
    for run in runs:
        remarks += _from_preparing(run, with_notes=True)
    return sorted(remarks, key=lambda one: one.entry)


def deviations_in_result(evidence: ReleaseEvidence) -> list[Remark]:
    remarks = [
        remark_of(told) for told in evidence.events if _is_among(told, (*_BEFORE_THE_START, *_AFTERWARDS))
    ]
    remarks += map(_from_import, evidence.imports)
    tried: set[tuple[str, str]] = set()
    for run in evidence.runs.values():
        if run.rollout.moves_forward:
            remarks += [
                *_from_notes(run),
                *_from_preparing(run, with_notes=False),
                *_from_applying(run, tried),
            ]
    return sorted(remarks, key=lambda one: one.entry)


def _from_import(entry: Entry) -> Remark:
    assert isinstance(entry.data, facts.JournalRestored)
    text = f"the journal was restored; what had happened since {moment(entry.data.exported)} is not recorded"
    attribution = entry.data.attribution
    return Remark(
        time=entry.time,
        entry=position(entry),
        kind="imported",
        text=text,
        by=attribution.by,
        reason=attribution.reason,
    )


def _from_preparing(run: RolloutEvidence, *, with_notes: bool) -> Iterator[Remark]:
    """A line that many targets share is given once."""
    found: dict[tuple[str, str], list[tuple[str, Entry]]] = {}
    for target in run.rollout.legs:
        sent = run.last(target, "prepare")
        if sent and sent.heard and (preparation := preparation_of(sent)):
            lines = [("warning", text) for text in preparation.warnings]
            lines += [("note", text) for text in preparation.notes if with_notes]
            for line in lines:
                found.setdefault(line, []).append((target, sent.heard))
    for (kind, text), places in found.items():
        yield _remark(run, places[0][1], kind, f"{text} (on {', '.join(target for target, _ in places)})")


def _from_applying(run: RolloutEvidence, tried: set[tuple[str, str]]) -> Iterator[Remark]:
    rollout = run.rollout
    for sent in run.orders:
        if (sent.action, sent.stage) != ("apply", "target"):
            continue
        if (rollout.environment, sent.target) in tried:
            text = f"{sent.target} was ordered again, in rollout {rollout.id}"
            yield _remark(run, sent.ordered, "retry", text, sent.target)
        elif rollout.kind == "catch-up":
            text = f"{sent.target} caught up later, in rollout {rollout.id}"
            yield _remark(run, sent.ordered, "catch-up", text, sent.target)
        tried.add((rollout.environment, sent.target))
        if sent.heard and sent.report and sent.report.unchecked:
            text = f"the health of {', '.join(sent.report.unchecked)} on {sent.target} could not be judged"
            yield _remark(run, sent.heard, "unjudged", text, sent.target)


def _from_notes(run: RolloutEvidence) -> Iterator[Remark]:
    """Such as who was left out, what a quorum did without, and what was not rolled back."""
    for entry in filter(None, (run.opened, run.started, run.ended)):
        assert isinstance(entry.data, facts.RolloutOpened | facts.RolloutStarted | facts.RolloutEnded)
        yield from (_remark(run, entry, "note", note) for note in entry.data.notes)


def _remark(run: RolloutEvidence, entry: Entry, kind: str, text: str, target: str | None = None) -> Remark:
    return Remark(
        time=entry.time,
        entry=position(entry),
        kind=kind,
        environment=run.rollout.environment,
        target=target,
        text=text,
    )

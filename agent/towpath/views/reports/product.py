"""One plan or report for a whole product: its own chain first, and then each member's document."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Literal

from towpath.model.base import Model
from towpath.model.documents.validation import suggestion
from towpath.model.errors import InputError
from towpath.model.events import products
from towpath.model.events.facts import ReleaseAccepted
from towpath.model.state.app import AppState
from towpath.model.state.product import ProductApproval, ProductRelease, ProductRollout, ProductState
from towpath.model.text.durations import moment
from towpath.model.text.wording import listing
from towpath.rules.evolve import evolve
from towpath.views.history.narrator import Narrator
from towpath.views.reports import sections
from towpath.views.reports.blocks import Aside, Cell, Code, Fields, Layout, Paragraph, Section, Table, pairs
from towpath.views.reports.common import remark_of
from towpath.views.reports.documents import (
    InstallationPlan,
    InstallationReport,
    JournalPosition,
    Remark,
    Verdict,
    worst,
)
from towpath.views.reports.evidence import Entry, Renames, position
from towpath.views.why.findings import ending

MemberDocument = InstallationPlan | InstallationReport


class ProductMember(Model):
    app: str
    version: str
    outcome: str
    """In the product's last rollout there. An `unchanged` one's evidence is from its own installation."""
    verdict: Verdict


class ProductPlace(Model):
    name: str
    verdict: Verdict
    summary: str
    members: list[ProductMember]


class RecordedApproval(ProductApproval):
    environment: str
    entry: int
    voided: str | None = None


class ProductDocument(Model):
    kind: Literal["plan", "result"]
    title: str
    verdict: Verdict
    conclusion: str
    product: str
    release: ProductRelease
    journal: JournalPosition
    environments: list[ProductPlace]
    approvals: list[RecordedApproval]
    events: list[Remark]
    members: list[MemberDocument]


def product_release_in(chain: Sequence[Entry], version: str) -> ProductRelease | None:
    """None if it is an app's chain."""
    known = {
        one.data.release.version: one.data.release
        for one in chain
        if isinstance(one.data, products.ProductReleased)
    }
    # An app may have taken the name of a deleted product.
    if known and version not in known and not any(isinstance(one.data, ReleaseAccepted) for one in chain):
        raise InputError(f"{chain[0].subject} has no release {version}{suggestion(version, known)}")
    return known.get(version)


def view_product_document(
    kind: Literal["plan", "result"],
    release: ProductRelease,
    environments: Sequence[str],
    chain: Sequence[Entry],
    last_hash: str,
    members: list[MemberDocument],
    transfers: Iterable[Entry],
) -> ProductDocument:
    """`transfers` are from the members' chains."""
    renames = Renames(transfers, lambda one: one.time.timestamp(), release.attribution.at.timestamp())
    last, names = chain[-1], renames.all_names(environments)
    state, narrator, events = AppState(app=last.subject or ""), Narrator({}), list[Remark]()
    for entry in chain:
        told = (one for one in narrator.tell(entry) if one.version == release.version)
        events += [remark_of(one) for one in told if one.environment in (None, *names)]
        evolve(state, entry.data, entry.time)
    product, title = state.product or ProductState(), f"{state.app} {release.version}"
    places = [
        _place(kind, title, _rollouts(product, release.version, name, renames), name, members)
        for name in dict.fromkeys(environments)
    ]
    return ProductDocument(
        kind=kind,
        title=members[0].title,
        verdict=worst(one.verdict for one in places),
        conclusion=" ".join(f"{one.summary}." for one in places),
        product=state.app,
        release=release,
        journal=JournalPosition(
            installation=last.installation,
            chain=state.app,
            position=position(last),
            hash=last_hash,
            time=last.time,
            revision=max(one.journal.revision for one in members),
        ),
        environments=places,
        approvals=_approvals(chain, release.version, names, members),
        events=events,
        members=members,
    )


def _rollouts(product: ProductState, version: str, name: str, renames: Renames) -> list[ProductRollout]:
    there = {
        one.id: one.model_copy(update={"environment": name})
        for one in product.rollouts.values()
        if renames.today(one.environment, one.opened.timestamp()) == renames.today(name)
    }
    return ProductState(rollouts=there).rollouts_of(version, name)


def _place(
    kind: str, title: str, rollouts: list[ProductRollout], name: str, documents: list[MemberDocument]
) -> ProductPlace:
    own = next((one for one in rollouts if one.kind == "release"), None)
    members = [
        ProductMember(
            app=one.release.app,
            version=one.release.version,
            outcome=result.outcome if own and (result := own.results.get(one.release.app)) else "",
            verdict=next(there.verdict for there in one.environments if there.name == name),
        )
        for one in documents
    ]
    verdicts: list[Verdict] = [one.verdict for one in members]
    if own is None or own.is_open:
        summary = f"{title} {'has not ended in' if own else 'was not promoted to'} {name}"
    else:
        summary = ending(title, own.phase, name, own.message)
    if kind == "plan":
        lacking = [one.app for one in members if one.verdict != "passed"]
        summary = f"In {name}, " + (
            f"the plan of {listing(lacking)} is not ready" if lacking else "every member's plan is ready"
        )
    elif own is None or own.phase != "succeeded":
        # Members that each got there by themselves are no proof that the product did.
        verdicts.append("failed" if own and own.phase == "failed" else "unproven")
    elif any(one.kind != "release" and one.started for one in rollouts):
        verdicts.append("rolled-back")
        summary += ", and was then rolled back"
    elif doubtful := [one.app for one in members if one.verdict not in ("passed", "overridden")]:
        summary += f", but see the report of {listing(doubtful)}"
    return ProductPlace(name=name, verdict=worst(verdicts), summary=summary, members=members)


def _approvals(
    chain: Sequence[Entry], version: str, environments: Collection[str], members: list[MemberDocument]
) -> list[RecordedApproval]:
    found: dict[int, list[RecordedApproval]] = {}
    started: set[int] = set()
    for entry in chain:
        cause = None
        match fact := entry.data:
            case products.ProductApproved() if fact.version == version and fact.environment in environments:
                given = RecordedApproval(
                    **dict(fact.approval), environment=fact.environment, entry=position(entry)
                )
                found.setdefault(fact.rollout, []).append(given)
            case products.ProductAdvanced():
                started.add(fact.rollout)
            case products.ProductApprovalsVoided():
                cause = fact.cause
            case products.ProductEnded() if fact.rollout not in started:
                cause = "the rollout ended before it started"
        if cause and isinstance(fact, products.ProductRolloutFact) and fact.rollout in found:
            found[fact.rollout] = [_void(one, cause) for one in found[fact.rollout]]
    recorded = sorted((one for some in found.values() for one in some), key=lambda one: one.entry)
    return [_void(one, _why_no_member_counts(one, members)) for one in recorded]


def _void(approval: RecordedApproval, cause: str | None) -> RecordedApproval:
    return approval.model_copy(update={"voided": approval.voided or cause})


def _why_no_member_counts(approval: RecordedApproval, members: list[MemberDocument]) -> str | None:
    """It is the members' gates that count it."""
    causes = [
        one.voided
        for member in members
        if member.release.app in approval.apps
        for one in member.approvals
        if (one.environment, one.attribution) == (approval.environment, approval.attribution)
    ]
    return causes[-1] if causes and all(causes) else None


def lay_out_product(document: ProductDocument, lay_out: Callable[[MemberDocument], Layout]) -> Layout:
    release, end = document.release, document.journal
    words = (
        {"passed": "Ready", "unproven": "Not ready"}
        if document.kind == "plan"
        else {"unproven": "Not proven"}
    )
    identification: list[tuple[str, Cell]] = [
        ("Product", document.product),
        ("Version", release.version),
        ("Environments", ", ".join(one.name for one in document.environments)),
        ("Released", f"{moment(release.attribution.at)} by {release.attribution.by}"),
        ("Reason", release.attribution.reason),
        ("Taken from", release.taken_from),
        ("Annotations", list(pairs(release.annotations))),
    ]
    members: list[list[Cell]] = [
        [place.name, one.app, one.version, one.outcome, sections.badge(one.verdict, **words)]
        for place in document.environments
        for one in place.members
    ]
    approvals: list[list[Cell]] = [
        [
            sections.when(one.attribution.at),
            one.environment,
            sections.attributed(one.attribution),
            [
                f"void: {one.voided}" if one.voided else "given",
                Aside(f"for {', '.join(one.apps)}"),
                Code(f"plan {one.plan}"),
            ],
            sections.cited(one.entry),
        ]
        for one in document.approvals
    ]
    evidence: list[tuple[str, Cell]] = [
        ("Installation", end.installation),
        ("Last entry", f"#{end.position} of {end.chain}, at {moment(end.time)}"),
        ("Its SHA-256", Code(end.hash)),
    ]
    note = "Up to here, each # is an entry in the product's signed chain. Each member's part cites its own."
    columns = {"Time (UTC)": 13, "Environment": 15, "Approver": 31, "Approval": 32, "Entry": 9}
    own = [
        Section("Identification", [Fields(identification)]),
        Section(
            "Members",
            [Table({"Environment": 20, "App": 25, "Version": 20, "Outcome": 15, "Verdict": 20}, members)],
        ),
        Section("Approvals", [Table(columns, approvals, if_empty="None was recorded.")]),
        sections.remarks("Course of events", document.events),
        Section("Evidence", [Paragraph(note), Fields(evidence)]),
    ]
    parts = [
        replace(section, title=f"{page.subject}: {section.title}")
        for page in map(lay_out, document.members)
        for section in page.sections
    ]
    return Layout(
        title=document.title,
        subject=f"{document.product} {release.version}",
        badge=sections.badge(document.verdict, **words),
        conclusion=document.conclusion,
        sections=[*own, *parts],
        footer=f"Derived from the journal of {end.installation} up to entry #{end.position} of {end.chain}.",
    )

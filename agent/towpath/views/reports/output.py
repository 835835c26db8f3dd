"""From journal entries to the text of a plan or report. The same entries always give the same text."""

import json
from collections.abc import Sequence
from typing import Literal

from towpath.model.documents.validation import suggestion
from towpath.model.errors import InputError
from towpath.model.events.facts import RequestAnswered
from towpath.model.state.app import AppState
from towpath.views.reports.blocks import Layout
from towpath.views.reports.documents import InstallationPlan, InstallationReport, JournalPosition
from towpath.views.reports.evidence import Entry, ReleaseEvidence, position
from towpath.views.reports.html import as_html
from towpath.views.reports.markdown import as_markdown
from towpath.views.reports.plan import view_plan
from towpath.views.reports.plan_layout import lay_out_plan
from towpath.views.reports.product import ProductDocument, lay_out_product
from towpath.views.reports.result import view_result
from towpath.views.reports.result_layout import lay_out_result

AnyDocument = InstallationPlan | InstallationReport | ProductDocument


def compile_document(
    kind: Literal["plan", "result"],
    version: str,
    environments: Sequence[str],
    chain: list[Entry],
    last_hash: str,
    system: list[Entry],
    revision: int | None = None,
    start: AppState | None = None,
) -> InstallationPlan | InstallationReport:
    """`chain` and `system` are the app's chain, from the state `start` on if given, and all of `_system`."""
    last = chain[-1]
    revising = [one.revision or 0 for one in system if not isinstance(one.data, RequestAnswered)]
    latest = max([last.revision or 0, *(before + 1 for before in revising)])
    if revision is not None and not (last.revision or 0) <= revision <= latest:
        raise InputError(f"--revision: with entry {last.position} it can be from {last.revision} to {latest}")
    end = JournalPosition(
        installation=last.installation,
        chain=last.subject or "",
        position=position(last),
        hash=last_hash,
        time=last.time,
        revision=latest if revision is None else revision,
    )
    evidence = ReleaseEvidence(version, list(dict.fromkeys(environments)), chain, system, end.revision, start)
    _require_known(evidence, end)
    return view_plan(evidence, end) if kind == "plan" else view_result(evidence, end)


def _require_known(evidence: ReleaseEvidence, end: JournalPosition) -> None:
    state, version = evidence.state, evidence.version
    if not evidence.is_known:
        raise InputError(f"{state.app} has no release {version}{suggestion(version, state.releases)}")
    known = {*evidence.configuration(end.revision).environments(state.app), *state.environments}
    for name in evidence.environments:
        if name not in known:
            raise InputError(f"--env: {state.app} has no environment {name}{suggestion(name, known)}")


def write_document(document: AnyDocument, form: Literal["html", "md", "json"], back: str = "") -> str:
    """`back` is the address of the page that it was opened from."""
    if form == "json":
        return json.dumps(document.to_json(), indent=2) + "\n"
    page = (
        lay_out_product(document, _lay_out) if isinstance(document, ProductDocument) else _lay_out(document)
    )
    return as_html(page, back) if form == "html" else as_markdown(page)


def _lay_out(document: InstallationPlan | InstallationReport) -> Layout:
    return lay_out_plan(document) if isinstance(document, InstallationPlan) else lay_out_result(document)

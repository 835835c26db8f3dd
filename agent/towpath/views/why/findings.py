"""What became of a rollout, in sentences: what, where, why, and what to do next."""

from datetime import datetime

from pydantic import Field

from towpath.model.base import Model
from towpath.model.events.status import Problem
from towpath.model.state.rollout import Kind, RolledBack, Wait
from towpath.model.text.durations import moment
from towpath.model.text.wording import counted, listing
from towpath.rules.gates.table import BEFORE_PROMOTE
from towpath.views.grouping import MOST_LISTED, alike, likeness
from towpath.views.why.progress import SETBACKS, RollbackView, Stop
from towpath.views.why.rollouts import RolloutView, group_progress

_SUBJECTS: dict[Kind, str] = {
    "release": "{app} {version}",
    "catch-up": "the catch-up to {app} {version}",
    "rollback": "the rollback of {app} to {version}",
    "restore": "the restore after {app} {version}",
    "remove": "the removal of {app}",
    "dry-run": "a dry run of {app}",
}
_MOST_REMEDIES = 10
_MOST_DETAILS = 40


class Finding(Model):
    state: str
    headline: str
    since: datetime | None = None
    details: list[str] = Field(default_factory=list)
    next: list[str] = Field(default_factory=list)
    """Commands, or things to do."""
    rollout: int | None = None
    """The rollback that it tells of."""


def subject_of(kind: Kind, app: str, version: str) -> str:
    return _SUBJECTS[kind].format(app=app, version=version)


def ending(subject: str, outcome: str, environment: str, message: str) -> str:
    verb = outcome if outcome in ("succeeded", "failed") else f"was {outcome}"
    joint = " " if message.startswith(("on ", "by ")) else ": "
    return f"{subject} {verb} in {environment}" + (joint + message if message else "")


def cause_of(wait: Wait) -> str:
    return wait.cause + (f" (until {moment(wait.until)})" if wait.until else "")


def evidence(problems: dict[str, list[Problem]]) -> list[str]:
    """What a failure's message leaves out: it names only the first problem of the first target."""
    lines: list[str] = []
    by_problems: dict[tuple[str, ...], list[str]] = {}
    for target, found in problems.items():
        by_problems.setdefault(tuple(map(str, found)), []).append(target)
    for index, targets in enumerate(by_problems.values()):
        for number, problem in enumerate(problems[targets[0]]):
            if index == number == 0:
                lines += problem.details
            else:
                place = f"{listing(targets)}: " if len(by_problems) > 1 else ""
                lines += [f"{place}{problem}", *(f"  {detail}" for detail in problem.details)]
        if index == 0 and len(targets) > 1:
            lines.append(f"the same on {listing(targets[1:])}")
    return lines


def rollback_in_words(app: str, environment: str, mark: RolledBack, verb: str = "was") -> str:
    others = [version for version in mark.left if version != mark.to]
    what = (
        f"{app} {listing(others)}" if others else f"the last rollout of {app} {mark.to}" if mark.left else app
    )
    to = mark.to if others or not mark.left else "an earlier one"
    where = environment + (f" on {listing(mark.clusters)}" if mark.clusters else "")
    return f"{what} {verb} rolled back to {to} in {where} {mark.attribution.in_words}"


def finding_of_rollback(app: str, environment: str, mark: RollbackView) -> Finding:
    verb = {"running": "is being", "succeeded": "was", None: "was"}.get(mark.state, "was not wholly")
    return Finding(
        state="rolled-back",
        headline=rollback_in_words(app, environment, mark, verb),
        since=mark.attribution.at,
        details=[f"the rollback is rollout {mark.rollout}"] if mark.rollout else [],
        rollout=mark.rollout,
    )


def finding_at(app: str, stop: Stop) -> Finding:
    if stop.rolled_back and stop.state == "rolled-back":
        return finding_of_rollback(app, stop.environment, stop.rolled_back)
    finding = _finding_at(app, stop)
    if not stop.rolled_back:
        return finding
    undone = finding_of_rollback(app, stop.environment, stop.rolled_back)
    return finding.model_copy(
        update={"details": [*finding.details, undone.headline], "rollout": undone.rollout}
    )


def usable(remedies: dict[str, str], stop: Stop) -> dict[str, str]:
    """Of the shut gates' remedies, by gate, those that the coordinator would not refuse now."""
    if first := next((gate.name for gate in BEFORE_PROMOTE if gate.name in remedies), None):
        return {first: remedies[first]}
    is_prepared = stop.rollout is not None and stop.rollout.is_open and stop.state != "preparing"
    return {gate: remedy for gate, remedy in remedies.items() if gate != "approval" or is_prepared}


def _finding_at(app: str, stop: Stop) -> Finding:
    rollout, version, place = stop.rollout, stop.version, stop.environment
    subject = subject_of(rollout.kind if rollout else "release", app, version)
    causes = list(map(cause_of, stop.waits))
    gates = usable({wait.gate: wait.remedy for wait in stop.waits}, stop)
    remedies = list(dict.fromkeys(wait.remedy for wait in stop.waits if wait.remedy and wait.gate in gates))
    if rollout and not rollout.is_open and rollout.state == stop.state:
        return _ended(subject, stop, rollout)
    if stop.state in ("succeeded", *SETBACKS):
        return Finding(state=stop.state, headline=ending(subject, stop.state, place, "; ".join(causes)))
    if stop.state == "prepared":
        is_barred = any(gate.name in gates for gate in BEFORE_PROMOTE)
        promote = f"towpath promote {app} {version} --env {place}"
        return Finding(
            state=stop.state,
            headline=f"{subject} is prepared in {place}, and nothing was changed",
            next=[f"towpath diff {app} {version} --env {place}", *(remedies if is_barred else [promote])],
        )
    verb = {
        "never": "does not go to",
        "manual": "has not been promoted to",
        "upcoming": "has not reached",
        "preparing": "is being prepared in",
    }.get(stop.state, f"is {stop.state} in")
    if len(causes) == 1:
        verb, causes = f"{verb} {place}: {causes[0]}", []
    else:
        verb = f"{verb} {place}"
    if rollout and rollout.state in ("preparing", "running"):
        causes += _unfinished(rollout)
    if rollout and rollout.is_open and rollout.started is None:
        causes += rollout.notes
    since = (
        rollout.waiting_since or rollout.started or rollout.opened if rollout and rollout.is_open else None
    )
    return Finding(state=stop.state, headline=f"{subject} {verb}", since=since, details=causes, next=remedies)


def _ended(subject: str, stop: Stop, rollout: RolloutView) -> Finding:
    details, notes, restore = evidence(rollout.problems), rollout.notes, stop.restore
    if restore:
        notes = [*restore.notes, *notes]
    details += notes if any(": " in note for note in notes) else filter(None, ["; ".join(notes)])
    if restore and restore.is_open:
        details.append(f"{listing(one.target for one in restore.targets)}: still being rolled back")
    elif restore and restore.state != "succeeded":
        details.append(ending("the restore", restore.state, stop.environment, restore.message))
    if rollout.state == "succeeded" and rollout.partial and rollout.kind == "release":
        details.append(f"only on {listing(rollout.clusters)}, which is not a pass in {stop.environment}")
    if stop.advisory and rollout.state != "succeeded":
        details.append(f"{stop.environment} is advisory, so this stops nothing")
    return Finding(
        state=rollout.state,
        headline=ending(subject, rollout.state, stop.environment, rollout.message),
        since=rollout.ended,
        details=details,
        next=_after_failure(rollout) if rollout.state == "failed" else [],
    )


def _after_failure(rollout: RolloutView) -> list[str]:
    """What keeps a target away comes first, since nothing gets through before that has ended."""
    app, place = rollout.app, f"--env {rollout.environment}"
    remedies = list(dict.fromkeys(one.remedy for one in rollout.targets if one.remedy))[:_MOST_REMEDIES]
    narrowed = "".join(f" --cluster {name}" for name in rollout.clusters)
    match rollout.kind:
        case "release":
            return [*remedies, f"towpath why {app} {rollout.version} {place}"]
        case "rollback" if rollout.partial or not remedies:
            return [*remedies, f"towpath rollback {app} {place} --to {rollout.version}{narrowed}"]
        case "remove":
            failed = [name.partition("/") for name in rollout.problems]
            again = [
                f"towpath remove {app} {place} --cluster {one[0]} --namespace {one[2]}" for one in failed
            ]
            return [*remedies, *(f"{command} --reason TEXT" for command in again)]
        case _:
            # A catch-up follows by itself.
            return remedies


def _unfinished(rollout: RolloutView) -> list[str]:
    unfinished = [one for one in rollout.targets if one.state not in ("succeeded", "prepared")]
    return [
        ": ".join(filter(None, (one.title("target"), one.first.state, one.remark(one.first.message))))
        for one in group_progress(unfinished)
    ]


def shortened(finding: Finding, hint: str) -> Finding:
    """For one that has a line, or a command, for each of many targets."""
    if len(finding.details) <= _MOST_DETAILS and len(finding.next) <= MOST_LISTED:
        return finding
    details, remedies = _fewer(finding.details, _MOST_DETAILS, hint), _fewer(finding.next, MOST_LISTED, hint)
    return finding.model_copy(update={"details": details, "next": [one.strip() for one in remedies]})


def fewer_warnings(warnings: list[str], hint: str) -> list[str]:
    """One that names its namespace is another at each target."""
    return [one.strip() for one in _fewer(warnings, _MOST_DETAILS, hint)]


def _fewer(lines: list[str], most: int, hint: str) -> list[str]:
    if len(lines) <= most:
        return lines
    entries: list[list[str]] = []
    for text in lines:
        if entries and text.startswith(" "):
            entries[-1].append(text)
        else:
            entries.append([text])
    # The coordinator's notes, such as what was rolled back, come last and must not be what is cut.
    kinds = alike(entries, lambda entry: likeness(entry[0]))
    cut = kinds[most // 2 : -(most // 2)]
    kept: list[str] = []
    for same in kinds[: most // 2] if cut else kinds:
        kept += _first_of(same, hint)
    if cut:
        kept.append(f"and {counted(sum(map(len, cut)), 'other line')}; {hint}")
        kept += [text for same in kinds[-(most // 2) :] for text in _first_of(same, hint)]
    return kept


def _first_of(same: list[list[str]], hint: str) -> list[str]:
    return [*same[0], f"  and {len(same) - 1} more like it; {hint}"] if len(same) > 1 else same[0]

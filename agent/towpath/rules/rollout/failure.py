"""Why a rollout has failed, what follows from that, and how rollbacks, restores and removals end."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

from towpath.model.events.facts import Fact, RolloutEnded
from towpath.model.events.status import Problem
from towpath.model.state.app import AppState
from towpath.model.state.release import crossed
from towpath.model.state.rollout import Leg, Order, Return, Rollout
from towpath.model.text.durations import roughly
from towpath.model.text.wording import MOST_LINES, counted, listing
from towpath.rules.config.definition import with_targets
from towpath.rules.recalls.coverage import Coverage
from towpath.rules.rollout.admission import at_once, opened
from towpath.rules.world import World

# The rest stays in the targets' own reports.
_MOST_TARGETS = 10
_MOST_PROBLEMS = 10


def was_touched(leg: Leg) -> bool:
    """An order may have begun although no word of it has come yet."""
    order = leg.applies.get("target")
    return order is not None and (order.report is None or order.report.phase != "void")


def fail_and_restore(
    state: AppState, rollout: Rollout, problems: dict[str, list[Problem]], world: World
) -> list[Fact]:
    touched = {name: leg for name, leg in rollout.legs.items() if was_touched(leg)}
    untouched = [name for name in rollout.legs if name not in touched]
    notes = [_about(untouched, "not touched")] if untouched else []
    if rollout.kind != "release" or rollout.definition.policy.on_failure == "halt":
        notes += [_about(list(touched), "not rolled back")] if touched else []
        return [failed(rollout, problems, notes)]
    returns = {name: leg.returns_to for name, leg in touched.items() if leg.returns_to and not leg.dropped}
    if new := [name for name, leg in touched.items() if not leg.returns_to]:
        notes.append(_about(new, "not rolled back: nothing had succeeded there before"))
    if gone := [name for name, leg in touched.items() if leg.returns_to and leg.dropped]:
        notes.append(_about(gone, "not rolled back: the cluster was deleted or suspended"))
    if unknown := [name for name, back in returns.items() if back.version not in state.releases]:
        notes.append(_about(unknown, "not rolled back: the journal does not know what was there"))
    returns = {name: back for name, back in returns.items() if name not in unknown}
    causes = {name: _obstacle(state, rollout, touched[name], back, world) for name, back in returns.items()}
    for cause in dict.fromkeys(filter(None, causes.values())):
        notes.append(_about([name for name in causes if causes[name] == cause], f"not rolled back: {cause}"))
    returns = {
        name: back.model_copy(update={"exact": back.version == rollout.version})
        for name, back in returns.items()
        if not causes[name]
    }
    ended = failed(rollout, problems, notes)
    if not returns:
        return [ended]
    definition = with_targets(rollout.definition, [touched[name].target for name in returns])
    restore = opened(
        state, "restore", rollout.version, rollout.environment, definition, returns=returns, partial=True
    )
    return [ended, *at_once(restore, world)]


def _obstacle(state: AppState, rollout: Rollout, leg: Leg, back: Return, world: World) -> str | None:
    """Why only a person may take this target back."""
    left, reached = (state.releases[one].release.irreversible for one in (rollout.version, back.version))
    if irreversible := crossed(left, reached):
        return f"{irreversible.version} is marked as not reversible"
    if state.environment(rollout.environment).suspensions_of(leg.target.cluster):
        return "the app is suspended there"
    coverage = Coverage(state, rollout.environment, world.configuration)
    if recall := coverage.of_render(back.version, leg.target.name, back.render) or coverage.carried_into(
        back.version
    ):
        return recall.in_words
    return None


def end_of_undoing(rollout: Rollout, world: World) -> list[Fact]:
    """Each target that can go back does, whatever happens to the others. Nobody waits for the absent."""
    done: dict[str, list[str]] = defaultdict(list)
    problems = {}
    notes: list[str] = []
    for name, leg in rollout.legs.items():
        order = leg.applies.get("target")
        if order and order.is_good:
            what = "removed" if rollout.kind == "remove" else f"rolled back to {rollout.version_at(leg)}"
            done[what].append(name)
            notes += order.report.preparation.notes if order.report and order.report.preparation else []
        elif leg.dropped or order is None:
            problems[name] = [Problem(message=f"not reached: {leg.dropped}")]
        elif order.has_ended:
            problems[name] = problems_of(order)
        elif world.has_listened and (absence := world.absence(leg.target)):
            problems[name] = [Problem(message=f"not reached: {absence.cause}")]
        else:
            return []
    notes = [*(_about(names, what) for what, names in done.items()), *list(dict.fromkeys(notes))[:MOST_LINES]]
    if problems:
        return [failed(rollout, problems, notes)]
    message = f"on {counted(len(rollout.legs), 'target')}"
    return [RolloutEnded.of(rollout, outcome="succeeded", message=message, notes=notes)]


def _about(targets: list[str], what: str) -> str:
    return f"{listing(targets)} {'was' if len(targets) == 1 else 'were'} {what}"


def problems_of(order: Order) -> list[Problem]:
    report = order.report
    problems = report.problems if report else []
    if order.expired and order.deadline:
        last_word = report.message if report else "its agent has not answered"
        within = roughly(order.deadline - order.at)
        return [
            Problem(message=f"no result within {within}" + (f": {last_word}" if last_word else "")),
            *problems,
        ]
    if order.phase == "void":
        return [
            Problem(
                message="the order is void" + (f": {report.message}" if report and report.message else "")
            )
        ]
    if order.phase == "succeeded":
        return problems or [Problem(message="it is no longer healthy")]
    return problems or [Problem(message=(report.message if report else "") or "its agent gave no reason")]


def failed(
    rollout: Rollout, problems: dict[str, list[Problem]], notes: Sequence[str] = (), **fields: Any
) -> RolloutEnded:
    """Its message reads on from "APP VERSION failed in ENVIRONMENT"."""
    target, (first, *_) = next(iter(problems.items()))
    others = f" and {len(problems) - 1} more" if len(problems) > 1 else ""
    return RolloutEnded.of(
        rollout,
        outcome="failed",
        message=f"on {target}{others}: {first}",
        problems={name: found[:_MOST_PROBLEMS] for name, found in islice(problems.items(), _MOST_TARGETS)},
        notes=list(notes),
        **fields,
    )

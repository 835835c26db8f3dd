"""Turns what targets reported into a rollout's reason for failing."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from towpath.model.durations import roughly
from towpath.model.facts import RolloutEnded
from towpath.model.rollout import Order, Rollout
from towpath.model.status import Problem

# The rest stays in the targets' own reports; an entry must fit in one record.
_MOST_TARGETS = 10
_MOST_PROBLEMS = 10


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

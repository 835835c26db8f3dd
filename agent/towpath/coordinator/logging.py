"""A log line for each journal entry that has been committed. Routine ones show at the level `debug`."""

import logging
from collections.abc import Iterable

import structlog
from structlog.typing import FilteringBoundLogger

from towpath.model import facts
from towpath.model.requests import SYSTEM
from towpath.rules.engine import Decided


def log_entries(entries: Iterable[Decided]) -> None:
    log = structlog.get_logger().bind()
    takes_routine = log.is_enabled_for(logging.DEBUG)
    for decided in entries:
        if takes_routine or not isinstance(decided.fact, facts.TargetReported | facts.ChangesListed):
            _log_entry(log, decided)


def _log_entry(log: FilteringBoundLogger, decided: Decided) -> None:
    fact = decided.fact
    about = decided.request or (fact.release if isinstance(fact, facts.ReleaseAccepted) else fact)
    fields = {name: getattr(about, name, None) for name in ("app", "version", "environment", "target")}
    fields |= {} if decided.key == SYSTEM else {"app": decided.key}
    log = log.bind(**fields, traceparent=decided.traceparent)
    match fact:
        case facts.RequestAnswered(answer=answer):
            verdict = "accepted" if answer.accepted else "refused"
            log.info(verdict, by=fact.by, via=fact.via, answer=answer.message)
        case facts.RolloutOpened():
            log.info("rollout opened", kind=fact.kind)
        case facts.RolloutWaited() if fact.waits:
            log.info("rollout waiting", kind=fact.kind, gates=[wait.gate for wait in fact.waits])
        case facts.RolloutStarted():
            log.info("rollout started", kind=fact.kind)
        case facts.RolloutEnded():
            write = log.warning if fact.outcome == "failed" else log.info
            write(f"rollout {fact.outcome}", kind=fact.kind, detail=fact.message)
        case _:
            log.debug("journaled", type=fact.event_type)

"""A log line for each journal entry that has been committed. Routine ones show at the level `debug`."""

import structlog

from towpath.model import facts
from towpath.model.requests import SYSTEM
from towpath.rules.engine import Decided


def log_entry(decided: Decided) -> None:
    fact = decided.fact
    about = decided.request or (fact.release if isinstance(fact, facts.ReleaseAccepted) else fact)
    fields = {name: getattr(about, name, None) for name in ("app", "version", "environment", "target")}
    fields |= {} if decided.key == SYSTEM else {"app": decided.key}
    log = structlog.get_logger().bind(**fields, traceparent=decided.traceparent)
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

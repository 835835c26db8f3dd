"""Turns what happens at a target into statuses, and counts it for Prometheus."""

import operator
import time
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import structlog
from prometheus_client import Counter, Histogram

from towpath.agent.status.outbox import StatusOutbox
from towpath.model.base import Model
from towpath.model.errors import TowpathError
from towpath.model.events.promotion import Promotion
from towpath.model.events.status import Change, Phase, Problem, Report
from towpath.model.text.redaction import Redactor
from towpath.model.work import Failure
from towpath.runtime.metrics import LONG_BUCKETS, MetricDefinition, Sample

M = TypeVar("M", bound=Model)
# Every other field is a name, a hash or a word from a fixed set, which the coordinator must get intact.
_PROSE = frozenset(
    {"message", "details", "expected", "actual", "note", "notes", "warnings", "diff", "author"}
)
_NESTED = (list, Model)
_LONGEST_LINE = 4000
_GATHER_SECONDS = 0.25
# Most applies end sooner, or come to wait for something, and every status costs the hub a transaction.
_ROUTINE_SECONDS = 1.5
_ORDERS = Counter("towpath_agent_orders", "Orders that ended.", ["cluster", "action", "outcome"])
_ORDER_SECONDS = Histogram(
    "towpath_agent_order_seconds",
    "From taking an order to its end.",
    ["cluster", "action"],
    buckets=LONG_BUCKETS,
)
_RETRIES = Counter("towpath_agent_retries", "Temporary errors that were reported.", ["cluster", "action"])
_REPAIRS = Counter("towpath_agent_repairs", "Objects whose drift was repaired.", ["cluster"])
_SERVING = MetricDefinition(
    "towpath_agent_serving", "1 while it takes orders; absent on standby.", ("cluster",)
)
_UNSENT = MetricDefinition(
    "towpath_agent_unsent_statuses", "Statuses that the bus has yet to take.", ("cluster",)
)
_ENDS = ("prepared", "succeeded", "failed", "void")


class Scrubber:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor

    def explain(self, error: Exception) -> Failure:
        """The text of an unexpected error stays out of statuses: nobody wrote it with secrets in mind."""
        if isinstance(error, Failure):
            return error
        if isinstance(error, TowpathError):
            first, *details = str(error).splitlines() or [type(error).__name__]
            return Failure(Problem(message=first, details=[line.strip() for line in details]))
        structlog.get_logger().error(
            "unexpected error", trace=self._redactor.scrub("".join(traceback.format_exception(error)))
        )
        message = f"the agent met an unexpected {type(error).__name__}; its log has the trace"
        return Failure(Problem(message=message))

    def scrub(self, model: M) -> M:
        changed = {
            name: scrubbed
            for name, value in vars(model).items()
            if value and (name in _PROSE or isinstance(value, _NESTED))
            if (scrubbed := self._scrub(name, value)) is not value
        }
        return model.model_copy(update=changed) if changed else model

    def _scrub(self, name: str, value: Any) -> Any:
        if isinstance(value, list):
            items = [self._scrub(name, item) for item in value]
            return value if all(map(operator.is_, items, value)) else items
        if not isinstance(value, str):
            return self.scrub(value) if isinstance(value, Model) else value
        if name not in _PROSE:
            return value
        text = self._redactor.scrub(value)
        text = text if text.isascii() else text.encode(errors="replace").decode()
        return text if name == "diff" or len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "…"


class Reporter(Scrubber):
    def __init__(self, order: Promotion, outbox: StatusOutbox, redactor: Redactor) -> None:
        super().__init__(redactor)
        self._order = order
        self._outbox = outbox
        self._last: Report | None = None
        self._meter = OrderMeter(order)
        self._log = structlog.get_logger().bind(**log_fields(order))

    def report(self, report: Report, changes: Sequence[Change] = ()) -> None:
        report, last = self.scrub(report), self._last
        if report == last and not changes:
            return
        self._last = report
        self._meter.note(report, last)
        is_new_phase = last is None or last.phase != report.phase
        is_worrying = report.retrying or report.phase == "failed" or report.healthy is False
        is_progress = report.phase == "applying" and not is_new_phase
        is_routine = is_progress and not (report.problems or report.retrying)
        # Another target's success must not get there first, and end the wave.
        is_urgent = is_new_phase or bool(last and last.healthy and not report.healthy)
        patience = 0 if is_urgent else _ROUTINE_SECONDS if is_routine else _GATHER_SECONDS
        self._outbox.put(self._order, report, list(map(self.scrub, changes)), patience=patience)
        write = self._log.warning if is_worrying else self._log.debug if is_progress else self._log.info
        fields = {
            "detail": report.message,
            "problems": ["; ".join([str(one), *one.details[:3]]) for one in report.problems[:10]],
            "drift": [drift.subject for drift in report.drift[:10]],
        }
        write(report.phase, **{name: value for name, value in fields.items() if value})

    def has_reported(self, phase: Phase) -> bool:
        return self._last is not None and self._last.phase == phase


def log_fields(order: Promotion) -> dict[str, str | None]:
    return {
        "app": order.release.app,
        "version": order.release.version,
        "environment": order.environment,
        "target": order.target.name,
        "action": "plan" if order.plan else order.action,
        "promotion": order.id,
        "traceparent": order.release.traceparent,
    }


# What an agent tells Prometheus. The state of apps and targets is the coordinator's to tell.


class OrderMeter:
    def __init__(self, order: Promotion) -> None:
        self._cluster, self._action = order.target.cluster, "plan" if order.plan else order.action
        self._taken = time.monotonic()

    def note(self, report: Report, last: Report | None) -> None:
        if report.retrying:
            _RETRIES.labels(self._cluster, self._action).inc()
        repairs = [one for one in report.drift if one.repaired and not (last and one in last.drift)]
        # The first report also makes the series, at zero.
        if repairs or last is None:
            _REPAIRS.labels(self._cluster).inc(len(repairs))
        # After a restart, an apply that ended long ago is reported again, with nothing before it.
        was_under_way = last.phase not in _ENDS if last else self._action in ("prepare", "plan")
        if was_under_way and report.phase in _ENDS:
            _ORDERS.labels(self._cluster, self._action, report.phase).inc()
            _ORDER_SECONDS.labels(self._cluster, self._action).observe(time.monotonic() - self._taken)


def serving_samples(cluster: str, unsent: int) -> Iterator[Sample]:
    yield _SERVING.of(1, cluster)
    yield _UNSENT.of(unsent, cluster)

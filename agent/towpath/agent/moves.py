"""What an apply or remove order does next. The first row that fits decides.

    the record names a later order      VOID      a replay, which must not undo that one
    the record says this one ended      REPEAT    say so again, and run nothing
    the record says this one began      RESUME    even if it was withdrawn since
    a remove, and nothing is there      NOTHING
    withdrawn, or past its deadline     VOID
    a hold is set                       WAIT
    otherwise                           BEGIN

An order has begun when the record says so. That is written before any object is touched.
"""

from datetime import datetime
from enum import Enum, auto

from towpath.agent.records import TargetRecord, rank
from towpath.model.promotion import Promotion, promotion_id
from towpath.model.status import Hold


class Move(Enum):
    VOID = auto()
    REPEAT = auto()
    RESUME = auto()
    NOTHING = auto()
    WAIT = auto()
    BEGIN = auto()


def next_move(
    order: Promotion, record: TargetRecord | None, hold: Hold | None, now: datetime
) -> tuple[Move, str]:
    """With the reason, where the order does not run."""
    attempt = record.attempt if record else None
    if attempt and rank(attempt) > rank(order):
        return Move.VOID, f"the later order {promotion_id(*rank(attempt))} has already reached this target"
    if attempt and rank(attempt) == rank(order):
        return Move.RESUME if attempt.phase == "applying" else Move.REPEAT, ""
    if order.action == "remove" and record is None:
        return Move.NOTHING, "nothing is installed"
    if order.withdrawn:
        return Move.VOID, "it was withdrawn before it began"
    if order.deadline and now >= order.deadline:
        return Move.VOID, "it had not begun by its deadline"
    if hold:
        return Move.WAIT, describe_hold(hold)
    return Move.BEGIN, ""


def describe_hold(hold: Hold) -> str:
    held = f"the namespace {hold.namespace}" if hold.namespace else "the cluster"
    return f"{held} is on hold by its operator" + (f": {hold.reason}" if hold.reason else "")

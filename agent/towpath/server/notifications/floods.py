"""When a region falls silent or a fleet falls ill, one message stands for the many that wait."""

from collections.abc import Collection, Hashable

from towpath.model.base import canonical_json, content_hash
from towpath.model.documents.notification import Notice
from towpath.model.text.wording import listing
from towpath.server.notifications.producer import LONGEST_LINE
from towpath.server.notifications.topic import QueuedNotice
from towpath.views.grouping import MOST_LISTED, likeness


def is_local(notice: Notice) -> bool:
    """It is about one target or cluster, so that there can be thousands like it."""
    return bool(notice.target or notice.cluster)


def sent_together(waiting: Collection[QueuedNotice], *, by_event_alone: bool) -> list[QueuedNotice]:
    """The oldest, and those like it if they are many."""

    def kind_of(notice: Notice) -> Hashable:
        own = filter(None, (notice.app, notice.version, notice.cluster))
        return notice.event, notice.environment, "" if by_event_alone else likeness(notice.summary, *own)

    first = next(iter(waiting))
    if not is_local(first.notice):
        return [first]
    wanted, taken, passed_over = kind_of(first.notice), [], set()
    for one in waiting:
        notice = one.notice
        place = notice.app, notice.environment, notice.target, notice.cluster
        # None overtakes another about its place, or a cluster that is silent again would end as heard.
        if is_local(notice) and place not in passed_over and kind_of(notice) == wanted:
            taken.append(one)
        else:
            passed_over.add(place)
    return taken if len(taken) > MOST_LISTED else [first]


def as_one(together: list[QueuedNotice]) -> QueuedNotice:
    first, *others = together
    if not others:
        return first
    notice, ending = first.notice, f" (and {len(others)} more)"
    apps = list(dict.fromkeys(one.notice.app for one in together if one.notice.app))
    places = dict.fromkeys(one.notice.target or one.notice.cluster or "" for one in others)
    details = [f"also on {listing(places)}", *([f"of {listing(apps)}"] if len(apps) > 1 else [])]
    changes = {
        "summary": notice.summary[: LONGEST_LINE - len(ending)] + ending,
        "details": [one[:LONGEST_LINE] for one in details],
        "next": [*notice.next, f"towpath status {apps[0]}" if len(apps) == 1 else "towpath status"],
        "others": len(others),
    }
    identifier = content_hash(canonical_json([one.id for one in together]))[:32]
    return first._replace(id=identifier, notice=notice.model_copy(update=changes))

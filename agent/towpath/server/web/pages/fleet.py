from collections import Counter
from typing import get_args

from towpath.server.web.visits import Page, Visit
from towpath.views.matrix import Concern, by_columns, concern_of, concerns_of, pressing_findings

_MOST_FINDINGS = 6
_URGENCY = (*get_args(Concern), None)


async def matrix(visit: Visit) -> Page:
    visibility, words, wanted = visit.visibility, visit.asked("q").lower(), visit.asked("show")
    readable = [one for one in await visit.site.board.apps() if visibility.shows_app(one.app)]
    named = [(one, concerns_of(one)) for one in readable if words in one.app]
    apps = [one for one, concerns in named if not wanted or wanted in concerns]
    findings = sorted(
        ((one.app, finding) for one in apps for finding in pressing_findings(one)),
        key=lambda found: _URGENCY.index(concern_of(found[1].state)),
    )
    leaf, world = visit.leaf_of(apps), visit.site.fleet.follower.world()
    active = (name for name, one in world.configuration.clusters.items() if not one.spec.suspended)
    views = {
        "total": len(named),
        "counts": Counter(concern for _, concerns in named for concern in concerns),
        "leaf": leaf,
        "tables": by_columns(leaf.items),
        "findings": findings[:_MOST_FINDINGS],
        "more_findings": len(findings[_MOST_FINDINGS:]),
        "freezes": visibility.configuration.freezes_at(world.now),
        "silent": [name for name in active if visibility.shows_cluster(name) and world.silence(name)],
    }
    return Page("fleet", views)

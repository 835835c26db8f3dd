from towpath.client.lookups import coordinator_of
from towpath.server.web.visits import Page, Visit
from towpath.views.clusters import ClusterView, view_cluster


async def clusters(visit: Visit) -> Page:
    follower, words = visit.site.fleet.follower, visit.asked("q").lower()
    world = follower.world()
    readable = filter(visit.visibility.shows_cluster, world.configuration.clusters)
    found = [one for name in readable if words in _searched(one := view_cluster(name, world))]
    views = {
        "leaf": visit.leaf_of(sorted(found, key=lambda one: (one.state == "ok", one.name))),
        "well": sum(one.state == "ok" for one in found),
        "coordinator": coordinator_of(follower),
    }
    return Page("clusters", views)


def _searched(cluster: ClusterView) -> str:
    return " ".join([cluster.name, *(f"{key}={value}" for key, value in cluster.labels.items())]).lower()

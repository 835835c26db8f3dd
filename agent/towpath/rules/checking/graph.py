"""The order of environments."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from towpath.model.pipeline import Environment, Predecessors
from towpath.model.refs import full_ref, ref_matches
from towpath.rules.checking.context import Mistakes, Place

_Edges = dict[str, tuple[Place, list[str]]]
"""By environment: where its `after` is written, and what it names."""


def check_graph(place: Place, environments: Sequence[Environment]) -> Mistakes:
    names = [environment.name for environment in environments]
    if repeated := [index for index, name in enumerate(names) if name in names[:index]]:
        for index in repeated:
            yield place.at(index, "name").mistake(f"there is already an environment {names[index]}")
        return
    usual: _Edges = {}
    for index, environment in enumerate(environments):
        written = list(_afters(place.at(index), environment))
        for where, after in written:
            yield from (
                where.unknown("environment", name, names) for name in after.names if name not in names
            )
        before = environment.after.names if environment.after else names[:index][-1:]
        usual[environment.name] = (place.at(index, "after"), before)
        if environment.soak and not before and not any(after.names for _, after in written):
            yield place.at(index, "soak").mistake("no environment comes before this one to soak in")
    if cycle := list(_check_cycle(usual, "")):
        yield from cycle
        return
    patterns = (ref for environment in environments for rule in environment.start for ref in rule.refs or ())
    for ref in dict.fromkeys([None, *patterns]):
        yield from _check_cycle(usual | _edges_for(ref, place, environments), f" for {ref}" if ref else "")


def _afters(place: Place, environment: Environment) -> Iterator[tuple[Place, Predecessors]]:
    if environment.after:
        yield place.at("after"), environment.after
    for index, rule in enumerate(environment.start):
        if rule.after:
            yield place.at("start", index, "after"), rule.after


def _edges_for(ref: str | None, place: Place, environments: Sequence[Environment]) -> _Edges:
    """Each ref has a graph of its own, so two may take opposite ways. A pattern stands for its refs."""
    edges: _Edges = {}
    for index, environment in enumerate(environments):
        edges[environment.name] = (place.at(index, "start"), [])
        for number, rule in enumerate(environment.start):
            if rule.refs is None or ref_matches(ref and full_ref(ref), rule.refs):
                if rule.after:
                    edges[environment.name] = (place.at(index, "start", number, "after"), rule.after.names)
                elif rule.when != "never":
                    del edges[environment.name]
                break
    return edges


def _check_cycle(edges: _Edges, qualifier: str) -> Mistakes:
    try:
        TopologicalSorter({name: before for name, (_, before) in edges.items()}).prepare()
    except CycleError as error:
        ring = error.args[1][:0:-1]
        # The first one written is the one that names a later one, which no default does.
        first = ring.index(next(name for name in edges if name in ring))
        chain = " after ".join([*ring[first:], *ring[: first + 1]])
        yield edges[ring[first]][0].mistake(f"a cycle{qualifier}, in which none can start: {chain}")

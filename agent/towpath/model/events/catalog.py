"""Every type of journal entry. A module that defines some must be named here, or nobody can read them."""

from towpath.model.events import checks, discovery, facts, products, routes

FACTS: tuple[type[facts.Fact], ...] = tuple(
    one
    for module in (facts, checks, discovery, products, routes)
    for one in vars(module).values()
    if isinstance(one, type) and issubclass(one, facts.Fact)
    if one.__module__.startswith(module.__name__) and "event_type" in vars(one)
)

"""A pipeline's environments, arranged so that each comes after those that it waits for."""

from collections.abc import Mapping, Sequence


def layers(after: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Each as early as it can be. What is left of a cycle, which start rules may form, comes last."""
    left, arranged = dict(after), list[list[str]]()
    while left:
        free = [name for name, earlier in left.items() if left.keys().isdisjoint(earlier)] or list(left)
        arranged.append(free)
        left = {name: earlier for name, earlier in left.items() if name not in free}
    return arranged

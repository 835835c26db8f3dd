"""Keeps a document about many targets readable. Its body says once what they share, and the rest is here.

Nothing is left out: a target's group and its row together say all that a section of its own would.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeVar

from towpath.model.text.wording import counted, listing
from towpath.views.grouping import MOST_LISTED, alike
from towpath.views.reports.blocks import Aside, Block, Paragraph, Section, Span, Table, pairs
from towpath.views.reports.checks import short_render
from towpath.views.reports.documents import Check, Contents

T = TypeVar("T")

MOST_ROWS = 50
"""A table or list that is longer is summed up where it stands, and given whole in the appendix."""
VARIES = "see each target's row"
_OWN_NAMESPACE = "the target's own"


class Appendix:
    def __init__(self) -> None:
        self._parts: list[Section] = []
        self._lists: dict[tuple[str, ...], str] = {}

    def add(self, title: str, blocks: Sequence[Block]) -> str:
        """Gives the words that refer to it."""
        number = f"A{len(self._parts) + 1}"
        self._parts.append(Section(f"{number} · {title}", blocks))
        return f"appendix {number}"

    def names(self, targets: Sequence[str]) -> str:
        if len(targets) <= MOST_ROWS:
            return ", ".join(targets)
        count, key = counted(len(targets), "target"), tuple(sorted(targets))
        if key not in self._lists:
            self._lists[key] = self.add(count, [Paragraph(Aside(", ".join(targets)))])
        return f"{count}, listed in {self._lists[key]}"

    def members(self, title: str, names: Sequence[str], rows: Table) -> Paragraph:
        """For the head of a group's section."""
        return Paragraph(f"{listing(names)}. Each has a row in {self.add(title, [rows])}.")

    @property
    def sections(self) -> list[Section]:
        return [Section("Appendix", self._parts)] if self._parts else []


def contents_likeness(contents: Contents, target: str) -> Hashable:
    namespace = target.partition("/")[2]
    return (
        tuple((use.name, use.reference, use.digest) for use in contents.images),
        tuple(
            (one.api_version, one.kind, one.name, one.step, one.effect, one.note, place)
            for one in contents.objects
            for place in ["\0" if one.namespace == namespace else one.namespace]
        ),
    )


def cohorts(targets: Sequence[T], keys: Sequence[Hashable], passed: Sequence[bool]) -> list[list[T]]:
    """Those with the same key, in the order given. A few that have not passed each stand alone."""
    found: list[list[T]] = []
    for places in alike(range(len(targets)), keys.__getitem__):
        members = [targets[place] for place in places]
        is_few = len(places) <= MOST_LISTED and not passed[places[0]]
        found += [[one] for one in members] if is_few else [members]
    return found


class Shared:
    """Takes one value for each target of a group, and gives what they share. What differs goes to `own`."""

    def __init__(self, targets: Sequence[str]) -> None:
        self._targets = targets
        self.own: list[list[Span]] = [[] for _ in targets]

    def text(self, label: str, values: Sequence[str]) -> str:
        if len(set(values)) == 1:
            return values[0]
        for lines, value in zip(self.own, values, strict=True):
            lines.append(Aside(f"{label}: {value or 'none'}"))
        return VARIES

    def lines(self, label: str, values: Sequence[list[str]]) -> list[str]:
        is_same = all(one == values[0] for one in values)
        return values[0] if is_same else [self.text(label, ["\n".join(one) for one in values])]

    def fields(self, label: str, values: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        shared: dict[str, Any] = {}
        for key in dict.fromkeys(key for one in values for key in one):
            if all(key in one and one[key] == values[0][key] for one in values):
                shared[key] = values[0][key]
                continue
            shared[key] = VARIES
            for lines, one in zip(self.own, values, strict=True):
                lines += pairs({key: one[key]}, f"{label} ") if key in one else ()
        return shared

    def check(self, label: str, checks: Sequence[Check], renders: Sequence[str | None]) -> Check:
        """They have one name and one verdict. The rows cite their entries."""

        def general(texts: list[str]) -> list[str]:
            return [
                "its render" if render and text == f"render {short_render(render)}" else text
                for text, render in zip(texts, renders, strict=True)
            ]

        return Check(
            name=checks[0].name,
            verdict=checks[0].verdict,
            expected=self.text(f"{label}, expected", general([one.expected for one in checks])),
            actual=self.text(label, general([one.actual for one in checks])),
            details=self.lines(f"{label}, details", [one.details for one in checks]),
        )

    def contents(self, given: Sequence[Contents]) -> Contents:
        """They have one `contents_likeness`."""
        first, images = given[0], []
        for place, use in enumerate(first.images):
            parts = [one.images[place].runs_as.partition("@") for one in given]
            name = self.text(f"{use.name} at the target", [part[0] for part in parts])
            digest = self.text(f"the digest of {use.name} at the target", [part[2] for part in parts])
            images.append(use.model_copy(update={"runs_as": f"{name}@{digest}" if digest else name}))
        namespaces = [target.partition("/")[2] for target in self._targets]
        own = namespaces[0] if len(set(namespaces)) > 1 else ""
        return Contents(
            render=self.text("render", [one.render or "" for one in given]) or None,
            files=self.lines("parameter files", [one.files for one in given]),
            values=self.fields("parameter", [one.values for one in given]),
            images=images,
            objects=[
                one.model_copy(update={"namespace": _OWN_NAMESPACE}) if one.namespace == own else one
                for one in first.objects
            ],
        )

"""What a line says for a group, and what stands above an output that is narrowed to some targets."""

from typing import TypeVar

from rich.text import Text

from towpath.cli.terminal.screen import line
from towpath.views.grouping import Group, TargetFilter

T = TypeVar("T")
ALL = "--all lists them"


def group_words(group: Group[T], words: str, style: str = "", hint: str = ALL) -> Text:
    """`words` are about its first member."""
    if group.is_single:
        return line((words, style))
    said = group.remark(words) if words or not group.is_well else ""
    return line((said, style), "; " if said and hint else "", (hint, "dim"))


def narrowing(only: TargetFilter | None) -> list[Text]:
    return [line((f"only the targets that match {only}", "yellow"))] if only else []

"""Where the orders of a cluster are written."""

from typing import ClassVar, Literal

from pydantic import Field

from towpath.model.events.facts import Fact


class RoutesChanged(Fact):
    """The orders of these clusters go to another topic. The change of their documents follows it."""

    event_type: ClassVar[str] = "towpath.routes.changed.v1"

    via: Literal["https", "bus"]
    """`https` is the topic that clusters share, and `bus` a topic for each."""
    added: list[str] = Field(default_factory=list)
    moved: list[str] = Field(default_factory=list)
    """Those that may have orders already, which the coordinators take along."""

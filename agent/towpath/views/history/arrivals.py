"""How a release came to a target."""

from datetime import datetime

from pydantic import Field

from towpath.model.base import Model
from towpath.model.state.rollout import Attribution, Kind
from towpath.model.text.wording import listing

_HOW: dict[Kind, str] = {
    "release": "with {}",
    "catch-up": "by catching up to {}",
    "rollback": "by a rollback to {}",
    "restore": "by a restore of {}",
}


class Arrival(Model):
    time: datetime
    version: str
    kind: Kind
    requested: Attribution | None = None
    """Who promoted it or rolled back. None if it came by itself."""
    released_by: str | None = None
    approvers: list[str] = Field(default_factory=list)
    product: str | None = None
    """The product's release or rollback that it came with, if any."""

    @property
    def in_words(self) -> str:
        parts = [
            _HOW.get(self.kind, "with {}").format(self.version),
            self.product and f"as part of {self.product}",
            self.released_by and f"released by {self.released_by}",
        ]
        parts.append((self.approvers and f"approved by {listing(self.approvers)}") or "")
        if self.requested:
            parts.append(("promoted " if self.kind == "release" else "asked for ") + self.requested.in_words)
        return ", ".join(filter(None, parts))

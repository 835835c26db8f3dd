"""What requests and statuses say of a release. It is apart so that sending one loads no document."""

from towpath.model.base import Model, Version
from towpath.model.text.image_reference import ImageReference

Pins = dict[str, str]
"""What floating references resolved to, by the keys that the functions below make."""


class Origin(Model):
    """What was built."""

    ref: str | None = None
    """In full, like `refs/heads/main`."""
    commit: str | None = None
    build_url: str | None = None


class ImageChoice(Model):
    """One `--image`."""

    name: str
    """What it replaces: a name from the pipeline's `images`, or a repository."""
    reference: str
    chosen_in: Version
    """The release that made the choice. Later ones carry it over."""

    @property
    def as_flag(self) -> str:
        is_named = self.name != ImageReference.parse(self.reference).repository
        return f"{self.name}={self.reference}" if is_named else self.reference


Tags = dict[str, list[str]]
"""By field of an object, the tags or digests that the sources give it."""

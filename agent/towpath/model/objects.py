"""What a pipeline says about the objects that it renders."""

from pydantic import Field

from towpath.model.base import Model


class ImageRule(Model):
    match: str
    """The repository that this name stands for. `*` matches any text, and the host may be left out."""
    per_environment: bool = False
    """Environments may run different versions of it."""


class FieldSelector(Model):
    kind: str
    name: str | None = None
    """By default every object of the kind."""
    paths: list[str] = Field(min_length=1)
    """Dotted, like `spec.workers[*].image` or `metadata.annotations["example.com/note"]`."""

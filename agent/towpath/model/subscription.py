"""A pipeline's standing order: when this image is published, release it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from towpath.model.base import Model
from towpath.model.errors import InputError
from towpath.model.image_reference import ImageReference


def _check_repository(text: str) -> str:
    try:
        ImageReference.parse(text)
    except InputError as error:
        raise ValueError(str(error)) from None
    if "@" in text or ":" in text.rpartition("/")[2]:
        raise ValueError(f"{text!r} should have no tag and no digest; see `tags`")
    return text


class Subscription(Model):
    image: Annotated[str, AfterValidator(_check_repository)]
    """A repository, like `registry.example.com/acme/shop`."""
    name: str | None = None
    """What it replaces, as in `--image NAME=REF`. By default the same repository."""
    tags: list[str] = Field(default_factory=lambda: ["*"])
    """`*` matches any text, and also an event that names no tag."""
    version: Literal["tag", "digest"] = "tag"
    """What names the release. Without a tag, and for `latest`, it is the start of the digest anyway."""

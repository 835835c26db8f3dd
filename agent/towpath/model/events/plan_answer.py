"""What the answer to a plan holds. It is apart so that reading any other answer loads no status."""

from pydantic import Field

from towpath.model.base import Duration, Model


class PlannedTarget(Model):
    environment: str
    target: str
    silence: str = ""
    """Why it was not asked."""


class PlanOrdered(Model):
    """The targets that a plan's verdict depends on."""

    id: int
    targets: list[PlannedTarget]
    timeout: Duration
    """After this, a target that has not reported will not."""
    choices: list[str] = Field(default_factory=list)
    """The `--image` choices that must match an image."""
    earlier: dict[str, list[str]] = Field(default_factory=dict)
    """By environment, those on the way to it, which must have the same version of each image."""
    per_environment: list[str] = Field(default_factory=list)
    """The images for which that does not hold."""
    recalled: list[str] = Field(default_factory=list)
    """The digests of the images that are recalled."""
    since: int = 0
    """Their reports are at or after this offset of the replies."""

"""Git, the build's registry, and the ways in which a release can be bad."""

from collections import Counter

from towpath.model.base import canonical_json, content_hash
from towpath.model.image_reference import ImageReference
from towpath.model.release import image_pin, source_pin
from towpath.model.status import ImageUse, Preparation, Problem, Report

FAULTS = (
    *("invalid", "slow", "retries"),
    *("crashes", "hangs"),
    *("fails-before", "hangs-before", "fails-after", "hangs-after"),
)


class Outside:
    def __init__(self):
        self.pushes = Counter()
        """By pin. The nth push to a branch gives the commit `cn`, and to a tag the digest `sha256:n`."""
        self.images = {}
        """What the manifests name, by environment or under None."""
        self.missing = set()
        self.faults = {}
        """By version, and cluster or None."""

    def fault(self, order, cluster):
        version = order.release.version
        return self.faults.get((version, cluster)) or self.faults.get((version, None))

    def prepare(self, order, *, is_stored=False):
        release, pins, uses = order.release, {}, []
        for pin in map(source_pin, release.sources):
            pins[pin] = order.pins.get(pin) or f"c{self.pushes[pin] + 1}"
        for written in self.images.get(order.environment, self.images.get(None, [])):
            reference = ImageReference.parse(written)
            names = (reference.repository, reference.repository.rpartition("/")[2])
            choice = next((one for one in release.images if one.name in names), None)
            reference = ImageReference.parse(choice.reference) if choice else reference
            pin = image_pin(reference)
            if pin in self.missing and not is_stored:
                problem = Problem(subject=f"image {reference}", message="it does not exist")
                return Report(phase="failed", problems=[problem], bad_image=choice and choice.name)
            latest = f"sha256:{reference.tag}.{self.pushes[pin] + 1}"
            pins[pin] = digest = order.pins.get(pin) or reference.digest or latest
            uses.append(
                ImageUse(
                    name=names[1],
                    reference=str(reference),
                    digest=digest,
                    runs_as=f"{order.target.cluster}.example/{names[1]}@{digest}",
                    choice=choice and choice.name,
                )
            )
        steps = [step.title for step in order.recipe.steps]
        render = content_hash(canonical_json([pins, steps, order.recipe.values, order.target.values]))[:12]
        return Report(phase="prepared", preparation=Preparation(render=render, pins=pins, images=uses))

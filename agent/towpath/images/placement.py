"""Makes rendered objects name exactly the images of their release, in the cluster's own registry."""

import asyncio
import itertools
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from towpath.images.addresses import BadImage, keeping_tag, own_address, pull_address, read_address
from towpath.images.choices import Chooser, Unpinned, WantedImage
from towpath.images.concurrency import all_of
from towpath.images.importer import Importer
from towpath.images.limits import check_allowed, missing_signature, required_signatures
from towpath.model.base import KubeObject
from towpath.model.documents.objects import FieldSelector, ImageRule
from towpath.model.errors import PermanentError, TemporaryError, TowpathError
from towpath.model.events.status import ImageUse
from towpath.model.state.release import image_pin
from towpath.model.state.release_inputs import ImageChoice, Pins
from towpath.model.text.image_reference import ImageReference, is_digest
from towpath.runtime.settings.registry import RegistrySettings

__all__ = ["BadImage", "ImagePlacer", "Placed"]
ROLLBACK_PATIENCE_SECONDS = 10.0


@dataclass(frozen=True)
class Placed:
    uses: list[ImageUse]
    pins: Pins
    """For every tag that was used, given or resolved. A reference with a digest needs none."""
    notes: list[str]


class ImagePlacer:
    """One for a whole agent: its callers share imports and the limit on parallel copies."""

    def __init__(self, settings: RegistrySettings, *, only_checks: bool = False) -> None:
        """With `only_checks` it writes to no registry."""
        self._settings = settings
        self._importer = Importer(settings, only_checks=only_checks)

    async def place(
        self,
        objects: list[KubeObject],
        *,
        choices: list[ImageChoice],
        rules: dict[str, ImageRule],
        fields: list[FieldSelector],
        pins: Pins,
        meanwhile: Callable[[], Coroutine[None, None, object]] | None = None,
    ) -> Placed:
        """The objects change once every image has arrived, so a failed call can be repeated.

        With `meanwhile` they change first, and it runs beside the imports.
        """
        survey = Chooser(choices, rules, pins).survey(objects, fields)
        for each in survey.wanted:
            self._check_limits(each)
        await all_of(map(self._check_unpinned, survey.unpinned))
        notes = survey.notes + [
            f"{each.subject}: {each.text} is left as it is, because images.{each.name} says so"
            for each in survey.wanted
            if each.ignored
        ]
        wanted = [each for each in survey.wanted if not each.ignored]
        # One field speaks for each image in errors: a chosen one if there is any.
        images = {each.image: each for each in sorted(wanted, key=lambda each: each.choice is not None)}

        resolved = await all_of(self._resolve(each, pins) for each in images.values())
        digests = dict(zip(images, resolved, strict=True))
        uses = [self._use(each, digests[each.image]) for each in wanted]

        def rewrite() -> None:
            for each, use in zip(wanted, uses, strict=True):
                notes.extend(each.pin_to(use.runs_as))

        async def admit_all() -> None:
            for more in await all_of(self._admit(images[image], digests[image], pins) for image in images):
                notes.extend(more)

        if meanwhile:
            rewrite()
            await all_of([admit_all(), meanwhile()])
        else:
            await admit_all()
            rewrite()
        return Placed(
            uses=sorted(dict.fromkeys(uses), key=lambda use: (use.name, use.reference)),
            pins={image_pin(image): digest for image, digest in digests.items() if not image.digest},
            notes=list(dict.fromkeys(notes)),
        )

    async def restore(self, uses: list[ImageUse], *, is_rollback: bool) -> list[str]:
        """Makes sure that what an earlier `place` gave can still be pulled. Gives notes."""
        distinct = {(use.reference, use.digest): use for use in uses}.values()
        notes = await all_of(_restore(use, self._importer, self._settings, is_rollback) for use in distinct)
        return list(dict.fromkeys(itertools.chain(*notes)))

    def _check_limits(self, wanted: WantedImage) -> None:
        with _naming(wanted):
            check_allowed(wanted.image, self._settings)
            if wanted.ignored and required_signatures(wanted.image, self._settings):
                raise PermanentError("this cluster requires its signature, so the pipeline may not ignore it")

    async def _check_unpinned(self, found: Unpinned) -> None:
        """An operator may well run it, so the cluster's limits hold for it too."""
        image, settings = found.image, self._settings
        try:
            check_allowed(image, settings)
            if not (required := required_signatures(image, settings)):
                return
            if not image.digest:
                field = "name the field in the pipeline's imageFields, or "
                raise PermanentError(
                    "this cluster requires its signature, and a tag may move once that is checked; "
                    f"{field if isinstance(found.location.value, str) else ''}give it a digest"
                )
            source = read_address(image, settings).at(image.digest)
            if why := await missing_signature(source, required, settings):
                raise PermanentError(why)
        except PermanentError as error:
            raise PermanentError(f"{found.place} looks like the image {image}: {error}") from None

    async def _resolve(self, wanted: WantedImage, pins: Pins) -> str:
        with _naming(wanted):
            digest = wanted.image.digest or pins.get(image_pin(wanted.image))
            if digest is None:
                return await self._importer.resolve(wanted.image)
            if not is_digest(digest):
                raise PermanentError(f"the release pins it to {digest!r}, which is not a digest")
            return digest

    async def _admit(self, wanted: WantedImage, digest: str, pins: Pins) -> list[str]:
        was_resolved = not wanted.image.digest and image_pin(wanted.image) not in pins
        with _naming(wanted):
            return await self._importer.admit(wanted.image, digest, was_seen=was_resolved)

    def _use(self, wanted: WantedImage, digest: str) -> ImageUse:
        name = wanted.text.partition("@")[0]
        if copy := own_address(wanted.image, self._settings):
            # Only a tag that was written: `latest` is a guess at what an absent one means.
            tag = f":{copy.tag}" if name.endswith(f":{copy.tag}") else ""
            name = pull_address(copy, self._settings).repository + tag
        return ImageUse(
            name=wanted.name,
            reference=str(wanted.image),
            digest=digest,
            runs_as=f"{name}@{digest}",
            choice=wanted.choice,
        )


@contextmanager
def _naming(wanted: WantedImage) -> Iterator[None]:
    """Raises a new error, because the one that a shared import raised goes to other callers too."""
    prefix = f"{wanted.subject}: image {wanted.image}"
    try:
        yield
    except BadImage as error:
        raise BadImage(f"{prefix}: {error}", wanted.choice) from None
    except TowpathError as error:
        raise type(error)(f"{prefix}: {error}") from None


async def _restore(
    use: ImageUse, importer: Importer, settings: RegistrySettings, is_rollback: bool
) -> list[str]:
    """A registry may clean an image away between the render that names it and the apply, or a rollback.

    Imports it again if it is gone. Only a registry's word that it is gone stops a rollback.
    """
    image = ImageReference.parse(use.reference)
    address = _address_of(use, settings)
    exact = image.at(use.digest)
    is_copy = address == own_address(exact, settings) and address != read_address(exact, settings)
    name = f"image {image.pinned(use.digest)}"

    def unchecked(cause: object) -> list[str]:
        return [f"{name} could not be looked up in {address.host}, and is taken to be there: {cause}"]

    denial, state = None, f"gone from {address.host}"
    try:
        async with asyncio.timeout(ROLLBACK_PATIENCE_SECONDS if is_rollback else None):
            # Nearly every copy still has its tag, and then one look shows that it is there and is whole.
            kept = address.tagged(keeping_tag(use.digest))
            if is_copy and not await importer.missing_parts(kept, is_copy=True):
                return []
            if not await importer.missing_parts(address, is_copy=is_copy):
                if not (is_copy and await importer.is_unfinished(address)):
                    return []
                if is_rollback:
                    return [f"{name} may lack its signatures in {address.host}: its import was cut short"]
                state = f"without its signatures in {address.host}"
    except TimeoutError:
        return unchecked("no answer in time")
    except TemporaryError as error:
        if is_rollback:
            return unchecked(error)
        raise TemporaryError(f"{name} cannot be looked up in {address.host}: {error}") from None
    except PermanentError as error:
        # Some registries deny access to a repository that they have deleted.
        denial = error
    problem = f"cannot be read in {address.host} ({denial})" if denial else f"is {state}"
    try:
        if not is_copy:
            raise PermanentError("the agent knows no other place that has it")
        check_allowed(image, settings)
        notes = await importer.admit(image, use.digest, was_seen=False)
    except TowpathError as error:
        if denial and is_rollback:
            return unchecked(denial)
        kind = TemporaryError if isinstance(error, TemporaryError) else PermanentError
        raise kind(
            f"{name} {problem}, and cannot be imported again: {error}; "
            f"push that digest to {address.repository}, or choose another release"
        ) from None
    return [f"{name} was {state}, and was imported again", *notes]


def _address_of(use: ImageUse, settings: RegistrySettings) -> ImageReference:
    """Where the agent can ask for what the nodes will pull."""
    pulled = ImageReference.parse(use.runs_as).at(use.digest)
    if pulled.repository != ImageReference.parse(use.reference).repository:
        # No mirror has a copy, though `*` would cover one in a registry that is no longer the own.
        settings = settings.model_copy(update={"mirrors": {}})
    return read_address(pulled, settings)

"""Resolves tags, and brings images into the cluster's own registry."""

import asyncio
import itertools
import secrets
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from towpath.images.addresses import BadImage, keeping_tag, own_address, read_address, started_tag
from towpath.images.attachments import find_attachments
from towpath.images.concurrency import FreshWork, SharedWork, all_of
from towpath.images.crane import Crane, DanglingManifest
from towpath.images.ecr import create_repository, is_ecr
from towpath.images.limits import missing_signature, required_signatures
from towpath.model.errors import PermanentError
from towpath.model.text.image_reference import ImageReference
from towpath.runtime.settings.registry import RegistrySettings, RequiredSignature

_PARALLEL_LOOKUPS = 8


class _Copy(NamedTuple):
    is_tagged: bool
    is_there: bool
    lost: list[str]
    """The parts that are missing from one that is there."""


class Importer:
    def __init__(self, settings: RegistrySettings, *, only_checks: bool = False) -> None:
        self._settings = settings
        self._only_checks = only_checks
        self._crane = Crane(settings)
        # Apart, so that nobody waits behind large copies to hear that an image is missing or already here.
        self._copies = asyncio.Semaphore(settings.concurrency)
        self._lookups = asyncio.Semaphore(_PARALLEL_LOOKUPS)
        self._imports: SharedWork[list[str]] = SharedWork()
        self._resolutions: FreshWork[str] = FreshWork()
        self._inspections: FreshWork[list[str]] = FreshWork()

    async def resolve(self, image: ImageReference) -> str:
        return await self._resolutions.join(image, lambda: self._digest(read_address(image, self._settings)))

    async def admit(self, image: ImageReference, digest: str, *, was_seen: bool) -> list[str]:
        """Makes sure that the image exists, is signed as required, and is imported. Gives notes.

        It `was_seen` if its source has just named this digest.
        """
        return await self._imports.join(image.at(digest), lambda: self._admit(image, digest, was_seen))

    async def missing_parts(self, image: ImageReference, *, is_copy: bool) -> list[str]:
        """The digests that nodes need and that this address lacks.

        A clean-up of untagged manifests takes the platforms from under an index, and a copy has had them all.
        """
        return await self._inspections.join((image, is_copy), lambda: self._missing_parts(image, is_copy))

    async def _missing_parts(self, image: ImageReference, is_copy: bool) -> list[str]:
        try:
            if not is_copy:
                await self._digest(image)
                return []
            async with self._lookups:
                platforms = await self._crane.platforms(image)
        except BadImage:
            return [image.digest or ""]
        missing = await all_of(self.missing_parts(image.at(digest), is_copy=False) for digest in platforms)
        return list(itertools.chain(*missing))

    async def is_unfinished(self, copy: ImageReference) -> bool:
        """Whether an import was cut short between the image and its last attachment."""
        digest = copy.digest or ""
        is_started = await self._holds(copy.tagged(started_tag(digest)), digest)
        return is_started and not await self._holds(copy.tagged(keeping_tag(digest)), digest)

    async def _admit(self, image: ImageReference, digest: str, was_seen: bool) -> list[str]:
        source = read_address(image.at(digest), self._settings)
        copy = own_address(image.at(digest), self._settings)
        required = required_signatures(image, self._settings)
        tag = keeping_tag(digest)
        # A complete copy needs nothing from its source, which may be down or may have deleted it.
        is_tagged, is_there, lost = await self._state_of(copy, source) if copy else _Copy(False, False, [])
        is_unfinished = copy is not None and is_there and not is_tagged and await self.is_unfinished(copy)
        if copy and is_there and not lost and not is_unfinished and not await self._unsigned(copy, required):
            try:
                if not is_tagged and not self._only_checks:
                    await self._write(copy, copy.tagged(tag))
            except PermanentError as error:
                return [f"{copy} could not be tagged, so registry clean-up may delete it: {error}"]
            return []
        if not was_seen:
            await self._digest(source)
        if missing := await self._unsigned(source, required):
            raise PermanentError(missing)
        if copy is None:
            return []
        if self._only_checks:
            return [f"image {image} would be imported into {copy.host}"]
        async with self._copies:
            notes, attachments = [], []
            try:
                attachments = await find_attachments(source, self._crane, self._settings)
            except PermanentError as error:
                notes.append(f"its signatures and attestations could not be listed: {error}")
            # crane would see the index there, and look no further.
            for part in lost:
                await self._write(source.at(part), copy.at(part))
            if attachments:
                # GitLab takes an attachment only after its image.
                if not is_tagged:
                    await self._write(source, copy.tagged(started_tag(digest)))
                notes += await self._copy_attachments(attachments, copy, is_resumed=is_there)
            # This tag goes last, so that it shows that an import was finished.
            if not is_tagged:
                await self._write(source, copy.tagged(tag))
        return [f"{image.repository}: {note}" for note in notes]

    async def _state_of(self, copy: ImageReference, source: ImageReference) -> _Copy:
        digest = copy.digest or ""
        kept = copy.tagged(keeping_tag(digest))
        if copy == source:
            is_tagged = await self._holds(kept, digest)
            return _Copy(is_tagged, is_tagged or await self._holds(copy, digest), [])

        async def missing_unless_denied() -> list[str] | None:
            with suppress(PermanentError):
                return await self.missing_parts(copy, is_copy=True)
            return None

        looks: list[Coroutine[Any, Any, Any]] = [self._holds(kept, digest), missing_unless_denied()]
        is_tagged, lost = await all_of(looks)
        if is_tagged:
            # The repository is there, so a denial is a real one.
            return _Copy(True, True, await self.missing_parts(copy, is_copy=True) if lost is None else lost)
        return _Copy(False, False, []) if lost in (None, [digest]) else _Copy(False, True, lost)

    async def _copy_attachments(
        self, attachments: list[ImageReference], copy: ImageReference, *, is_resumed: bool
    ) -> list[str]:
        """A registry that will not take them does not keep the image from running."""
        notes = []
        for attachment in attachments:
            place = copy.tagged(attachment.tag) if attachment.tag else copy.at(attachment.digest or "")
            try:
                if is_resumed and await self._is_unlisted(place, copy):
                    # crane skips a manifest that is there, unless it gets a new tag.
                    place = copy.tagged(f"{keeping_tag(attachment.digest or '')}-{secrets.token_hex(4)}")
                await self._crane.copy(attachment, place)
            except (PermanentError, DanglingManifest) as error:
                notes.append(f"its attachment {attachment.tag or attachment.digest} was not copied: {error}")
        return notes

    async def _is_unlisted(self, place: ImageReference, copy: ImageReference) -> bool:
        """Without the referrers API, adding a referrer takes two writes, and the second may be missing."""
        if not place.digest or not await self._holds(place, place.digest):
            return False
        return place not in await find_attachments(copy, self._crane, self._settings)

    async def _write(self, source: ImageReference, place: ImageReference) -> None:
        try:
            try:
                await self._copy_image(source, place)
            except BadImage as error:
                if not (is_ecr(place) and "NAME_UNKNOWN" in str(error) and f"//{place.host}/" in str(error)):
                    raise
                await create_repository(place)
                await self._copy_image(source, place)
        except PermanentError as error:
            # Another agent that shares the registry may have been first to write an immutable tag.
            if not await self._holds(place, source.digest):
                raise PermanentError(f"cannot copy it to {place.repository}: {error}") from None

    async def _copy_image(self, source: ImageReference, place: ImageReference) -> None:
        try:
            await self._crane.copy(source, place)
        except DanglingManifest:
            # crane sends the parts of an index all at once, and BuildKit's attestations are among them.
            for part in await self._crane.platforms(source):
                await self._crane.copy(source.at(part), place.at(part))
            await self._crane.copy(source, place)

    async def _holds(self, copy: ImageReference, digest: str | None) -> bool:
        try:
            return await self._digest(copy) == digest
        except PermanentError:
            # Some registries deny access to a repository that is not there yet. A real denial shows later.
            return False

    async def _digest(self, image: ImageReference) -> str:
        async with self._lookups:
            try:
                return await self._crane.digest(image)
            except BadImage as error:
                raise BadImage(f"it does not exist in {image.host} ({error})") from None

    async def _unsigned(self, image: ImageReference, required: list[RequiredSignature]) -> str | None:
        async with self._lookups:
            return await missing_signature(image, required, self._settings)

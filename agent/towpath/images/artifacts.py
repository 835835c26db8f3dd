"""OCI artifacts as sources: a manifest with a gzipped tar for a layer, as `flux push artifact` makes it."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from semantic_version import Version

from towpath.git.cache import Checkouts
from towpath.git.disk import in_use, trim
from towpath.git.urls import first_match
from towpath.images.addresses import BadImage, read_address
from towpath.images.concurrency import SharedWork
from towpath.images.crane import Crane
from towpath.images.limits import check_allowed, missing_signature, required_signatures, trust_files
from towpath.images.unpacking import unpack_layer
from towpath.model.base import canonical_json, content_hash
from towpath.model.documents.source import Source
from towpath.model.documents.source_options import OCI_SCHEME, TAG_PATTERN, OciOptions
from towpath.model.errors import InputError, PermanentError, TemporaryError, TowpathError
from towpath.model.text.image_reference import ImageReference, is_digest
from towpath.rules.gates.depends_on import parse_range
from towpath.runtime.files import MAX_FILE_BYTES, read_file, replace_file
from towpath.runtime.settings.agent import AgentSettings
from towpath.runtime.settings.git import GitSettings
from towpath.runtime.settings.registry import RequiredSignature

_VERSION = re.compile(r"v?\d+\.\d+(\.\d+)?([-_].+)?")


class Artifacts:
    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._registry = settings.registry
        self._crane = Crane(settings.registry)
        self._cache = settings.cache_folder.absolute() / "artifacts"
        self._checkouts = Checkouts(self._cache / "checkouts")
        self._fetches: SharedWork[bytes] = SharedWork()

    async def resolve(self, source: Source, revision: str | None = None) -> str:
        """The digest of `revision`, a tag or a digest, or else of what the source follows.

        It is there, and is signed as required.
        """
        options = source.oci or OciOptions()
        with _naming(source):
            address = read_address(self._permitted(source), self._registry)
            wanted = revision or options.tag
            if wanted is None:
                wanted = await self._highest_tag(address, options.semver) if options.semver else "latest"
            if not is_digest(wanted):
                if not re.fullmatch(TAG_PATTERN, wanted):
                    raise InputError(f"{wanted} is neither a tag nor a digest")
                wanted = await self._crane.digest(address.tagged(wanted))
            await self._layer(source, wanted)
            return wanted

    @contextlib.asynccontextmanager
    async def checkout(self, source: Source, digest: str) -> AsyncIterator[Path]:
        """The files of a digest that `resolve` gave. They are for reading only."""
        with _naming(source):
            layer = await self._layer(source, digest)

        async def write(folder: Path) -> bool:
            with _naming(source):
                await asyncio.to_thread(unpack_layer, layer, folder / "files")
            return True

        async with self._checkouts.of((source.repo, content_hash(layer)), write) as folder:
            yield folder / "files"

    def _permitted(self, source: Source) -> ImageReference:
        artifact, git = source.artifact, self._settings.git
        assert artifact
        allowed = first_match(git.repositories, OCI_SCHEME + artifact.repository)
        if not allowed:
            raise PermanentError("this agent's `git.repositories` does not allow it")
        check_allowed(artifact, self._registry)
        if required_signatures(artifact, self._registry):
            return artifact
        # Or an artifact would be a way around what the admin demands of commits.
        if git.signed_by:
            raise PermanentError(
                "this agent takes only signed commits, so `registry.signatures` must cover it"
            )
        branches = git.branches if allowed.branches is None else allowed.branches
        if branches != GitSettings().branches and not allowed.url.startswith(OCI_SCHEME):
            raise PermanentError(
                "this agent takes only commits on certain branches, so `git.repositories` must name it with "
                f"{OCI_SCHEME}, or `registry.signatures` must cover it"
            )
        return artifact

    async def _highest_tag(self, address: ImageReference, wanted: str) -> str:
        tags: dict[Version, str] = {}
        for tag in filter(_VERSION.fullmatch, sorted(await self._crane.tags(address))):
            with contextlib.suppress(ValueError):
                # A tag cannot hold the `+` of a version, so Helm writes `_`.
                tags[Version.coerce(tag.removeprefix("v").replace("_", "+"))] = tag
        if (highest := parse_range(wanted).select(tags)) is None:
            raise PermanentError(f"none of its tags is in the range {wanted}")
        return tags[highest]

    async def _layer(self, source: Source, digest: str) -> bytes:
        if not is_digest(digest):
            raise PermanentError(f"the release pins it to {digest!r}, which is not a digest")
        artifact, options = self._permitted(source).at(digest), source.oci or OciOptions()
        required = required_signatures(artifact, self._registry)
        if options.signed_by:
            required.append(RequiredSignature(keyless=options.signed_by))
        # Kept under all that it was checked against, so it needs no registry until a demand or a key changes.
        trusted = [content_hash(read_file(file)) for file in trust_files(required, self._registry)]
        checked = [str(artifact), options.media_type, [one.to_json() for one in required], trusted]
        folder = self._cache / "layers" / content_hash(canonical_json(checked))

        async def fetch() -> bytes:
            async with in_use(folder):
                if (layer := await asyncio.to_thread(_kept_in, folder)) is None:
                    layer = await self._download(read_address(artifact, self._registry), options, required)
                    await asyncio.to_thread(replace_file, folder / content_hash(layer), layer)
                    await asyncio.to_thread(trim, folder.parent, self._settings.render.cache_megabytes)
            return layer

        return await self._fetches.join(folder, fetch)

    async def _download(
        self, address: ImageReference, options: OciOptions, required: list[RequiredSignature]
    ) -> bytes:
        manifest = await self._crane.manifest(address)
        if missing := await missing_signature(address, required, self._registry):
            raise PermanentError(f"{address.digest}: {missing}")
        # By digest from the same repository. The `urls` that a layer may list are never followed.
        digest = _layer_in(manifest, options.media_type)
        layer = await self._crane.blob(address.at(digest))
        if f"sha256:{content_hash(layer)}" != digest:
            raise TemporaryError(f"{address.host} sent other content than {digest}")
        return layer


def _kept_in(folder: Path) -> bytes | None:
    contents = ((file.name, file.read_bytes()) for file in folder.iterdir())
    return next((content for name, content in contents if content_hash(content) == name), None)


def _layer_in(manifest: str, media_type: str | None) -> str:
    try:
        layers = [
            (one["mediaType"], one["digest"], int(one["size"])) for one in json.loads(manifest)["layers"]
        ]
    except (ValueError, LookupError, TypeError):
        raise PermanentError("it is not an artifact with layers, as `flux push artifact` makes one") from None
    for kind, digest, size in layers:
        if media_type in (None, kind):
            if not isinstance(digest, str) or not is_digest(digest):
                raise PermanentError("its layer has no digest")
            if size > MAX_FILE_BYTES:
                raise PermanentError(f"its layer is larger than {MAX_FILE_BYTES // 2**20} MiB")
            return digest
    kinds = ", ".join(str(kind) for kind, _, _ in layers)[:500]
    raise PermanentError(
        f"it has no layer of the type {media_type}, only {kinds}" if layers else "it is empty"
    )


@contextlib.contextmanager
def _naming(source: Source) -> Iterator[None]:
    """Raises a new error, because the one that a shared fetch raised goes to other callers too."""
    try:
        yield
    except BadImage as error:
        raise PermanentError(f"artifact {source.repo}: it does not exist ({error})") from None
    except TowpathError as error:
        raise type(error)(f"artifact {source.repo}: {error}") from None
    except OSError as error:
        raise TemporaryError(f"artifact {source.repo}: cannot use the cache: {error}") from None

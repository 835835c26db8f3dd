"""A target's objects from local folders, with no cluster, registry or bus."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from towpath.agent.prepare.drafts import draft_steps, finish_drafts, objects_of
from towpath.agent.steps.interface import DraftContext
from towpath.git.cache import GitMirrors
from towpath.git.disk import scratch_folder
from towpath.images.artifacts import Artifacts
from towpath.images.choices import Chooser
from towpath.kube.objects.namespaces import with_forced_namespace
from towpath.model.base import KubeObject
from towpath.model.errors import InputError
from towpath.model.events.promotion import Recipe, Target
from towpath.model.manifest import FieldPath, Manifest, is_checksum
from towpath.model.state.release import Release, source_pin
from towpath.model.state.scope import Scope
from towpath.model.text.redaction import MASK, Redactor
from towpath.runtime.settings.agent import AgentSettings
from towpath.runtime.subprocesses import run_program

_NO_COMMIT = "0" * 40
_NAMING = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))


@dataclass(frozen=True)
class Preview:
    objects: list[KubeObject]
    notes: list[str]


async def preview(
    release: Release,
    environment: str,
    target: Target,
    recipe: Recipe,
    checkouts: dict[str, Path],
    *,
    show_secrets: bool,
    cluster_objects: Sequence[KubeObject] = (),
) -> Preview:
    def checkout(name: str) -> AbstractAsyncContextManager[Path]:
        if not release.sources[name].repo:
            return scratch_folder(settings.cache_folder / "empty")
        if name in pulled:
            return artifacts.checkout(release.sources[name], pins[source_pin(name)])
        if name not in checkouts:
            raise InputError(
                f"the source {name} is in {release.sources[name].repo}: pass --checkout {name}=DIR"
            )
        return nullcontext(checkouts[name])

    async def no_cluster(*_: object) -> None:
        return None

    settings, redactor = AgentSettings(), Redactor()
    pins = {source_pin(name): await _head(checkouts.get(name)) for name in release.sources}
    artifacts = Artifacts(settings)
    pulled = [name for name, source in release.sources.items() if source.artifact and name not in checkouts]
    pins |= {source_pin(name): await artifacts.resolve(release.sources[name]) for name in pulled}
    context = DraftContext(
        recipe=recipe,
        scope=Scope.of(release, environment, target, recipe, pins),
        pins=pins,
        redactor=redactor,
        settings=settings,
        mirrors=GitMirrors(settings.cache_folder / "git", settings.git),
        checkout=checkout,
        live=no_cluster,
        cluster_objects=list(cluster_objects),
    )
    drafted = await draft_steps(context)
    notes = [note for each in drafted for note in each.draft.notes]
    notes += _choose_images(objects_of(drafted), release, recipe)
    await finish_drafts(drafted)
    objects = []
    for _, of_stage in groupby(drafted, lambda each: each.stage):
        bundles = [each.draft.bundle for each in of_stage if each.draft.bundle]
        objects += [
            manifest.object if show_secrets else _masked(manifest.object, (), manifest, redactor)
            for bundle in with_forced_namespace(bundles, target.namespace)
            for manifest in bundle.manifests
        ]
    return Preview(objects, list(map(redactor.scrub, notes)))


async def _head(folder: Path | None) -> str:
    if folder is None or not (folder / ".git").exists():
        return _NO_COMMIT
    finished = await run_program(["git", "rev-parse", "HEAD"], cwd=folder, timeout=30)
    return _NO_COMMIT if finished.code else finished.stdout.decode().strip()


def _choose_images(objects: list[KubeObject], release: Release, recipe: Recipe) -> list[str]:
    survey = Chooser(release.images, recipe.images, pins={}).survey(objects, recipe.image_fields)
    pinned = [note for wanted in survey.wanted if wanted.choice for note in wanted.pin_to(wanted.text)]
    used = {wanted.choice for wanted in survey.wanted}
    # No error, because a release is refused only if its choice matches nothing at any target.
    unused = [f"--image {one.name} matches no image here" for one in release.images if one.name not in used]
    return survey.notes + pinned + unused


def _masked(value: Any, path: FieldPath, manifest: Manifest, redactor: Redactor) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item, (*path, key), manifest, redactor) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, (*path, index), manifest, redactor) for index, item in enumerate(value)]
    if path in _NAMING:
        return value
    if manifest.encrypted or (manifest.object.get("kind") == "Secret" and path[0] in ("data", "stringData")):
        return MASK
    if any(path[: len(field)] == field for field in manifest.confidential):
        return MASK
    if redactor.forms and is_checksum(path, value):
        return MASK
    scrubbed = redactor.scrub(str(value))
    return value if scrubbed == str(value) else scrubbed

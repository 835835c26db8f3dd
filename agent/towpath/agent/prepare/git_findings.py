"""What the coordinator needs to know of Git: which commits are later, and which tags `--image` replaces."""

from towpath.git.cache import GitMirrors
from towpath.images.choices import Chooser
from towpath.model.base import KubeObject
from towpath.model.errors import PermanentError
from towpath.model.events.promotion import Promotion
from towpath.model.events.status import GitFindings
from towpath.model.state.release import MOST_FIELDS, Release, source_pin
from towpath.model.state.release_inputs import Pins, Tags
from towpath.model.state.scope import choices_by_name, placeholders_read
from towpath.model.text.redaction import Redactor


class PrepareFailed(PermanentError):
    """The findings still count: what failed may be the very image that Git has replaced."""

    def __init__(self, cause: PermanentError, findings: GitFindings) -> None:
        super().__init__(str(cause))
        self.cause, self.findings = cause, findings


async def newer_releases(release: Release, pins: Pins, mirrors: GitMirrors) -> list[str]:
    """What was built decides, if a source's repository has it. Otherwise all the sources must agree."""
    by_origin: dict[str, bool] = {}
    by_source: dict[str, bool] = {}
    origins = {one.version: one.origin for one in release.earlier if one.origin}
    for name, source in release.sources.items():
        if not source.is_in_git:
            continue
        branches = release.origin.ref, source.branch
        if release.origin.commit and origins:
            later = await mirrors.later_on_branch(source.repo, release.origin.commit, origins, *branches)
            by_origin = later | by_origin
        if commits := {one.version: one.commits[name] for one in release.earlier if name in one.commits}:
            later = await mirrors.later_on_branch(source.repo, pins[source_pin(name)], commits, *branches)
            by_source |= {
                version: is_later and by_source.get(version, True) for version, is_later in later.items()
            }
    return [version for version, is_later in (by_source | by_origin).items() if is_later]


def replaced_tags(
    order: Promotion, objects: list[KubeObject], pins: Pins, redactor: Redactor
) -> dict[str, Tags]:
    release, recipe = order.release, order.recipe
    read, named = placeholders_read(release, recipe, order.target), choices_by_name(release, recipe)
    chooser = Chooser(release.images, recipe.images, pins)
    # A tag that a placeholder makes differs in each release, although nobody has changed it.
    varying = {"version": release.version}
    varying |= {
        f"sources.{name}.commit": pins[source_pin(name)] for name, one in release.sources.items() if one.repo
    }
    replaced: dict[str, Tags] = {}
    for wanted in chooser.survey(objects, recipe.image_fields).wanted if release.images else ():
        names = [name for name, choice in named.items() if choice.name == wanted.choice]
        is_read = any(f"{path}.".startswith(f"images.{name}.") for path in read for name in names)
        if wanted.choice is None or (is_read and chooser.is_chosen(wanted)):
            continue
        tag = "@".join(filter(None, (wanted.written.tag, wanted.written.digest)))
        forms = [
            tag,
            *(tag.replace(text, f"${{{{ {path} }}}}") for path, text in varying.items() if path in read),
        ]
        place = f"container {wanted.field.container}" if wanted.field.container else wanted.field.location
        if len(fields := replaced.setdefault(wanted.choice, {})) < MOST_FIELDS:
            fields[redactor.scrub(f"{wanted.subject}, {place}")] = list(
                dict.fromkeys(map(redactor.scrub, forms))
            )
    return replaced

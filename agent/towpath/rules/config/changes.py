"""What a request to configure would change. The coordinator and `configure --dry-run` both ask."""

from collections import Counter
from typing import NamedTuple

from towpath.model.documents.kinds import AnyDocument
from towpath.model.documents.pipeline_set import FOLDER_ANNOTATION, SET_ANNOTATION
from towpath.model.events.configure import ConfigureRequest
from towpath.model.text.wording import MOST_LINES, listing
from towpath.rules.auth.access import Refusal
from towpath.rules.config.configuration import Configuration

# A promotion holds much of its pipeline.
_LARGEST_DOCUMENT = 200_000


class Change(NamedTuple):
    changed: list[AnyDocument]
    deleted: list[str]
    notes: list[str]


def change_asked(before: Configuration, request: ConfigureRequest) -> Change:
    titles = Counter(document.title for document in request.documents)
    if repeated := [title for title, count in titles.items() if count > 1]:
        raise Refusal(f"{listing(repeated)} is given more than once")
    if request.prune and not request.set:
        raise Refusal("--prune needs the --set to prune")
    if request.set and (taken := [one for one in titles if before.sets.get(one, request.set) != request.set]):
        raise Refusal(f"{listing(taken)} belongs to the set {before.sets[taken[0]]}, not to {request.set}")
    _refuse_replacements(before, request)
    changed = [
        document
        for document in request.documents
        if before.documents.get(document.title) != document
        or request.set not in (None, before.sets.get(document.title))
    ]
    missing = [
        before.documents[title]
        for title, name in before.sets.items()
        if request.prune and name == request.set and title not in titles
    ]
    kept = [one for one in missing if one.title not in request.delete and _is_kept(one, request)]
    deleted = [one.title for one in missing if one not in kept]
    for title in request.delete:
        if title not in before.documents or title in titles:
            raise Refusal(
                f"cannot delete {title}: it is {'also given' if title in titles else 'not configured'}"
            )
    return Change(
        changed, list(dict.fromkeys([*deleted, *request.delete])), _notes_on(kept, request.documents)
    )


def check_sizes(changed: list[AnyDocument]) -> None:
    sizes = {
        document.title: len(document.model_dump_json(exclude_none=True).encode()) for document in changed
    }
    if large := [title for title, size in sizes.items() if size > _LARGEST_DOCUMENT]:
        raise Refusal(f"{listing(large)} is larger than {_LARGEST_DOCUMENT // 1000} kB")


def _is_kept(document: AnyDocument, request: ConfigureRequest) -> bool:
    return any(rule.covers(document.metadata.annotations) for rule in request.keep or ())


def _refuse_replacements(before: Configuration, request: ConfigureRequest) -> None:
    """Whoever can add a folder must not thereby replace an app's gates. So its Pipeline must agree."""
    replaced, remedies = [], []
    for given in (one for one in request.documents if FOLDER_ANNOTATION in one.metadata.annotations):
        maker, folder = _made_from(given)
        if (old := before.documents.get(given.title)) is None or maker in (None, _made_from(old)[0]):
            continue
        # Its own document was taken out of the same set, so it would be deleted otherwise.
        if request.prune and before.sets.get(old.title) == request.set and not _is_kept(old, request):
            continue
        replaced.append(old.title)
        without = f" and without `{FOLDER_ANNOTATION}`" * (FOLDER_ANNOTATION in old.metadata.annotations)
        remedies.append(
            f"to move {old.title} into PipelineSet/{maker}, first configure it with the annotation "
            f"`{SET_ANNOTATION}: {maker}`{without}; to keep it, list {folder} under `exclude`"
        )
    if replaced:
        cause = f"a PipelineSet would replace {listing(replaced)}, which it did not make, gates included"
        raise Refusal(cause, remedies[:MOST_LINES])


def _made_from(document: AnyDocument) -> tuple[str | None, str]:
    annotations = document.metadata.annotations
    return annotations.get(SET_ANNOTATION), annotations.get(FOLDER_ANNOTATION, "its folder")


def _notes_on(kept: list[AnyDocument], given: list[AnyDocument]) -> list[str]:
    notes, names = [], {_made_from(one): one.name for one in given}
    for one in kept[:MOST_LINES]:
        maker, folder = _made_from(one)
        # To exclude the folder of an app that has only changed its name would delete the new one too.
        cause = (
            f"now makes {folder} the app {name}; to delete it, give the set `prune: true`"
            if (name := names.get((maker, folder)))
            else f"no longer finds {folder}; to delete it, list that folder under `exclude`"
        )
        notes.append(f"{one.title} is kept, though PipelineSet/{maker} {cause}")
    return notes + ([f"so are {len(kept) - MOST_LINES} more"] if len(kept) > MOST_LINES else [])

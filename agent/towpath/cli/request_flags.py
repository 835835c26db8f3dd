"""The flags that requests share, and the checks that they pass before anything is sent."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from towpath.cli import completion
from towpath.model.errors import InputError
from towpath.model.text.durations import parse_duration

if TYPE_CHECKING:
    from towpath.model.events.requests import ImageRequest, Request

R = TypeVar("R", bound="Request")

App = Annotated[
    str, typer.Argument(metavar="APP", help="The name of its Pipeline.", autocompletion=completion.apps)
]
Version = Annotated[
    str, typer.Argument(metavar="VERSION", help="Names the release.", autocompletion=completion.versions)
]
Environments = Annotated[
    list[str],
    typer.Option(
        "--env",
        metavar="ENV",
        help="The environment. May be repeated.",
        autocompletion=completion.environments,
    ),
]
OnlyEnvironments = Annotated[
    list[str] | None,
    typer.Option(
        "--env",
        metavar="ENV",
        help="Only this environment. May be repeated.",
        autocompletion=completion.environments,
    ),
]
Clusters = Annotated[
    list[str] | None,
    typer.Option(
        "--cluster",
        metavar="NAME",
        help="Only this cluster. May be repeated.",
        autocompletion=completion.clusters,
    ),
]
OnlyClusters = Annotated[
    list[str] | None,
    typer.Option(
        "--cluster",
        metavar="NAME",
        help="Only the targets on this cluster. It may have `*`, and be repeated.",
        autocompletion=completion.clusters,
    ),
]
OnlyNamespaces = Annotated[
    list[str] | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="Only the targets in this namespace. It may have `*`, and be repeated.",
    ),
]
EveryTarget = Annotated[
    bool, typer.Option("--all", help="List every target, and not groups of those that are alike.")
]
Images = Annotated[
    list[str] | None,
    typer.Option(
        "--image", metavar="[NAME=]REF", help="Replace an image in the rendered objects. May be repeated."
    ),
]
Sources = Annotated[
    list[str] | None,
    typer.Option("--source", metavar="NAME=REV", help="Of a further source. May be repeated."),
]
Removal = Annotated[bool, typer.Option("--removal", help="The removal that waits there, and not a release.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DespiteRecall = Annotated[
    bool,
    typer.Option("--despite-recall", help="Although it is recalled, or one of its images. Needs --reason."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show each target's changes, and make none.")]
Annotations = Annotated[
    list[str] | None,
    typer.Option("--annotation", metavar="KEY=VALUE", help="Such as a change ticket. May be repeated."),
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the journal.", show_default=False)]
Wait = Annotated[
    bool, typer.Option("--wait", help="Follow it until nothing more can happen without a person.")
]
Until = Annotated[
    str | None,
    typer.Option(
        metavar="ENV|any:A,B",
        help="With --wait: go on, also through approvals, until it has succeeded there.",
    ),
]
Timeout = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Give up waiting after this long. By default 10m.")
]

_DEFAULT_TIMEOUT = "10m"
_ANY = "any:"
_FLAGS = {
    "app": "APP",
    "version": "VERSION",
    "environment": "--env",
    "clusters": "--cluster",
    "namespaces": "--namespace",
    "sources": "--source",
    "based_on": "--from",
    "annotations": "--annotation",
    "images": "--image",
    "ref": "--origin-ref",
    "buildUrl": "--build-url",
}


@dataclass(frozen=True)
class Waiting:
    timeout: timedelta
    until: tuple[str, ...] = ()
    one_is_enough: bool = False


def waiting(wait: bool, until: str | None, timeout: str | None) -> Waiting | None:
    from towpath.model.documents.validation import checked_name

    if not wait:
        if until is not None or timeout is not None:
            raise InputError(f"{'--timeout' if until is None else '--until'} needs --wait")
        return None
    names = until.removeprefix(_ANY).split(",") if until is not None else []
    return Waiting(
        duration("--timeout", _DEFAULT_TIMEOUT if timeout is None else timeout),
        tuple(checked_name("--until", name.strip()) for name in names),
        one_is_enough=until is not None and until.startswith(_ANY),
    )


def duration(flag: str, text: str) -> timedelta:
    try:
        length = parse_duration(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None
    if not length:
        raise InputError(f"{flag}: should be longer than 0s")
    return length


def pairs(flag: str, shape: str, texts: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or ():
        key, sign, value = text.partition("=")
        if not key or not sign:
            raise InputError(f"{flag}: {text!r} is not {shape}")
        if found.setdefault(key, value) != value:
            raise InputError(f"{flag}: {key} is given twice")
    return found


def images(texts: list[str] | None) -> list["ImageRequest"]:
    from towpath.model.events.requests import ImageRequest
    from towpath.model.text.image_reference import ImageReference

    found = []
    for text in texts or ():
        name, sign, reference = text.rpartition("=")
        if sign and not (name and reference):
            raise InputError(f"--image: {text!r} is not REF or NAME=REF")
        try:
            ImageReference.parse(reference)
        except InputError as error:
            raise InputError(f"--image: {error}") from None
        found.append(ImageRequest(name=name or None, reference=reference))
    return found


def for_each(kind: type[R], environments: Iterable[str | None], **fields: Any) -> list[R]:
    return [checked(kind, environment=name, **fields) for name in dict.fromkeys(environments)]


def checked(kind: type[R], *, flags: dict[str, str] | None = None, **fields: Any) -> R:
    """The request, or an error that names the flag."""
    from pydantic import ValidationError

    from towpath.model.documents.literal_secrets import secrets_in_request
    from towpath.model.documents.validation import Mistake, mistakes_in

    def refusal(mistake: Mistake) -> InputError:
        field = str(mistake.path[-1 if mistake.path[0] == "origin" else 0])
        return InputError(f"{(_FLAGS | (flags or {})).get(field, f'--{field}')}: {mistake.message}")

    try:
        request = kind.model_validate(fields)
    except ValidationError as error:
        raise refusal(mistakes_in(error, kind)[0]) from None
    try:
        request.model_dump_json()
    except ValueError:
        raise InputError("an argument is not valid UTF-8") from None
    if secrets := secrets_in_request(request):
        raise refusal(secrets[0])
    return request

"""Decides which image each field should hold, and what that image is called across environments."""

from dataclasses import dataclass, field

from towpath.images.fields import ImageField, image_fields, overlooked, stream_of, turn_off
from towpath.model.base import KubeObject
from towpath.model.documents.objects import FieldSelector, ImageRule
from towpath.model.errors import InputError
from towpath.model.state.release import image_pin
from towpath.model.state.release_inputs import ImageChoice, Pins
from towpath.model.text.field_paths import Location
from towpath.model.text.image_reference import ImageReference, names_host

# Istio's injector puts the proxy's image in its place.
_FILLED_AT_ADMISSION = "auto"


@dataclass(frozen=True)
class WantedImage:
    """One field, and the image that belongs in it."""

    kube_object: KubeObject
    field: ImageField
    written: ImageReference
    """What the field names before any choice replaces it."""
    image: ImageReference
    text: str
    """`image` as its author spelled it."""
    name: str
    choice: str | None
    stream: str | None
    """The ImageStreamTag whose trigger would overwrite the field."""
    ignored: bool

    @property
    def subject(self) -> str:
        return _subject(self.kube_object)

    def pin_to(self, reference: str) -> list[str]:
        """Rewrites the object, and gives notes for the plan."""
        self.field.write(reference)
        if not self.stream or not (container := self.field.container):
            return []
        turn_off(self.kube_object, container)
        return [
            f"{self.subject}: container {container} is pinned, so its trigger on the ImageStream "
            f"{self.stream} is turned off"
        ]


@dataclass(frozen=True)
class Unpinned:
    """What looks like an image in a field that is not known to hold one."""

    place: str
    image: ImageReference
    location: Location


@dataclass
class Survey:
    wanted: list[WantedImage] = field(default_factory=list)
    unpinned: list[Unpinned] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Chooser:
    def __init__(self, choices: list[ImageChoice], rules: dict[str, ImageRule], pins: Pins) -> None:
        self._choices = {choice: ImageReference.parse(choice.reference) for choice in choices}
        self._rules = rules
        self._pins = pins

    def survey(self, objects: list[KubeObject], selectors: list[FieldSelector]) -> Survey:
        survey = Survey()
        for kube_object in objects:
            fields = image_fields(kube_object, selectors)
            for image_field in fields:
                place = f"{_subject(kube_object)}: {image_field.location}"
                try:
                    if wanted := self._choose(kube_object, image_field):
                        survey.wanted.append(wanted)
                except InputError as error:
                    if image_field.certain:
                        raise InputError(f"{place}: {error}") from None
                    survey.notes.append(f"{place} is not an image reference, and is left as it is")
            for location, image in overlooked(kube_object, fields):
                survey.unpinned.append(Unpinned(f"{_subject(kube_object)}: {location}", image, location))
                survey.notes.append(
                    f"{survey.unpinned[-1].place} looks like an image, but is neither pinned nor imported"
                    + (
                        " unless the pipeline's imageFields name it"
                        if isinstance(location.value, str)
                        else ""
                    )
                )
        return survey

    def is_chosen(self, wanted: WantedImage) -> bool:
        """The field names its choice's tag or digest already."""
        chosen = (one for choice, one in self._choices.items() if choice.name == wanted.choice)
        spellings = {(each.tag, each.digest) for one in chosen for each in self._spellings(one)}
        return (wanted.written.tag, wanted.written.digest) in spellings

    def _choose(self, kube_object: KubeObject, image_field: ImageField) -> WantedImage | None:
        stream = stream_of(kube_object, image_field.container) if image_field.container else None
        text = image_field.text or stream
        if not text or text == _FILLED_AT_ADMISSION:
            return None
        written = ImageReference.parse(text)
        known_as = [written, ImageReference.parse(stream)] if stream else [written]
        choice = self._choice_for(known_as)
        image = self._choices[choice] if choice else written
        name = self._name_of([*known_as, image], choice) or image.repository
        ignored = not choice and name in self._rules and self._rules[name].ignore
        if stream and not (choice or ignored or names_host(text)):
            raise InputError(
                f"{text} names the ImageStream {stream}, not an image in a registry; match it under the "
                "pipeline's `images`, and release with --image NAME=REFERENCE"
            )
        return WantedImage(
            kube_object,
            image_field,
            written,
            image,
            text=choice.reference if choice else text,
            name=name,
            choice=choice.name if choice else None,
            stream=stream,
            ignored=ignored,
        )

    def _choice_for(self, known_as: list[ImageReference]) -> ImageChoice | None:
        """A release lists its own choices before those that it carries over, so the newest comes first."""
        matching = [choice for choice in self._choices if any(self._means(choice, one) for one in known_as)]
        held = [choice for choice, image in self._choices.items() if known_as[0] in self._spellings(image)]
        fitting = matching + held
        return max(
            (choice for choice in fitting if choice.chosen_in == fitting[0].chosen_in),
            key=lambda choice: (choice in held, choice in matching, choice.name == known_as[0].repository),
            default=None,
        )

    def _spellings(self, chosen: ImageReference) -> list[ImageReference]:
        """What `${{ images.NAME }}` and its parts can put into an object."""
        spellings = [chosen, chosen.tagged(chosen.tag)] if chosen.tag else [chosen]
        if digest := chosen.digest or self._pins.get(image_pin(chosen)):
            spellings += [chosen.at(digest), chosen.pinned(digest)]
        return spellings

    def _means(self, choice: ImageChoice, image: ImageReference) -> bool:
        rule = self._rules.get(choice.name)
        return image.matches(rule.match if rule else choice.name)

    def _name_of(self, known_as: list[ImageReference], choice: ImageChoice | None) -> str | None:
        if choice and choice.name in self._rules:
            return choice.name
        # By name, because the order of a mapping does not survive every store on its way here.
        rules = sorted(self._rules.items(), key=lambda item: ("*" in item[1].match, item[0]))
        return next((name for image in known_as for name, rule in rules if image.matches(rule.match)), None)


def _subject(kube_object: KubeObject) -> str:
    metadata = kube_object.get("metadata") or {}
    return f"{kube_object.get('kind')}/{metadata.get('name') or metadata.get('generateName')}"

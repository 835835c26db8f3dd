"""What people and builds ask of the coordinator, and what it answers."""

import re
from datetime import timedelta
from typing import Annotated, ClassVar

from pydantic import AfterValidator, AwareDatetime, Field, StrictBool

from towpath.model.base import Duration, Model, Name, PublicKey, SourceRevision, Version, text_like
from towpath.model.documents.validation import DocumentMistake
from towpath.model.errors import InputError
from towpath.model.events.envelope import Payload
from towpath.model.events.plan_answer import PlanOrdered
from towpath.model.state.actor import ActorName
from towpath.model.state.discovery import Finding
from towpath.model.state.release_inputs import ImageChoice, Origin
from towpath.model.text.image_reference import DIGEST_PATTERN, ImageReference

SYSTEM = "_system"
FROM_NOTHING = "none"
_LONGEST_LINK = 1000


def _check_link(text: str) -> str:
    # The text is not quoted: people put passwords into URLs.
    if len(text) > _LONGEST_LINK or not re.fullmatch(r"https?://[-\w.:\[\]]+([/?#][!-~]*)?", text, re.ASCII):
        raise ValueError(f"should be an http or https URL of up to {_LONGEST_LINK} characters, with no login")
    return text


FullCommit = Annotated[str, *text_like(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", "a full commit id")]
Link = Annotated[str, AfterValidator(_check_link)]


class Request(Payload):
    can_be_withdrawn: ClassVar[bool] = True

    reason: str = Field(default="", max_length=2000)

    @property
    def key(self) -> str:
        """The record's key, and the journal chain that answers."""
        return SYSTEM


class AppRequest(Request):
    app: Name

    @property
    def key(self) -> str:
        return self.app


class ImageRequest(Model):
    name: str | None = None
    """What it replaces. By default the reference's own repository."""
    reference: str


class ReleaseRequest(AppRequest):
    """Announces a release."""

    event_type: ClassVar[str] = "towpath.release.requested.v1"
    # It says what was built, which stays true whether or not the build waits for the answer.
    can_be_withdrawn: ClassVar[bool] = False

    version: Version
    commit: SourceRevision | None = None
    """Of the default source. By default its branch. For an artifact, a tag or a digest."""
    sources: dict[Name, SourceRevision] = Field(default_factory=dict)
    images: list[ImageRequest] = Field(default_factory=list)
    based_on: Version | None = Field(default=None, alias="from")
    """A version or an environment whose whole lock to start from, or `none` to carry nothing over."""
    origin: Origin = Field(default_factory=Origin)
    annotations: dict[str, str] = Field(default_factory=dict)
    irreversible: bool = False
    """Earlier releases cannot run once it has begun, as after a migration."""
    despite_recall: bool = False
    """Accept it, and let it run everywhere, although it has something that is recalled."""

    def image_choices(self) -> list[ImageChoice]:
        choices: dict[str, ImageChoice] = {}
        for image in self.images:
            reference = ImageReference.parse(image.reference)
            choice = ImageChoice(
                name=image.name or reference.repository, reference=str(reference), chosen_in=self.version
            )
            if choices.setdefault(choice.name, choice) != choice:
                raise InputError(f"--image is given twice for {choice.name}")
        return list(choices.values())


class PlanRequest(AppRequest):
    """Has the agents dry-run a commit, which need not be merged. It makes no release and changes nothing."""

    event_type: ClassVar[str] = "towpath.plan.requested.v1"

    commit: SourceRevision | None = None
    """Of the default source. By default its branch."""
    sources: dict[Name, SourceRevision] = Field(default_factory=dict)
    images: list[ImageRequest] = Field(default_factory=list)
    environments: list[Name] = Field(default_factory=list)
    """By default all."""
    timeout: Duration = timedelta(minutes=5)
    """How long the targets have. At most 30 minutes."""


class DiscoveryRequest(AppRequest):
    """Says what an app's subscriptions name now. The coordinator releases what of that is new."""

    event_type: ClassVar[str] = "towpath.discovery.requested.v1"
    # One that comes late is overtaken, and changes nothing.
    can_be_withdrawn: ClassVar[bool] = False

    findings: list[Finding]


class RolloutRequest(AppRequest):
    version: Version
    environment: Name


class PromoteRequest(RolloutRequest):
    """Starts a manual environment, retries, or reapplies."""

    event_type: ClassVar[str] = "towpath.rollout.requested.v1"

    clusters: list[Name] = Field(default_factory=list)
    """Only these, which does not count as the environment's success."""
    prepare_only: bool = False
    override: bool = False
    """Pass freezes, windows and soak."""
    despite_recall: bool = False
    """Let it run there although it, or one of its images, is recalled."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """For this environment, such as a change ticket that did not exist when the release was made."""


class DecisionRequest(RolloutRequest):
    removal: bool = False
    """It is about the removal that waits there. `version` is the one that would be removed."""


class ApproveRequest(DecisionRequest):
    """Approves what a release has prepared in one environment."""

    event_type: ClassVar[str] = "towpath.approval.requested.v1"

    plan: str | None = Field(default=None, max_length=64)
    """The digest of the plan that the approver read. Any other is then not approved."""


class RejectRequest(DecisionRequest):
    """Turns down a release that waits in one environment."""

    event_type: ClassVar[str] = "towpath.rejection.requested.v1"


class CheckRequest(RolloutRequest):
    """Passes or fails one of an environment's `requireChecks` for a release."""

    event_type: ClassVar[str] = "towpath.check.requested.v1"

    name: Name
    passed: StrictBool
    url: Link | None = None
    """Where the test run or the ticket can be read."""


class AbortRequest(RolloutRequest):
    """Ends a rollout where it stands."""

    event_type: ClassVar[str] = "towpath.abort.requested.v1"


class RollbackRequest(AppRequest):
    """Returns an environment to a release that succeeded there."""

    event_type: ClassVar[str] = "towpath.rollback.requested.v1"

    environment: Name
    to: Version | None = None
    rollout: int | None = None
    """With `to`, an earlier rollout of that release than its last, which had other values."""
    clusters: list[Name] = Field(default_factory=list)
    override: bool = False
    """Go back across a release that is not reversible."""
    despite_recall: bool = False
    """Go back to a release that is recalled, or has a recalled image."""
    expect: str | None = Field(default=None, max_length=64)
    """The digest of what the asker saw in the environment. If that has changed, nothing is done."""


class RollbackDryRunRequest(RollbackRequest):
    """Has the agents plan a rollback, and changes nothing."""

    event_type: ClassVar[str] = "towpath.rollback-dry-run.requested.v1"


class RemoveRequest(AppRequest):
    """Uninstalls an app from an environment's targets, also from those that its pipeline no longer names."""

    event_type: ClassVar[str] = "towpath.removal.requested.v1"

    environment: Name
    clusters: list[Name] = Field(default_factory=list)
    namespaces: list[Name] = Field(default_factory=list)
    forget: bool = False
    """Only stop showing targets that were left behind, and delete nothing."""
    no_hooks: bool = False
    """Do not run Helm's delete hooks."""
    override: bool = False
    """Pass freezes."""


class RemoveDryRunRequest(RemoveRequest):
    """Has the agents plan a removal, and changes nothing."""

    event_type: ClassVar[str] = "towpath.removal-dry-run.requested.v1"


class SuspendRequest(AppRequest):
    """Stops repair and rollouts of an app in one environment. Rollbacks still pass."""

    event_type: ClassVar[str] = "towpath.suspension.requested.v1"

    environment: Name
    clusters: list[Name] = Field(default_factory=list)
    duration: Duration | None = None


class Lifting(Model):
    """Which freezes or suspensions to end. By default the asker's own."""

    ids: list[int] = Field(default_factory=list)
    """These, whoever made them. A freeze's id is its revision."""
    all: bool = False
    """Other people's too."""

    def ends(self, number: int, *, is_own: bool) -> bool:
        return self.all or (number in self.ids if self.ids else is_own)


class ResumeRequest(AppRequest, Lifting):
    """Ends the asker's own suspensions of an app in one environment."""

    event_type: ClassVar[str] = "towpath.resumption.requested.v1"

    environment: Name
    clusters: list[Name] = Field(default_factory=list)
    """Only those of exactly these clusters."""


class RecallRequest(AppRequest):
    """Stops a release everywhere, and rolls back the environments that hold it."""

    event_type: ClassVar[str] = "towpath.recall.requested.v1"

    version: Version
    lift: bool = False
    """End its recall instead."""


class ImageRecallRequest(Request):
    """Stops every release that has an image, in all apps, and rolls back the environments that hold it."""

    event_type: ClassVar[str] = "towpath.image-recall.requested.v1"

    digest: Annotated[str, *text_like(DIGEST_PATTERN, "a whole digest, like sha256:…")]
    lift: bool = False
    """End its recall instead."""


class TrustRequest(AppRequest):
    """Vouches for an origin commit."""

    event_type: ClassVar[str] = "towpath.trust.requested.v1"

    commit: FullCommit


class InviteRequest(Request):
    """Lets whoever has one key join one cluster, once."""

    event_type: ClassVar[str] = "towpath.invitation.requested.v1"

    cluster: Name
    labels: dict[str, str] = Field(default_factory=dict)
    invitation: PublicKey
    """The public half of the key in the token."""
    duration: Duration
    replace: bool = False
    """The cluster may exist, and then loses its keys."""


class JoinRequest(Request):
    """Registers an invited cluster's key. It is signed with the invitation's."""

    event_type: ClassVar[str] = "towpath.join.requested.v1"
    # The agent has stored the key, and asks again until it has an answer.
    can_be_withdrawn: ClassVar[bool] = False

    cluster: Name
    agent_key: PublicKey


def join_id_prefix(invitation: str) -> str:
    """How a server knows which answers an invitation may read."""
    return f"{invitation} "


class FreezeRequest(Request):
    """Stops rollouts of everything, an app or an environment."""

    event_type: ClassVar[str] = "towpath.freeze.requested.v1"

    app: Name | None = None
    environment: Name | None = None
    duration: Duration | None = None
    until: AwareDatetime | None = None
    """In place of `duration`."""


class UnfreezeRequest(Request, Lifting):
    """Ends the asker's own freezes of exactly this scope."""

    event_type: ClassVar[str] = "towpath.unfreeze.requested.v1"

    app: Name | None = None
    environment: Name | None = None


class SignOutRequest(Request):
    """Ends a person's session. Only a server sends it, in its own name."""

    event_type: ClassVar[str] = "towpath.sign-out.requested.v1"
    # If no coordinator answers now, the next one must still carry it out.
    can_be_withdrawn: ClassVar[bool] = False

    session: str = Field(max_length=64)
    name: ActorName
    until: AwareDatetime
    """When it would expire."""


class Answer(Model):
    accepted: bool
    message: str
    details: list[str] = Field(default_factory=list)
    mistakes: list[DocumentMistake] = Field(default_factory=list)
    rollout: int | None = None
    """The rollout that the request opened or concerns."""
    revision: int | None = None
    """The revision of the configuration that it made."""
    withdrawn: bool | None = None
    """True if its sender took it back before it was decided."""
    plan: PlanOrdered | None = None
    """The plan that it ordered."""


WITHDRAWN = Answer.model_construct(
    accepted=False, withdrawn=True, message="it was withdrawn before it was decided"
)


class Reply(Payload):
    """The coordinator's answer. Its key is the request's id."""

    event_type: ClassVar[str] = "towpath.request.replied.v1"

    request: str
    """The SHA-256 of the request's bytes, so that an answer cannot be taken for another's."""
    answer: Answer
    position: int = 0
    """The journal chain of the request's key shows the outcome from this entry on."""
    repeated: bool = False
    """The id was seen before, and this is the first answer again."""


class RequestTaken(Payload):
    """A coordinator is about to decide a request. A withdrawal that was stored before this is in time."""

    event_type: ClassVar[str] = "towpath.request.taken.v1"

    id: str

    @property
    def key(self) -> str:
        return f"_taken/{self.id}"


class RevisionAdopted(Payload):
    """A partition's owner now decides under this revision of the configuration, or a later one."""

    event_type: ClassVar[str] = "towpath.revision.adopted.v1"

    partition: int
    revision: int

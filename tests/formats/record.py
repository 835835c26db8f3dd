"""Writes this version's samples, once, when it is released: `make test ARGS=tests/formats/record.py`."""

import gzip
import json
from unittest import mock

import pytest

import towpath
from tests.agent.harness import config_map
from tests.client.audit.journals import Journal
from tests.formats.samples import COORDINATOR, FOLDER, settings_for, use_for
from tests.rules.commands import run
from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.signatures import Signer
from towpath.client.audit.export_file import line_of
from towpath.client.bus_follower import follow
from towpath.client.installation import find_installation
from towpath.client.journal.checkpoints import parts_of
from towpath.client.journal.parts import stored_as
from towpath.coordinator.process import provide_topics
from towpath.model.documents.notification import Bookmark, Notice, SenderClaim
from towpath.model.events.checks import CheckGiven, CheckVoided
from towpath.model.events.discovery import FeedChecked, SubscriptionAdvanced
from towpath.model.events.facts import ClusterInvited, JournalMoved, SessionEnded
from towpath.model.events.index import IndexPart
from towpath.model.events.plans import PlanReported
from towpath.model.events.request_catalog import Withdrawal
from towpath.model.events.requests import (
    Answer,
    CheckRequest,
    DiscoveryRequest,
    InviteRequest,
    JoinRequest,
    PlanRequest,
    RemoveRequest,
    Reply,
    RequestTaken,
    RevisionAdopted,
    SignOutRequest,
)
from towpath.model.events.roll_call import RollCall, RollCallPart
from towpath.model.events.routes import RoutesChanged
from towpath.model.events.storage import ExportSealed, ImportBegun, pieces_of
from towpath.model.state.app import CurrentVersions
from towpath.model.state.product import Bulletin

BEFORE_THE_CHECKPOINT = """
images registry.example.com/acme/web:stable
identity ann
  groups: [managers]
  roles: [read, {role: approve, apps: [shop]}]
identity serve
  speaksFor: [leads]
identity leads
  groups: [managers]
  roles: [approve, release]
  oidc: [{issuer: "https://login.example.com", audience: towpath, claims: {groups: leads}}]
healthrule databases
  {group: example.com, kind: Database, healthy: object.status.ready}
steptemplate note
  params: {text: {default: hello}}
  object: {apiVersion: v1, kind: ConfigMap, data: {text: "${{ params.text }}"}}
notification chat
  apprise: {secret: chat}
pipeline shop
  values: {replicas: 2}
  environments:
    - name: dev
      targets: [lab/shop]
      start: [{refs: ["contrib/*"], trust: [managers]}, {when: always}]
      afterRollout: [{use: note}]
    - name: prod
      targets: [us/shop, eu/shop]
      approval: {by: [managers]}
      soak: 1m
      rollout: {waves: [1], onFailure: rollback, timeout: 2m}
pipeline cart
  environments: [{name: dev, targets: [lab/cart, ap/cart], rollout: {timeout: 1m}}]
release shop 1 --origin-ref main --image registry.example.com/acme/web:1 --annotation ticket=7 --reason first
as ann approve shop 1 --env prod
wait 2m
release shop 2
as bob@example.com/leads approve shop 2 --env prod
wait 2m
fault 3 crashes eu
release shop 3
as ann approve shop 3 --env prod
wait 2m
release shop 4
as ann approve shop 4 --env prod
cluster eu --suspended
cluster eu
as ann reject shop 4 --env prod
as ann trust shop 0123456789012345678901234567890123456789
release cart 1
as bob@example.com/leads release cart 2
release cart 3
release cart 4
cluster store
  {via: https}
images acme/blog:1
pipeline blog
  environments:
  - name: prod
    targets: [lab/blog, {cluster: us, namespace: blog, values: {sidecar: "acme/log:7"}}]
    rollout: {quorum: 1}
fault b1 crashes us
release blog b1
images registry.example.com/acme/web:stable
"""
AFTER_IT = """
rollback cart --env dev --to 1 --reason regret
rollback shop --env prod --to 1
fault 5 hangs ap
release cart 5
agent ap stops
wait 10m
agent ap starts
fault 6 hangs
release cart 6
cluster ap --suspended
abort cart 6 --env dev
cluster ap
freeze cart --for 1h --reason audit
release cart 7
agent lab is-held
unfreeze cart
agent lab is-released
pipeline cart
  environments: [{name: dev, targets: [lab/cart]}]
remove cart --env dev --cluster ap --forget
promote cart 7 --env dev
release cart 8
promote cart 7 --env dev --prepare-only
agent lab stops
promote cart 7 --env dev
freeze cart
agent lab starts
unfreeze cart
images acme/cart:1
release cart 9 --image acme/cart:2
push
images acme/cart:3
release cart 10
pipeline cart
  environments: [{name: test, targets: [lab/cart]}]
suspend shop --env prod --cluster us --for 2h --reason debugging
resume shop --env prod --all
rollback cart --env test --dry-run
remove cart --env test --dry-run
release cart 11 --irreversible
recall cart 10 --reason leak
promote cart 10 --env test --prepare-only --despite-recall --reason reproducing
recall cart 10 --lift --reason mistaken
recall --image sha256:0000000000000000000000000000000000000000000000000000000000000000 --reason flaw
pipeline cart
  environments: [{name: test, targets: [lab/cart]}, {name: prod, targets: [us/cart], approval: {}}]
remove shop --env prod --reason over
pipeline mail
  environments:
  - {name: dev, targets: [lab/mail]}
  - {name: prod, targets: [us/mail], approval: {allowSelf: true}}
product office
  apps: [mail]
release mail 1
release office 1 --from dev
promote office 1 --env prod --prepare-only
approve office 1 --env prod
pipeline mail
  environments:
  - {name: dev, targets: [lab/mail]}
  - {name: prod, targets: [eu/mail], approval: {allowSelf: true}}
promote office 1 --env prod
approve office 1 --env prod
release blog b2
rollback blog --env prod --to b1
"""
_FILLER = "x" * 95_000
_NAMESPACES = ", ".join(f"wiki-{number}" for number in range(11))
WITH_AN_ENTRY_IN_PARTS = f"""
pipeline wiki
  environments:
  - {{name: dev, targets: [{{cluster: lab, namespaces: [{_NAMESPACES}], values: {{notice: {_FILLER}}}}}]}}
release wiki 1
"""
_WRITTEN = ("name", "namespace", "labels", "annotations")
_SESSION = {"session": "0" * 32, "name": "bob@example.com", "until": "2026-01-06T00:00:00Z"}
_FOUND = {"subscription": "image web", "basis": "0" * 12, "value": "1.2.0"}
_CHECK = {"version": "3", "environment": "prod", "name": "e2e"}
_ROLL_CALL = RollCall(
    heartbeats=[{"version": "0.5.0", "interval": "10s"}],
    senders={"eu": (0, 7, "2026-01-06T00:00:00Z")},
    feeds=[],
)
OTHER_PAYLOADS = [
    SignOutRequest(**_SESSION),
    SessionEnded(**_SESSION),
    RoutesChanged(via="https", added=["eu"], moved=["us"]),
    RollCallPart(offset=50, index=0, count=1, content=pieces_of(_ROLL_CALL.model_dump_json().encode())[0]),
    InviteRequest(cluster="eu", labels={"tier": "prod"}, invitation=COORDINATOR.public, duration="1h"),
    JoinRequest(cluster="eu", agent_key=COORDINATOR.public),
    ClusterInvited(
        invitation={
            "key": COORDINATOR.public,
            "cluster": "eu",
            "expires": "2026-01-06T00:00:00Z",
            "attribution": {"by": "admin", "at": "2026-01-05T23:00:00Z"},
        }
    ),
    Reply(request="0" * 64, answer=Answer(accepted=True, message="shop 1 was accepted"), position=3),
    Withdrawal(type=RemoveRequest.event_type, app="shop", request="0" * 64),
    RequestTaken(id="4711"),
    PlanRequest(app="shop", commit="feature", environments=["prod"]),
    PlanReported(app="shop", plan=4711, environment="prod", target="eu/shop", report={"phase": "void"}),
    DiscoveryRequest(app="shop", findings=[_FOUND | {"version": "1.2.0", "digests": ["sha256:" + "0" * 64]}]),
    SubscriptionAdvanced(**_FOUND, verdict="released", message="it was released as 1.2.0"),
    FeedChecked(by="discovery", feed="image acme/web", at="2026-01-05T23:00:00Z", within="3m", error="503"),
    RevisionAdopted(partition=0, revision=2),
    CurrentVersions(app="shop", versions={"dev": "1"}),
    Bulletin(app="shop", mark=(1, 7), current={"dev": "1"}),
    ImportBegun(),
    IndexPart(partition=0, name="_head", index=0, count=1, content=pieces_of(b"{}")[0]),
    JournalMoved(last_reports={"eu/shop": "2026-01-05T23:00:00Z"}),
    Notice(
        event="failed", summary="shop 3 failed in prod", app="shop", version="3", environment="prod", others=2
    ),
    Bookmark(offsets={0: 12}, silent=["eu"]),
    CheckRequest(**_CHECK, app="shop", passed=True, url="https://ci.example.com/runs/7"),
    CheckGiven(**_CHECK, result={"passed": True, "attribution": {"by": "ci", "at": "2026-01-05T23:00:00Z"}}),
    CheckVoided(**_CHECK, cause="ci may no longer give it"),
    SenderClaim(term=1, holder="web-0"),
]


@pytest.fixture
def folder():
    (folder := FOLDER / towpath.__version__).mkdir(parents=True, exist_ok=True)
    return folder


def _write_new(file, content):
    with file.open("xb") as new:
        new.write(content)


async def test_record_the_journal(folder, tmp_path):
    journal, settings = Journal(), settings_for(tmp_path / "bus.db")
    journal.signer = signer = Signer(COORDINATOR, "towpath", "towpath/coordinator")
    with mock.patch("towpath.rules.decide.RECENT_RELEASES", 1):
        checkpointed = len(journal.play(BEFORE_THE_CHECKPOINT).messages)
        journal.play(AFTER_IT + WITH_AN_ENTRY_IN_PARTS)
    payloads = [order for agent in journal.agents.values() for _, order in agent.topic if order]
    # Only the fullest order is kept, and that is no rollback.
    recalled = next(order.recalled for order in payloads if order.recalled)
    payloads = [order.model_copy(update={"recalled": recalled}) for order in payloads]
    journal.restore(len(journal.journal))
    run(journal, "wait 1m")

    async with open_bus(settings.bus) as bus:
        await provide_topics(settings, bus)
        async with bus.writer(0) as writer:
            await writer.commit(journal.messages[:checkpointed], {})
            async with follow(await find_installation(settings, bus)) as follower:
                parts = list(parts_of(follower.partition_states[0], 0))
            checkpoint = [signer.message(topics.CHECKPOINTS, "0", part, 0) for part in parts]
            stored = [part for one in journal.messages[checkpointed:] for part in stored_as(one, signer)]
            await writer.commit([*checkpoint, *stored], {})
    _write_new(folder / "bus.db.gz", gzip.compress((tmp_path / "bus.db").read_bytes()))

    payloads += [event.data for event in (*(event for _, event in journal.requests), *journal.statuses)]
    payloads += [*OTHER_PAYLOADS, journal.agents["lab"].heartbeat(), ExportSealed(heads=journal.heads)]
    messages = [*journal.messages[:checkpointed], *checkpoint, *stored]
    messages += [signer.message("samples", "sample", payload) for payload in payloads]
    messages = [one for one in messages if _FILLER.encode() not in one.value]
    fullest = {json.loads(one.value)["type"]: one for one in sorted(messages, key=lambda one: len(one.value))}
    _write_new(folder / "events.jsonl", b"".join(line_of(one) for _, one in sorted(fullest.items())))
    _write_new(folder / "export.jsonl.gz", gzip.compress(journal.export(tmp_path / "export").read_bytes()))
    current = {
        app: {name: one.current.version for name, one in state.environments.items() if one.current}
        for app, state in journal.partition_state.apps.items()
    }
    _write_new(folder / "current.json", json.dumps(current).encode() + b"\n")


async def test_record_a_target(folder, harness):
    use_for(harness, folder)
    harness.start()
    harness.repo.commit({"settings.yaml": config_map(colour="blue")})
    await harness.promote(version="1")
    harness.repo.commit({"settings.yaml": config_map(colour="green"), "new.yaml": config_map("new")})
    assert (await harness.promote(version="2")).report.phase == "succeeded"

    objects = [
        one
        for kind in ("secrets", "configmaps")
        for one in harness.cluster.list(kind, harness.namespace)
        if one["metadata"]["name"] != "kube-root-ca.crt"
    ]
    for one in objects:
        one["metadata"] = {key: value for key, value in one["metadata"].items() if key in _WRITTEN}
    _write_new(folder / "target.json", json.dumps(objects, indent=1).encode() + b"\n")

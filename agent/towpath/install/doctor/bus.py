"""The broker and its topics, with no more rights than the party is meant to have."""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping

from towpath.bus import topics
from towpath.bus.connection import open_bus
from towpath.bus.interface import Bus, Copies, MissingTopic, Partition, Topic, UnknownKey
from towpath.bus.signatures import Unacceptable, open_event
from towpath.client.installation import find_installation
from towpath.install.doctor.findings import CheckResult, failed, ok, party_of, skipped, warning
from towpath.install.doctor.index import check_index
from towpath.install.doctor.installation import check_installation
from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.model.events.promotion import Promotion
from towpath.runtime.settings.bus import BusSettings
from towpath.runtime.settings.process import Settings

_LOOPBACK = re.compile(r"kafka://((localhost|127\.[0-9.]+|\[::1\])(:[0-9]+)?,?)+")


async def check_bus(settings: Settings) -> AsyncIterator[CheckResult]:
    cluster = settings.agent.cluster
    try:
        async with open_bus(settings.bus, settings.key) as bus:
            await bus.describe([])
            yield _judge_transport(settings.bus)
            async for finding in _as_agent(settings, bus, cluster) if cluster else _as_other(settings, bus):
                yield finding
    except InputError as error:
        yield failed("broker", error, "correct the file or setting that this names")
    except UnknownKey as error:
        remedy = "add the key to an Identity, or to coordinator.admins of both coordinator and server"
        if cluster:
            remedy = f"add the key to the Cluster, or join anew: towpath invite {cluster} --replace"
        yield failed("broker", error, remedy)
    except TemporaryError as error:
        login = "HTTPS_PROXY" if settings.bus.is_relayed else "bus.sasl"
        yield failed(
            "broker", error, f"check bus.url, bus.tls and {login}, and any firewall or NetworkPolicy"
        )
    except PermanentError as error:
        acls = f"towpath topics --acls {party_of(settings)}"
        is_iam = settings.bus.sasl.mechanism == "AWS_MSK_IAM"
        rights = f"the IAM policy of `{acls} --msk-cluster ARN`" if is_iam else f"the ACLs of `{acls}`"
        remedy = f"check bus.tls and bus.sasl, and grant {rights}"
        if settings.bus.is_relayed:
            remedy = "check `key` and agent.cluster" if cluster else "check `key`, and its Identity's roles"
        yield failed("broker", error, remedy)


def _judge_transport(bus: BusSettings) -> CheckResult:
    if bus.is_relayed or bus.url.startswith("sqlite:") or _LOOPBACK.fullmatch(bus.url):
        return ok("broker", f"{bus.url} answers")
    if not bus.uses_tls:
        return warning("broker", f"{bus.url} answers, but anyone on the way can read along", "set bus.tls")
    if not bus.sasl.mechanism and not bus.tls.certificate_file:
        return warning(
            "broker", f"{bus.url} answers, and asks for no login", "turn on ACLs, and set bus.sasl"
        )
    return ok("broker", f"{bus.url} answers")


async def _as_agent(settings: Settings, bus: Bus, cluster: str) -> AsyncIterator[CheckResult]:
    name = topics.promotions(cluster)
    if missing := [one for one in (name, topics.STATUS, topics.HEARTBEATS) if not await _exists(bus, one)]:
        remedy = (
            f"configure the Cluster document{'' if settings.bus.is_relayed else ', with `via: bus`'}; "
            "`installation` and bus.prefix must be the coordinator's"
        )
        yield failed(
            "topics", f"there is no {', '.join(settings.bus.prefix + one for one in missing)}", remedy
        )
        return
    async with bus.reader({Partition(name): 0}) as reader:
        orders = [record async for record in reader.drain() if record.value is not None]
    yield ok("topics", f"{settings.bus.prefix}{name} can be read")
    if orders:
        try:
            open_event(orders[-1], settings.installation, settings.coordinator_keys, [Promotion])
            yield ok("coordinator", "its latest order is signed with one of coordinatorKeys")
        except Unacceptable as refusal:
            remedy = "compare `coordinatorKeys` and `installation` with an admin's settings"
            yield failed("coordinator", f"the latest order is refused: {refusal}", remedy)


async def _as_other(settings: Settings, bus: Bus) -> AsyncIterator[CheckResult]:
    if not await _exists(bus, topics.JOURNAL):
        is_first_start = party_of(settings) == "coordinator" and settings.bus.create_topics
        yield (warning if is_first_start else failed)(
            "topics",
            f"there is no {settings.bus.prefix}{topics.JOURNAL}",
            "start a coordinator, which creates the topics, or ask for those that `towpath topics` lists",
        )
        return
    installation = await find_installation(settings, bus)
    clusters: list[str] = []
    if settings.coordinator_keys:
        async for finding in check_installation(settings, installation, on_clusters=clusters.extend):
            yield finding
    async for finding in _check_topics(
        settings, bus, topics.required_topics(installation.partitions, clusters)
    ):
        yield finding
    if settings.coordinator_keys:
        yield await check_index(settings.bus, installation)


async def _check_topics(settings: Settings, bus: Bus, wanted: list[Topic]) -> AsyncIterator[CheckResult]:
    # First and alone, because everyone who may read the journal may ask this much.
    journal = await bus.copies([topics.JOURNAL])
    for finding in _judge_copies(settings.bus, journal):
        yield finding
    if settings.bus.is_relayed:
        yield skipped("topics", "a server does not show their settings", "run this with the coordinator's")
        return
    try:
        found = await bus.describe([topic.name for topic in wanted])
    except PermanentError:
        if party_of(settings) == "coordinator":
            raise
        yield skipped("topics", "this login may not read their settings", "run this with the coordinator's")
        return
    dangers = [(topic, danger) for topic in wanted for danger in topics.dangers(topic, found.get(topic.name))]
    for topic, danger in dangers:
        config = ",".join(f"{name}={value}" for name, value in topic.config.items())
        remedy = f"have it changed to fit; it needs {topic.partitions} partitions and {config}"
        yield failed("topics", f"{settings.bus.prefix}{topic.name}: {danger}", remedy)
    if not dangers:
        yield ok("topics", f"all {len(wanted)} exist and keep their records long enough")
    copies = await bus.copies([name for name in found if name != topics.JOURNAL])
    for finding in _judge_copies(settings.bus, copies):
        yield finding
    for name in journal.keys() & found.keys():
        if journal[name].assigned > 2 and found[name].config.get("min.insync.replicas") == "1":
            risk = "min.insync.replicas is 1, so a record may be confirmed while one broker has it"
            yield warning("topics", f"{settings.bus.prefix}{name}: {risk}", "have it set to 2")
    heartbeats = found[topics.HEARTBEATS].config if topics.HEARTBEATS in found else {}
    if int(heartbeats.get("segment.ms", 0)) > topics.LONGEST_SEGMENT:
        risk = (
            "segment.ms is over a day, so old heartbeats pile up and slow commands while no coordinator runs"
        )
        remedy = "have it set to 600000, or as low as this Kafka allows"
        yield warning("topics", f"{settings.bus.prefix}{topics.HEARTBEATS}: {risk}", remedy)


def _judge_copies(bus: BusSettings, found: Mapping[str, Copies]) -> Iterator[CheckResult]:
    alike = defaultdict(list)
    for name, copies in found.items():
        alike[copies].append(name)
    for copies, names in alike.items():
        subject = ", ".join(bus.prefix + name for name in names)
        remedy = (
            f"give each partition {copies.possible} replicas, with Kafka's kafka-reassign-partitions.sh"
            if copies.assigned < copies.possible
            else "bring the other brokers back"
        )
        if risk := topics.single_copy(copies):
            yield (failed if topics.JOURNAL in names else warning)("topics", f"{subject}: {risk}", remedy)
        elif copies.assigned < copies.possible:
            yield warning("topics", f"{subject}: has only {copies.assigned} replicas", remedy)


async def _exists(bus: Bus, topic: str) -> bool:
    try:
        return bool(await bus.partitions(topic))
    except MissingTopic:
        return False

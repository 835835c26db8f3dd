import shlex
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any

import typer

from towpath.bus import topics as layout
from towpath.bus.connection import open_bus
from towpath.bus.interface import Topic
from towpath.bus.topics import ProcessKind, Right, rights_of
from towpath.cli.options import ConfigFile, Format, Output
from towpath.cli.terminal.output import ExitCode, show, show_json, tell
from towpath.install.msk_policy import iam_policy
from towpath.model.documents.validation import checked_name
from towpath.model.errors import InputError, TowpathError
from towpath.runtime.lifetime import run_main
from towpath.runtime.settings.bus import BusSettings
from towpath.runtime.settings.loader import load_settings

commands = typer.Typer()

_ADD_ACL = 'kafka-acls.sh --bootstrap-server "$BROKER" --add --allow-principal "$PRINCIPAL"'


@commands.command()
def topics(
    cluster: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Include this cluster's topic. May be repeated.")
    ] = None,
    create: Annotated[bool, typer.Option("--create", help="Create the missing ones.")] = False,
    acls: Annotated[
        ProcessKind | None, typer.Option(help="Print the ACLs that this role needs instead.")
    ] = None,
    msk_cluster: Annotated[
        str | None, typer.Option(metavar="ARN", help="With --acls: print an IAM policy for this Amazon MSK.")
    ] = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Print the topics to ask a Kafka team for. It says which are missing or unsafe."""
    settings = load_settings(config)
    names = dict.fromkeys(cluster or filter(None, [settings.agent.cluster]))
    clusters = [checked_name("--cluster", name) for name in names]
    if acls is None and msk_cluster:
        raise InputError("--msk-cluster needs --acls")
    if acls is None:
        run_main(_survey(settings.bus, clusters, create, output))
    elif create:
        raise InputError("--create makes topics, not ACLs: leave out one of --create and --acls")
    elif acls is ProcessKind.AGENT and not clusters:
        raise InputError("--acls agent needs --cluster")
    elif msk_cluster:
        show_json(iam_policy(msk_cluster, rights_of(acls, settings.bus, clusters)))
    elif settings.bus.sasl.mechanism == "AWS_MSK_IAM":
        raise InputError("ACLs do not apply to an IAM login: add --msk-cluster ARN for an IAM policy")
    else:
        _show_rights(acls, rights_of(acls, settings.bus, clusters), output)


async def _survey(settings: BusSettings, clusters: Sequence[str], create: bool, output: Format) -> None:
    wanted = layout.all_topics(settings.partitions, clusters)
    try:
        if settings.is_relayed:
            raise InputError("a server does not show the topics: pass the coordinator's settings as --config")
        async with open_bus(settings) as bus:
            wanted = layout.all_topics(await layout.partition_count(bus, settings.partitions), clusters)
            if create:
                await bus.create(wanted)
            found = await bus.describe([topic.name for topic in wanted])
            copies = await bus.copies(list(found))
    except TowpathError:
        # Whoever has no access yet needs the list most.
        _show_topics([_row(settings, topic, "unknown", []) for topic in wanted], output)
        raise
    rows = []
    for topic in wanted:
        problems = list(layout.dangers(topic, found[topic.name])) if topic.name in found else []
        if topic.name in copies and (risk := layout.single_copy(copies[topic.name])):
            problems.append(risk)
        state = "missing" if topic.name not in found else "unsafe" if problems else "ok"
        rows.append(_row(settings, topic, state, problems))
    _show_topics(rows, output)
    if not clusters:
        tell("a cluster whose agent is on the bus itself needs a topic too: add --cluster NAME")
    if any(row["problems"] for row in rows):
        raise typer.Exit(ExitCode.FAILED)


def _row(settings: BusSettings, topic: Topic, state: str, problems: list[str]) -> dict[str, Any]:
    return {**asdict(topic), "name": settings.prefix + topic.name, "state": state, "problems": problems}


def _show_topics(rows: Sequence[dict[str, Any]], output: Format) -> None:
    if output is Format.JSON:
        show_json(rows)
        return
    width = max(len(row["name"]) for row in rows)
    show(f"{'TOPIC':{width}}  STATE    PARTITIONS  SETTINGS")
    for row in rows:
        config = " ".join(f"{name}={value}" for name, value in row["config"].items())
        show(f"{row['name']:{width}}  {row['state']:7}  {row['partitions']:<10}  {config}")
        for problem in row["problems"]:
            show(f"  {problem}")


def _show_rights(role: ProcessKind, rights: Sequence[Right], output: Format) -> None:
    if output is Format.JSON:
        show_json([asdict(right) for right in rights])
        return
    tell(f"set BROKER, and PRINCIPAL to the {role}'s, like User:towpath-{role}")
    for right in rights:
        arguments = [f"--{right.resource}", right.name, "--resource-pattern-type", right.pattern]
        arguments += [word for operation in right.operations for word in ("--operation", operation)]
        show(f"{_ADD_ACL} {shlex.join(arguments)}")

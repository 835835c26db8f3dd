"""Setting up, checking and retiring the parts of an installation."""

import shlex
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from towpath import __version__
from towpath.cli import completion
from towpath.cli import request_flags as flags
from towpath.cli.options import ConfigFile, Format, Output
from towpath.cli.request_flags import pairs
from towpath.cli.terminal.output import ExitCode, show, show_json, tell
from towpath.model.errors import InputError

commands = typer.Typer()
init = typer.Typer(no_args_is_help=True, help="Start an installation or an app.")
commands.add_typer(init, name="init")
_OWN_IMAGE = f"towpath:{__version__}"
_STARTER_IMAGE = "nginxinc/nginx-unprivileged:1.27"
_BUILD_IMAGE = "build the Containerfile, push it, and name that image under `images` in kustomization.yaml"
OwnImage = Annotated[
    str, typer.Option(metavar="REF", help="Towpath's image, as built from its Containerfile.")
]

if TYPE_CHECKING:
    from towpath.model.events.requests import Request


class KafkaLogin(StrEnum):
    SCRAM_SHA_512 = "SCRAM-SHA-512"
    SCRAM_SHA_256 = "SCRAM-SHA-256"
    PLAIN = "PLAIN"
    MUTUAL_TLS = "mTLS"
    OAUTHBEARER = "OAUTHBEARER"
    AWS_MSK_IAM = "AWS_MSK_IAM"


class Exposure(StrEnum):
    LOAD_BALANCER = "load-balancer"
    INGRESS = "ingress"


class StarterKind(StrEnum):
    KUSTOMIZE = "kustomize"
    HELM = "helm"


@init.command()
def installation(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty one.")],
    bus: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="kafka://HOST:PORT[,…], or sqlite:PATH on one host. By default it is on the hub's volume.",
        ),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--url", metavar="URL", help="Where agents and people reach the server from outside its cluster."
        ),
    ] = None,
    expose: Annotated[
        Exposure | None,
        typer.Option(help="For --url: ask for a load balancer, or leave TLS to an Ingress of yours."),
    ] = None,
    former: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="DIR", help="Copy this hub's folder, to move it to the Kafka of --bus."
        ),
    ] = None,
    name: Annotated[
        str,
        typer.Option("--name", metavar="NAME", help="Named in every event, and the start of every topic."),
    ] = "towpath",
    kafka_ca: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use TLS, and trust these authorities instead of the system's."),
    ] = None,
    kafka_login: Annotated[
        KafkaLogin | None, typer.Option(case_sensitive=False, help="Use TLS, and a login for each party.")
    ] = None,
    kafka_token_url: Annotated[
        str | None, typer.Option(metavar="URL", help="OAUTHBEARER: where clients get their tokens.")
    ] = None,
    kafka_scope: Annotated[str | None, typer.Option(metavar="TEXT", help="What they ask it for.")] = None,
    kafka_token_ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Further authorities to trust for it.")
    ] = None,
    kafka_extension: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="OAUTHBEARER: sent with each token. May be repeated."),
    ] = None,
    namespace: Annotated[
        str, typer.Option(metavar="NAME", help="For the coordinator, the server and discovery.")
    ] = "towpath",
    image: OwnImage = _OWN_IMAGE,
    output: Output = Format.TEXT,
) -> None:
    """Write a new installation's keys and manifests. They are for an admin, coordinators and servers."""
    from towpath.install.bus_access import BusAccess
    from towpath.install.endpoint import Endpoint
    from towpath.install.installation import EMBEDDED_BUS, found
    from towpath.install.kafka_overlay import copy_for_kafka, installation_in
    from towpath.model.documents.validation import checked_name

    address = EMBEDDED_BUS if bus is None else _checked_bus(bus)
    if former:
        if not address.startswith("kafka:"):
            raise InputError("--from needs --bus kafka://…")
        if url or expose or (name, namespace, image) != ("towpath", "towpath", _OWN_IMAGE):
            raise InputError("--from keeps the hub's --name, --namespace, --image, --url and --expose")
        name = installation_in(former)
    is_secured = bool(kafka_ca or kafka_login)
    mechanism = kafka_login.value if kafka_login else None
    extensions = pairs("--kafka-extension", "KEY=VALUE", kafka_extension)
    oauth = (kafka_token_url, kafka_scope, kafka_token_ca, extensions)
    access = BusAccess(address, f"{checked_name('--name', name)}.", is_secured, kafka_ca, mechanism, *oauth)
    access.check_oauth_flags()
    if is_secured and access.is_on_one_host:
        raise InputError("--kafka-ca and --kafka-login are for a kafka:// bus")
    if former:
        return _show(folder, copy_for_kafka(former, folder, access), output)
    is_local = access.is_on_one_host and bus is not None
    if is_local and (url or expose):
        raise InputError("--url and --expose are for a hub in a cluster; on one host, set `serve` instead")
    checked_name("--namespace", namespace)
    has_endpoint = url is not None or expose or bus is None
    endpoint = Endpoint(namespace, url and url.removesuffix("/"), expose) if has_endpoint else None
    steps = found(folder, name, access, endpoint, namespace=namespace, image=image)
    return _show(folder, [_BUILD_IMAGE] * (image == _OWN_IMAGE and not is_local) + steps, output)


def _checked_bus(text: str) -> str:
    from towpath.runtime.settings.loader import load_settings

    if text.startswith(("https:", "http:")):
        raise InputError("--bus: should be kafka://… or sqlite:…; the server's address is --url")
    try:
        return load_settings(None, {"TOWPATH_BUS_URL": text or " "}).bus.url
    except InputError as error:
        raise InputError(f"--bus: {str(error).partition('bus.url: ')[2]}") from None


@init.command()
def certificate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The installation's.")],
    host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A further name or address of the server. May be repeated."),
    ] = None,
) -> None:
    """Renew the server's certificate. The installation's authority signs it, so no agent changes."""
    from towpath.install.endpoint import renew_certificate

    show(renew_certificate(folder, host or []))
    tell(f"next: kubectl apply -k {shlex.quote(str(folder))}")


@init.command()
def app(
    name: Annotated[str, typer.Argument(metavar="APP", help="What to call it.")],
    env: Annotated[
        list[str],
        typer.Option(
            metavar="NAME=CLUSTER[/NAMESPACE][,…]",
            help="Once for each environment, in order. The namespace is APP-NAME by default.",
        ),
    ],
    renderer: Annotated[StarterKind, typer.Option(help="Overlays, or a chart.")] = StarterKind.KUSTOMIZE,
    image: Annotated[
        str, typer.Option(metavar="REF", help="One that serves HTTP on port 8080, and not as root.")
    ] = _STARTER_IMAGE,
    repo: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where agents read this checkout. By default its origin."),
    ] = None,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="In a Git checkout. By default ./APP.")
    ] = None,
    path: Annotated[
        str | None,
        typer.Option(
            "--path", metavar="PATH", help="The repository has its files there: only print the Pipeline."
        ),
    ] = None,
    output: Output = Format.TEXT,
) -> None:
    """Write a new app's files and its Pipeline."""
    from towpath.install.apps import NewApp, pipeline_for, start_app
    from towpath.runtime.lifetime import run_main

    new = NewApp(name, renderer.value, env, image, repo)
    if path is not None:
        if folder or (renderer, image, output) != (StarterKind.KUSTOMIZE, _STARTER_IMAGE, Format.TEXT):
            raise InputError("--path writes no files, so it takes no --folder, --renderer, --image or -o")
        return show(run_main(pipeline_for(new, path)).rstrip())
    folder = folder or Path(name)
    return _show(folder, run_main(start_app(folder, new)), output)


@init.command()
def steps(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...", help="argocd, flux-kustomization or flux-helmrelease. By default all."
        ),
    ] = None,
) -> None:
    """Print the StepTemplates that leave deploying to Argo CD or Flux."""
    from towpath.install.step_templates import shipped_templates

    show(shipped_templates(names or []).rstrip())


@commands.command()
def enrol(
    cluster: Annotated[str, typer.Argument(metavar="CLUSTER", help="What pipelines will call it.")],
    namespace: Annotated[
        list[str] | None,
        typer.Option("--namespace", "-n", metavar="NAME", help="One that it may deploy to. May be repeated."),
    ] = None,
    cluster_wide: Annotated[
        bool, typer.Option("--cluster-wide", help="Let it deploy to any namespace, and create them.")
    ] = False,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="For the Cluster document. May be repeated.")
    ] = None,
    registry: Annotated[
        str | None, typer.Option(metavar="HOST[/FOLDER]", help="The cluster's own, to import images into.")
    ] = None,
    repo: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Fetch only from here. May be repeated.")
    ] = None,
    branch: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Take only commits on it. May be repeated.")
    ] = None,
    images_from: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST[/FOLDER]", help="Take images only from here. May be repeated."),
    ] = None,
    agent_namespace: Annotated[
        str, typer.Option(metavar="NAME", help="Where the agent itself runs.")
    ] = "towpath-agent",
    image: OwnImage = _OWN_IMAGE,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new or empty one. By default ./CLUSTER.")
    ] = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Write a cluster's keys, manifests and Cluster document. It sends nothing."""
    from towpath.install.installation import Enrolment
    from towpath.install.installation import enrol as write_enrolment
    from towpath.model.documents.kinds import Metadata
    from towpath.model.documents.validation import checked_name
    from towpath.runtime.settings.loader import load_settings

    if bool(namespace) == cluster_wide:
        raise InputError("say where the agent may deploy: either --namespace NAME… or --cluster-wide")
    wanted = Enrolment(
        cluster=Metadata(name=checked_name("CLUSTER", cluster), labels=pairs("--label", "KEY=VALUE", label)),
        home=checked_name("--agent-namespace", agent_namespace),
        image=image,
        namespaces=[checked_name("--namespace", name) for name in dict.fromkeys(namespace or [])],
        registry=registry,
        repositories=repo or [],
        branches=branch or [],
        image_sources=images_from or [],
    )
    folder = folder or Path(cluster)
    steps = write_enrolment(folder, load_settings(config), wanted)
    _show(folder, [_BUILD_IMAGE] * (image == _OWN_IMAGE) + steps, output)


def _show(folder: Path, steps: list[str], output: Format) -> None:
    if output is Format.JSON:
        show_json({"folder": str(folder), "next": steps})
    else:
        show("\n".join([f"wrote {folder.resolve()}; next:", *(f"  {step}" for step in steps)]))


@commands.command()
def doctor(
    repo: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Also try this repository. May be repeated.")
    ] = None,
    image: Annotated[
        list[str] | None, typer.Option(metavar="REF", help="Also try this image. May be repeated.")
    ] = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Check all that these settings rely on. It says how to mend what is wrong."""
    from towpath.install.doctor.checks import examine
    from towpath.install.overlays import parse_image
    from towpath.runtime.lifetime import run_main
    from towpath.runtime.logging import configure_logging
    from towpath.runtime.settings.loader import load_settings

    settings, images = load_settings(config), [parse_image(text) for text in image or []]
    configure_logging(settings.log)
    findings = run_main(examine(settings, repo or [], images))
    if output is Format.JSON:
        show_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            show(f"{finding.state:8} {finding.area:12} {finding.message}")
            if finding.remedy:
                show(f"{'':21} next: {finding.remedy}")
    if any(finding.state == "failed" for finding in findings):
        raise typer.Exit(ExitCode.FAILED)


@commands.command()
def retire(
    cluster: Annotated[
        str,
        typer.Argument(
            metavar="CLUSTER", help="The name of its Cluster.", autocompletion=completion.clusters
        ),
    ],
    yes: flags.Yes = False,
    reason: flags.Reason = "",
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Delete a Cluster and forget its targets. Its agent lets go, and nothing is uninstalled."""
    from towpath.cli.requests import submit
    from towpath.cli.terminal.output import confirm
    from towpath.runtime.lifetime import run_main

    requests = run_main(_plan(config, cluster, reason))
    confirm(f"Retire {cluster}?", yes)
    submit(requests, config, output)


async def _plan(config: Path | None, cluster: str, reason: str) -> "list[Request]":
    """It can be run again, and then does what is left."""
    from towpath.cli.queries import looking_at
    from towpath.model.documents.validation import suggestion
    from towpath.model.events.configure import ConfigureRequest
    from towpath.model.events.requests import RemoveRequest
    from towpath.rules.rollout.removal import installed

    requests: list[Request] = []
    async with looking_at(config, None) as (_, follower):
        configuration, title = follower.configuration, f"Cluster/{cluster}"
        if cluster in configuration.clusters:
            requests.append(flags.checked(ConfigureRequest, documents=[], delete=[title], reason=reason))
        for app, state in sorted(follower.apps.items()):
            for name in state.environments:
                if there := [one for one in installed(state, name).values() if one.target.cluster == cluster]:
                    fields = {"app": app, "clusters": [cluster], "reason": reason}
                    requests += flags.for_each(RemoveRequest, [name], **fields, forget=True)
                    for one in there:
                        tell(f"{app} {one.version} of {name} goes on running in {one.target.name}, unwatched")
        if not requests:
            raise InputError(f"there is no Cluster {cluster}{suggestion(cluster, configuration.clusters)}")
        if owner := configuration.sets.get(title):
            tell(f"delete {title} from the files of the set {owner} too, or `configure` adds it again")
        for app in configuration.pipelines:
            if any(
                rule.cluster == cluster
                for one in configuration.environments(app).values()
                for rule in one.targets
            ):
                tell(f"the pipeline of {app} names {cluster}; take that out before you next configure it")
    return requests

"""Why a release is where it is, what it would change, and where a live object came from."""

from typing import Annotated

import typer

from towpath.cli import completion
from towpath.cli.options import ConfigFile, Format, Kubeconfig, KubeContext, Output, parse_moment
from towpath.cli.request_flags import (
    App,
    EveryTarget,
    OnlyClusters,
    OnlyEnvironments,
    OnlyNamespaces,
    Removal,
    Version,
)
from towpath.cli.terminal.output import show_json
from towpath.model.errors import InputError

commands = typer.Typer()
AnyVersion = Annotated[
    str | None,
    typer.Argument(
        metavar="VERSION",
        help="By default the one that is under way, or else the latest.",
        autocompletion=completion.versions,
    ),
]
_FOR_AN_APP = "{} is a product: --cluster and --namespace are for one of its apps"


@commands.command()
def why(
    app: App,
    version: AnyVersion = None,
    environments: OnlyEnvironments = None,
    clusters: OnlyClusters = None,
    namespaces: OnlyNamespaces = None,
    everything: EveryTarget = False,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Explain where a release stands. It shows every gate, what would open it, and any failure."""
    from towpath.cli.queries.releases import read_why
    from towpath.cli.terminal.products import product_why_lines
    from towpath.cli.terminal.screen import print_lines
    from towpath.cli.terminal.why import why_lines
    from towpath.runtime.lifetime import run_main
    from towpath.views.grouping import TargetFilter
    from towpath.views.why.gates import Why, narrowed
    from towpath.views.why.products import ProductWhy

    view = run_main(read_why(config, app, version, environments or []))
    only = TargetFilter.of(clusters, namespaces)
    if only and isinstance(view, ProductWhy):
        raise InputError(_FOR_AN_APP.format(app))
    if only and isinstance(view, Why):
        targets = (one.target for stop in view.environments if stop.rollout for one in stop.rollout.targets)
        only.require_among(targets, f"the rollouts of {app} {view.release.version}")
        view = narrowed(view, only)
    if output is Format.JSON:
        show_json(view.to_json())
    elif isinstance(view, ProductWhy):
        print_lines(product_why_lines(view, everything=everything))
    else:
        print_lines(why_lines(view, everything=everything, only=only))


@commands.command()
def diff(
    app: App,
    version: AnyVersion = None,
    environments: OnlyEnvironments = None,
    clusters: OnlyClusters = None,
    namespaces: OnlyNamespaces = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Show every diff, and name every target.")
    ] = False,
    removal: Removal = False,
    summary: Annotated[bool, typer.Option("--summary", help="List the objects without their diffs.")] = False,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Show what a release changes at each target. The agents found it by a dry run."""
    from towpath.cli.queries.releases import read_diff, read_removal
    from towpath.cli.terminal.diff import Extent
    from towpath.cli.terminal.groups import narrowing
    from towpath.cli.terminal.products import any_diff_lines
    from towpath.cli.terminal.screen import paragraphs, print_lines
    from towpath.runtime.lifetime import run_main
    from towpath.views.grouping import TargetFilter
    from towpath.views.why.diff import Diff

    only = TargetFilter.of(clusters, namespaces)
    view = run_main((read_removal if removal else read_diff)(config, app, version, environments or [], only))
    if isinstance(view, Diff):
        only.require_among(view.targets, f"the rollouts of {app} {view.version}")
    elif only:
        raise InputError(_FOR_AN_APP.format(app))
    if output is Format.JSON:
        show_json(view.to_json())
    else:
        extent = Extent.EVERY_TARGET if everything else Extent.FIRST_DIFFS
        # An approval covers every target, so it is not offered under the diff of some.
        lines = any_diff_lines(view, summary=summary, with_next=not only, extent=extent)
        # It quotes manifests, where a `?` for an accent would hide the change.
        print_lines(paragraphs([narrowing(only), lines]), encoding="utf-8")


@commands.command()
def changes(
    app: App,
    version: Version,
    environment: Annotated[
        str,
        typer.Option("--env", metavar="ENV", help="The environment.", autocompletion=completion.environments),
    ],
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Show the commits, images and releases between what an environment runs and this release."""
    from towpath.cli.queries.releases import read_changes
    from towpath.cli.terminal.diff import changes_lines
    from towpath.cli.terminal.screen import print_lines
    from towpath.runtime.lifetime import run_main

    view = run_main(read_changes(config, app, version, environment))
    if output is Format.JSON:
        show_json(view.to_json())
    else:
        print_lines(changes_lines(view))


@commands.command()
def where(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="IMAGE|DIGEST|COMMIT", help="Like acme/shop:1.4, or the first digits.", show_default=False
        ),
    ],
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="As it was then, like 2h or 2026-07-01T09:30.")
    ] = None,
    clusters: OnlyClusters = None,
    namespaces: OnlyNamespaces = None,
    everything: EveryTarget = False,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Find every target that runs an image or a commit. It says since when, and how it got there."""
    from towpath.cli.queries.history import read_whereabouts
    from towpath.cli.terminal.screen import print_lines
    from towpath.cli.terminal.surveys import where_lines
    from towpath.runtime.lifetime import run_main
    from towpath.views.grouping import TargetFilter

    only = TargetFilter.of(clusters, namespaces)
    view = run_main(read_whereabouts(config, subject, parse_moment("--at", at, ends_a_period=True), only))
    if output is Format.JSON:
        show_json(view.to_json())
    else:
        print_lines(where_lines(view, everything=everything, only=only))


@commands.command()
def trace(
    subject: Annotated[
        str, typer.Argument(metavar="KIND/NAME", help="As for kubectl, like deploy/web.", show_default=False)
    ],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="By default the context's.")
    ] = None,
    context: KubeContext = None,
    kubeconfig: Kubeconfig = None,
    config: ConfigFile = None,
    output: Output = Format.TEXT,
) -> None:
    """Follow a live object back to its release. It shows the commit, files, build and approvers."""
    kind, _, name = subject.partition("/")
    if not kind or not name or "/" in name:
        raise InputError(f"{subject!r} is not KIND/NAME, like deployment/web")

    from towpath.cli.live_objects import read_stamp
    from towpath.cli.queries.releases import read_trace
    from towpath.cli.terminal.screen import print_lines
    from towpath.cli.terminal.why import trace_lines
    from towpath.runtime.lifetime import run_main

    stamp = run_main(read_stamp(kubeconfig, context, namespace, kind, name))
    view = run_main(read_trace(config, stamp))
    if output is Format.JSON:
        show_json(view.to_json())
    else:
        print_lines(trace_lines(view))

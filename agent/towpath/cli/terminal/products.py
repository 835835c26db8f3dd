"""A product's `status`, `why` and `diff` for a terminal."""

from collections.abc import Sequence
from datetime import datetime

from rich.text import Text

from towpath.cli.terminal.diff import Extent, diff_lines
from towpath.cli.terminal.findings import finding_lines
from towpath.cli.terminal.groups import ALL, group_words
from towpath.cli.terminal.screen import Part, badge, line, next_line, paragraphs, table
from towpath.model.state.product import ProductRelease
from towpath.model.text.durations import moment
from towpath.model.text.wording import listing
from towpath.views.grouping import Group
from towpath.views.status.groups import MOST_APPS, group_members, group_products, product_in_words
from towpath.views.status.products import ProductEnvironmentStatus, ProductStatus
from towpath.views.why.diff import Diff
from towpath.views.why.product_diff import ProductDiff
from towpath.views.why.products import MemberView, ProductWhy


def product_blocks(products: list[ProductStatus], now: datetime, *, everything: bool) -> list[list[Text]]:
    groups = group_products(products, everything=everything)
    listed = [one.first for one in groups if one.is_single] if len(products) > MOST_APPS else products
    counts = table(_product_group(one) for one in groups if not one.is_single)
    return [*(product_status_lines(one, now) for one in listed), counts]


def _product_group(group: Group[ProductStatus]) -> list[Part]:
    words = "not alike" if group.is_mixed else product_in_words(group.first)
    names = "" if group.is_well else f"{listing(group.names)}; "
    look = "empty" if group.is_well else "warning"
    return [(group.title("product"), "bold"), badge(look, words), line(names, (ALL, "dim"))]


def product_status_lines(status: ProductStatus, now: datetime) -> list[Text]:
    names = [one.name.upper() for one in status.environments]
    row: list[Part] = [(status.product, "bold"), *map(_cell, status.environments)]
    findings = (one for there in status.environments for one in there.findings)
    return [*table([row], heading=["PRODUCT", *names]), *finding_lines(findings, now)]


def _cell(there: ProductEnvironmentStatus) -> Text:
    held = badge("partial", f"{there.current}, mixed") if there.differing else line(there.current or "-")
    if there.attempt_state is None:
        return held
    return line(held, "  ", badge(there.attempt_state, f"{there.attempt} {there.attempt_state}"))


def product_why_lines(why: ProductWhy, *, everything: bool = False) -> list[Text]:
    release = why.release
    rows = [
        (
            "released",
            f"{moment(release.attribution.at)} from {release.taken_from} {release.attribution.in_words}",
        ),
        *(("annotation", f"{key}={value}") for key, value in release.annotations.items()),
    ]
    head = table((((name, "dim"), words) for name, words in rows), indent=2)
    blocks = [[line((f"{why.product} {release.version}", "bold")), *head]]
    for stop in why.environments:
        approvals = (
            f"approved {moment(one.attribution.at)} {one.attribution.in_words}" for one in stop.approvals
        )
        blocks.append(
            [
                line((stop.environment, "bold"), "  ", badge(stop.state)),
                *member_lines(stop.members, everything=everything),
                *(line(words, indent=2) for words in approvals),
                *finding_lines(stop.findings, why.time, indent=2, hint=None if everything else ALL),
            ]
        )
    return paragraphs(blocks)


def member_lines(members: Sequence[MemberView], *, everything: bool = True) -> list[Text]:
    if everything or len(members) <= MOST_APPS:
        return table(map(_member, members), indent=2)
    return table(map(_member_group, group_members(members)), indent=2)


def _member(one: MemberView) -> list[Part]:
    has = "" if one.current == one.version else f"has {one.current or 'nothing'}"
    return [(str(one.step), "dim"), one.app, one.version, badge(one.state), (has, "dim"), one.message]


def _member_group(group: Group[MemberView]) -> list[Part]:
    one = group.first
    if group.is_single:
        return _member(one)
    step = "" if group.is_mixed else str(one.step)
    has = "" if group.is_mixed or one.current == one.version else "have another release, or none"
    return [
        (step, "dim"),
        group.title("app"),
        "",
        badge(one.state),
        (has, "dim"),
        group_words(group, one.message),
    ]


def any_diff_lines(
    diff: Diff | ProductDiff, *, summary: bool, with_next: bool = True, extent: Extent = Extent.EVERY_DIFF
) -> list[Text]:
    if isinstance(diff, Diff):
        return diff_lines(diff, summary=summary, with_next=with_next, extent=extent)
    blocks = []
    for there in diff.environments:
        title = f"{diff.product} {diff.version} in {there.environment}"
        blocks.append([line((title, "bold"), "  ", badge(there.state)), *member_lines(there.members)])
        blocks += [
            diff_lines(
                Diff(app=one.app, version=one.version, environments=[one.diff]),
                summary=summary,
                extent=extent,
            )
            for one in there.members
            if one.diff
        ]
        blocks.append([next_line(remedy, 0) for remedy in there.next if with_next])
    return paragraphs(blocks)


def product_release_lines(releases: list[ProductRelease]) -> list[Text]:
    rows: list[list[Part]] = [
        [
            (one.version, "bold"),
            moment(one.attribution.at),
            one.attribution.by,
            one.taken_from,
            ", ".join(f"{app} {version}" for app, version in one.members.items()),
        ]
        for one in releases
    ]
    return table(rows, heading=["RELEASE", "AT", "BY", "FROM", "MEMBERS"])

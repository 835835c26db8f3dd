"""A plan or report, from the chains that it rests on."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from towpath.client.audit.chains import Chains
from towpath.model.errors import InputError
from towpath.model.events.facts import TargetsTransferred
from towpath.views.reports.evidence import Entry
from towpath.views.reports.output import AnyDocument, compile_document
from towpath.views.reports.product import MemberDocument, product_release_in, view_product_document


async def document_of(
    read: Callable[[str, str | None], Awaitable[Chains]],
    kind: Literal["plan", "result"],
    name: str,
    version: str,
    environments: Sequence[str],
    until: int | None = None,
    revision: int | None = None,
) -> AnyDocument:
    """`name` is an app's or a product's, whose members are read after it so that none is behind."""

    async def of_app(chains: Chains, version: str, revision: int | None = None) -> MemberDocument:
        return await asyncio.to_thread(
            compile_document,
            kind,
            version,
            environments,
            chains.entries,
            chains.last_hash,
            chains.system,
            revision,
            chains.start,
        )

    if not (chains := await read(name, version if until is None else None)).entries:
        raise InputError(f"the journal has no release of {name}")
    if release := product_release_in(chains.entries, version):
        if until is not None or revision is not None:
            raise InputError(
                "--until and --revision are for one app; for a product, keep an export and give --from"
            )
        members, transfers = [], list[Entry]()
        for app, own in release.members.items():
            if not (of_member := await read(app, own)).entries:
                raise InputError(f"the journal has no release of {app}, which is part of {name} {version}")
            members.append(await of_app(of_member, own))
            transfers += (one for one in of_member.entries if isinstance(one.data, TargetsTransferred))
        return view_product_document(
            kind, release, environments, chains.entries, chains.last_hash, members, transfers
        )
    if until is not None:
        if until > len(chains.entries):
            raise InputError(f"--until: the chain of {name} ends at entry {len(chains.entries)}")
        chains = chains.until(until)
        revision = chains.entries[-1].revision if revision is None else revision
    return await of_app(chains, version, revision)

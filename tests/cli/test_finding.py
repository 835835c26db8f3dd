"""The flags that find one app, cluster or namespace among many."""

import asyncio

from tests.cli.test_on_call import deliver


async def test_commands_are_narrowed_to_some_targets_and_refuse_a_name_that_fits_none(hub, towpath):
    await deliver(hub, "1")

    status, why, diff, *misspelt = await asyncio.gather(
        towpath("status", "sh*", "--cluster", "u*", "-o", "json"),
        towpath("why", "shop", "--cluster", "lab", "--all"),
        towpath("diff", "shop", "-n", "prod", "--all"),
        *(towpath(command, "shop", "--cluster", "su") for command in ("status", "why", "diff")),
        towpath("status", "x*"),
        towpath("where", "acme/web", "--cluster", "su"),
    )

    assert [one["name"] for one in status.json["apps"][0]["environments"]] == ["prod"]
    assert [one["name"] for one in status.json["clusters"]] == ["us"]
    assert why.out.startswith("only the targets that match lab/*\n")
    assert ("lab/dev" in why.out, "us/prod" in why.out) == (True, False)
    assert ("lab/dev" in diff.out, "us/prod" in diff.out) == (False, True)
    assert [(one.code, "matches" in one.err) for one in misspelt] == [(2, True)] * 5

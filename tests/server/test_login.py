"""`towpath login` and `towpath logout`, as commands, with a real provider."""

import asyncio
import json
import os
import pty
import re
import stat
import sys
from pathlib import Path

import pytest

from tests.server.harness import ServerHarness
from tests.server.provider import visitor
from towpath.bus.keys import PrivateKey
from towpath.client.installation import connect
from towpath.client.invitations import InvitationToken, join
from towpath.client.login import log_in, log_in_with
from towpath.install.invitations import new_token
from towpath.model.errors import InputError, PermanentError
from towpath.model.events import facts
from towpath.runtime.settings.client import ServerSettings
from towpath.runtime.settings.loader import load_settings
from towpath.runtime.settings.logins import logins_file, read_logins
from towpath.runtime.tls import trusting
from towpath.sandbox.clusters import write_server_identity


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv("ACTIONS_ID_TOKEN_REQUEST_URL", raising=False)
    return {"XDG_CONFIG_HOME": str(tmp_path / "config")}


def code_on(page):
    return re.search(r'id="code">(.*?)<', page.text)[1]


async def log_in_as(server, name, url=None, alter=lambda code: code):
    async def ask(address):
        async with visitor(server) as browser:
            return alter(code_on(await browser.sign_in(name, address)))

    return await log_in(ServerSettings(url=url or server.url), lambda attempt: attempt.by_pasting(ask))


async def whoami(**variables):
    async with connect(load_settings(None, {**os.environ, **variables})) as installation:
        return (await installation.server.whoami()).name


async def test_a_machine_with_no_browser_logs_in_through_a_private_ca_and_out(
    server, provider, home, tmp_path
):
    tls = write_server_identity(tmp_path)
    await provider.start(serve={"certificateFile": tls.certificate, "keyFile": tls.key})
    keyboard, terminal = pty.openpty()
    command = await asyncio.create_subprocess_exec(
        *(Path(sys.executable).with_name("towpath"), "login", server.url, "--ca-file", "ca.crt"),
        stdin=terminal,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=home,
        process_group=0,
    )
    server.processes.append(command)
    address = re.search(r"https://\S+", (await command.stderr.readuntil(b"hidden): ")).decode())[0]
    async with visitor(server, trusting(tls.authority)) as browser:
        code = code_on(await browser.sign_in("ann", address))
        assert browser.token is None
        cookie = (await browser.sign_in("ann")).headers["set-cookie"]
        assert all(part in cookie for part in ("__Host-towpath-token=", "HttpOnly", "Secure", "SameSite=lax"))
        planted = {"cookie": f"towpath-token={browser.token}"}
    # As long as some providers' codes, and longer than a terminal's line.
    await asyncio.to_thread(os.write, keyboard, f"{code:>5000}\r".encode())
    out, _ = await command.communicate()
    os.close(keyboard), os.close(terminal)

    assert out.decode().startswith(f"logged in to {server.url} as ann@example.com, until ")
    assert stat.S_IMODE(logins_file().stat().st_mode) == 0o600
    provider.pass_minutes(6)
    frozen = await server.run("towpath", "freeze", "shop", "--reason", "audit", **home)
    assert frozen.code == 0, frozen.err
    assert (await server.facts(facts.FreezeSet, "_system"))[0].freeze.attribution.by == "ann@example.com"

    token = read_logins().servers[server.url].token
    assert (await server.run("towpath", "logout", **home)).out == f"logged out of {server.url}\n"
    async with visitor(server, trusting(tls.authority)) as thief:
        copy = await thief.call("GET", "/v1/identity", headers={"authorization": f"Bearer {token}"})
        assert copy.message == "the session was signed out"
        assert "towpath-renew" not in (await thief.call("GET", "/", headers=planted)).headers
    assert token not in logins_file().read_text()
    with pytest.raises(InputError, match="no settings"):
        load_settings(None)


async def test_a_person_invites_with_the_keys_that_they_name_and_the_ca_of_their_login(
    server, provider, home, tmp_path
):
    tls = write_server_identity(tmp_path)
    await provider.start(serve={"certificateFile": tls.certificate, "keyFile": tls.key})
    await provider.admit("owners", "sre", roles=["identities"])
    async with visitor(server, trusting(tls.authority)) as browser:
        await browser.sign_in("ann")
        session = browser.token
    with pytest.raises(PermanentError, match=r"not trusted.*--ca-file"):
        await log_in_with(ServerSettings(url=server.url), session)
    for ca_file in (tls.authority, None):
        assert (
            await log_in_with(ServerSettings(url=server.url, ca_file=ca_file), session) == "ann@example.com"
        )
    settings = server.hub.settings
    with pytest.raises(InputError, match="set TOWPATH_COORDINATOR_KEYS and TOWPATH_INSTALLATION"):
        new_token(load_settings(None), "eu")

    pinned = {"TOWPATH_COORDINATOR_KEYS": ",".join(settings.coordinator_keys)}
    invited = await server.run(
        "towpath", "invite", "eu", TOWPATH_INSTALLATION=settings.installation, **pinned, **home
    )

    assert f"url={server.url}" in invited.err
    token = InvitationToken.parse(invited.out)
    assert token.membership.authorities == tls.authority.read_text()
    key = PrivateKey().public
    await join(settings, token, key)
    joined = (await server.facts(facts.ConfigurationChanged, "_system"))[-1]
    assert (joined.documents[0].spec.keys, joined.attribution.by) == ([key], "ann@example.com")
    assert joined.attribution.person.identities == ["on-call", "owners"]


async def test_a_login_is_renewed_once_goes_only_to_its_server_and_yields_to_settings(server, provider):
    await provider.start()
    await log_in_as(server, "bob")
    earlier = read_logins().servers[server.url].token
    await log_in_as(server, "ann")
    assert "signed out" in (await server.get("/v1/identity", earlier)).message

    for _ in range(2):
        provider.pass_minutes(6)
        assert await asyncio.gather(*(whoami() for _ in range(4))) == ["ann@example.com"] * 4
    assert await whoami(TOWPATH_SERVER_URL=f"{server.url}/") == "ann@example.com"
    assert await whoami(TOWPATH_SERVER_TOKEN=await server.enrol("robot")) == "robot"
    assert load_settings(None, {**os.environ, "TOWPATH_BUS_URL": "sqlite:other"}).server.url is None
    with pytest.raises(InputError, match="needs a token"):
        await whoami(TOWPATH_SERVER_URL=server.url.replace("127.0.0.1", "localhost"))

    provider.pass_minutes(12 * 60)
    with pytest.raises(PermanentError, match=f"has expired; run `towpath login {server.url}`"):
        await whoami()
    logins_file().write_text('{"servers": "MARKER"}')
    with pytest.raises(
        InputError, match=r"logins\.json: is damaged; delete it, and run `towpath login` again$"
    ):
        await whoami()


async def test_a_code_is_good_only_for_the_command_and_the_server_that_asked(server, provider):
    with pytest.raises(PermanentError, match="--with-token"):
        await log_in_as(server, "ann")
    await provider.start()
    with pytest.raises(InputError, match=f"signs people in only at {server.url}"):
        await log_in_as(server, "ann", server.url.replace("127.0.0.1", "localhost"))
    with pytest.raises(InputError, match="not the code of this login"):
        await log_in_as(server, "ann", alter=lambda code: code[1:])

    async with visitor(server) as browser:
        code = code_on(await browser.sign_in("ann", f"/sign-in/start?challenge={'a' * 43}")).partition(".")[2]
    stolen = await server.call("POST", "/v1/session", json={"code": code, "secret": "a" * 43})
    assert (stolen.status, read_logins().servers) == (401, {})


async def test_a_token_can_be_kept_for_each_server(server, home):
    other = ServerHarness(server.hub, server.session)
    await other.start()
    token = await server.enrol("robot", "read")

    async def keep(url, token):
        script = 'echo "$TOKEN" | towpath login "$URL" --with-token -o json'
        return json.loads((await server.run("sh", "-c", script, TOKEN=token, URL=url, **home)).out)

    try:
        assert "no Identity has this token" in (await keep(other.url, "towpath_wrong"))["error"]
        assert [(await keep(one.url, token))["name"] for one in (other, server)] == ["robot"] * 2
        left = await server.run("towpath", "logout", **home)
        assert ("is still valid" in left.out, f"still logged in to {other.url}" in left.err) == (True, True)
        assert (read_logins().current, await whoami(TOWPATH_SERVER_URL=other.url)) == (None, "robot")
    finally:
        await other.stop()

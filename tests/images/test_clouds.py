"""The clouds' registries, played by local ones behind the test's proxy. moto plays ECR's API."""

import asyncio
import json
import os
from functools import partial

import boto3
import pytest
from botocore.exceptions import ClientError
from moto import mock_aws

from tests.images.clouds import stand_in_helpers
from tests.images.network import proxied_network
from tests.images.proxy import refusal
from tests.images.registries import CLOUD_HOSTS, ECR, PASSWORD, USER, crane, place, placer, pod, push
from towpath.images import cloud_logins, ecr
from towpath.install.doctor.dependencies import check_registries
from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.model.text.image_reference import ImageReference
from towpath.runtime.cache import TokenCache
from towpath.runtime.settings.registry import RegistrySettings
from towpath.runtime.subprocesses import Finished


@pytest.fixture
def helpers(tmp_path, monkeypatch):
    return stand_in_helpers(tmp_path / "helpers", monkeypatch)


@pytest.fixture
async def network(monkeypatch, helpers, private):
    async with proxied_network(monkeypatch) as network:
        network.hosts = dict.fromkeys(CLOUD_HOSTS, private.address)
        yield network


@pytest.fixture
def image(source, team):
    push(f"{source}/{team}/api:1")
    return f"{source}/{team}/api:1"


@pytest.mark.parametrize("host", CLOUD_HOSTS)
async def test_a_clouds_registry_needs_no_configuration(network, helpers, private, image, host, tmp_path):
    (tmp_path / "config.json").write_text('{"credsStore": "knows-no-cloud"}')
    store = helpers.folder / "docker-credential-knows-no-cloud"
    store.write_text("#!/bin/sh\necho 'credentials not found in native keychain'; exit 1\n")
    store.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(helpers.folder), prepend=os.pathsep)
        config = tmp_path if host == ECR else None
        [use] = (
            await place(placer(url=host, caFile=private.certificate, dockerConfig=config), pod(image))
        ).uses

    assert use.runs_as.startswith(host)
    assert helpers.calls == [f"{CLOUD_HOSTS[host]} get {host}"]


async def test_no_helper_runs_for_a_public_image_a_configured_login_or_a_lookalike(
    network, helpers, private, source, image, tmp_path
):
    lookalike = "acme.azurecr.io.example.test"
    network.hosts |= {"gcr.io": source, lookalike: private.address}
    (tmp_path / "config.json").write_text(json.dumps({"auths": {ECR: {"username": USER, "password": "old"}}}))
    agent = placer(insecure=["gcr.io", lookalike], dockerConfig=tmp_path, caFile=private.certificate)

    assert (await place(agent, pod(image.replace(source, "gcr.io")))).uses
    for host in (ECR, lookalike):
        with pytest.raises(PermanentError, match="UNAUTHORIZED"):
            await place(agent, pod(f"{host}/api:1"))
    assert helpers.calls == []


async def test_a_login_is_renewed_when_it_is_refused_and_when_it_is_old(
    network, helpers, private, monkeypatch
):
    agent, absent, now = placer(caFile=private.certificate), pod(f"{ECR}/absent:1"), 0
    monkeypatch.setattr(cloud_logins, "_logins", TokenCache(lambda: now))
    helpers.give("expired-marker")
    with pytest.raises(PermanentError, match="UNAUTHORIZED"):
        await place(agent, absent)
    helpers.give(PASSWORD)
    # A helper whose service is away is not waited for at every call, and the old login goes on.
    for seconds, calls in [(0, 2), (179, 2), (1, 3), (3600, 4), (1, 4)]:
        if (now := now + seconds) > 3600:
            helpers.do("echo 'no such host'; exit 1")
        with pytest.raises(PermanentError, match="it does not exist"):
            await place(agent, absent)
        assert len(helpers.calls) == calls


@pytest.mark.parametrize(
    ("cause", "kind"), [("no identity", PermanentError), ("dial tcp: i/o timeout", TemporaryError)]
)
async def test_a_helper_that_fails_says_why_without_secrets(
    network, helpers, private, monkeypatch, cause, kind
):
    monkeypatch.setenv("AZURE_CLIENT_SECRET", "secret-marker")
    helpers.do(f'echo "{cause} at https://a:marker@idp.test/token?code=marker, $AZURE_CLIENT_SECRET"; exit 1')

    with pytest.raises(kind, match=f"docker-credential-acr-env found no login: {cause}") as caught:
        await place(placer(caFile=private.certificate), pod("acme.azurecr.io/api:1"))
    assert "marker" not in str(caught.value)


@pytest.fixture
def repositories(network, own_proxy, monkeypatch):
    """Makes `own_proxy` an ECR, and gives a function that lists its repositories."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)

    def names():
        return [one["repositoryName"] for one in client.describe_repositories()["repositories"]]

    async def only_created(request):
        if request.path == "/v2/" or any(request.path.startswith(f"/v2/{name}/") for name in names()):
            return None
        return refusal(404, "NAME_UNKNOWN", "The repository does not exist in the registry")

    own_proxy.intercept, network.hosts[ECR] = only_created, own_proxy.address
    with mock_aws():
        client = boto3.client("ecr", "eu-west-1")
        yield names


async def test_ecr_gets_its_repository_created(repositories, image, own):
    [use] = (await place(placer(url=f"{ECR}/apps", insecure=[ECR]), pod(image))).uses
    copy = ImageReference.parse(use.runs_as)
    await ecr.create_repository(copy)

    assert repositories() == [copy.path]
    assert crane("digest", use.runs_as.replace(ECR, own)) == use.digest


@pytest.mark.parametrize(
    ("code", "kind", "said"),
    [
        ("AccessDeniedException", PermanentError, "allow ecr:CreateRepository"),
        ("ThrottlingException", TemporaryError, "ThrottlingException"),
    ],
)
async def test_a_repository_that_cannot_be_created_says_why(
    repositories, image, monkeypatch, code, kind, said
):
    real = boto3.Session.client

    def refuse(**_):
        raise ClientError({"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": 400}}, "Create")

    def client(*arguments, **options):
        made = real(*arguments, **options)
        made.create_repository = refuse
        return made

    monkeypatch.setattr(boto3.Session, "client", client)
    with pytest.raises(kind, match=said):
        await place(placer(url=ECR, insecure=[ECR]), pod(image))


async def test_doctor_creates_nothing_in_ecr_and_names_a_missing_extra(repositories, monkeypatch):
    async def states():
        settings = RegistrySettings(url=ECR, insecure=[ECR])
        return [finding.state async for finding in check_registries(settings, [])]

    def missing(extra):
        raise InputError(f"this needs the extra {extra}")

    assert (await states(), repositories()) == (["ok", "ok"], [])
    monkeypatch.setattr(ecr, "require_extra", missing)
    assert await states() == ["ok", "warning"]


async def test_a_refusal_that_comes_late_does_not_cost_another_login(helpers):
    is_logged_in = asyncio.Event()

    async def call(logins, is_late=False):
        if is_late:
            await is_logged_in.wait()
        if logins:
            is_logged_in.set()
            return Finished(0, b"", "")
        return Finished(1, b"", f"Error: GET https://{ECR}/v2/: UNAUTHORIZED")

    calls = (partial(call, is_late=True), call)
    results = await asyncio.gather(*(cloud_logins.with_cloud_logins([ECR], None, one) for one in calls))

    assert [one.code for one in results] == [0, 0]
    assert helpers.calls == [f"{CLOUD_HOSTS[ECR]} get {ECR}"]

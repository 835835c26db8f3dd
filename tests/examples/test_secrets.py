"""Secret values reach the cluster, and nothing else."""

import base64
import json
import secrets

import pytest
import yaml
from aiokafka import AIOKafkaConsumer

from tests.examples.apps import WebApp, configure
from tests.support.services import run
from tests.support.waiting import complete, eventually, until


@pytest.fixture
def age_recipient(sandbox, tmp_path):
    """The public half of a key that only lab's agent has."""
    key, settings_file = tmp_path / "age.key", sandbox.folder / "parts/agent-lab/towpath.yaml"
    run("age-keygen", "-o", key)
    original = settings_file.read_text()
    settings = yaml.safe_load(original)
    settings["agent"]["render"] = {"ageKeyFile": str(key)}
    settings_file.write_text(yaml.safe_dump(settings))
    try:
        sandbox.kill("agent-lab")
        sandbox.start("agent-lab")
    finally:
        settings_file.write_text(original)
    return run("age-keygen", "-y", key).strip()


def test_secret_and_decrypted_values_are_in_no_diff_log_or_event(sandbox, tmp_path, age_recipient):
    app = WebApp(sandbox, tmp_path)
    dev, keyless = app.target("lab", "dev"), app.target("us", "prod")
    configure(sandbox, app.pipeline(dev={"targets": [dev]}, prod={"targets": [keyless], "start": "manual"}))
    hidden, told = [], []

    def release(version):
        plain, encrypted, public = (f"marker{secrets.token_hex(8)}" for _ in range(3))
        hidden.extend((plain, encrypted))
        app.commit(
            plain=_secret("plain", plain),
            encrypted=_encrypted(_secret("encrypted", encrypted), age_recipient),
            settings=app.config_map(banner=public),
        )
        told.append(app.ship(version).text)
        assert [_password(app.get(dev, "secret", name)) for name in ("plain", "encrypted")] == hidden[-2:]
        return public

    release("1")
    public = release("2")
    diff = app.towpath("diff", "2", "--env", "dev").text
    for shown in (public, "Secret/plain", "Secret/encrypted", "password"):
        assert shown in diff

    hidden.append(tampered := f"marker{secrets.token_hex(8)}")
    app.kubectl(dev, "patch", "secret", "encrypted", "-p", json.dumps({"stringData": {"password": tampered}}))
    until(lambda: _password(app.get(dev, "secret", "encrypted")) != tampered)
    until(lambda: "Secret/encrypted" in app.towpath("history").stdout)

    refused = app.towpath("promote", "2", "--env", "prod", "--wait", expect=1).text
    assert "encrypted.yaml: cannot decrypt" in refused
    assert app.objects(keyless, "deployments,secrets") == []

    places = {
        "the commands' output": "".join([*told, diff, refused]),
        "the bus": complete(_everything_on(sandbox.variables["SANDBOX_KAFKA"])),
        **{log.name: sandbox.log(log.stem) for log in (sandbox.folder / "logs").glob("*.log")},
    }
    assert public in places["the bus"]
    forms = [form for value in hidden for form in (value, base64.b64encode(value.encode()).decode())]
    assert [place for place, text in places.items() if any(form in text for form in forms)] == []


def _secret(name, password):
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name},
        "stringData": {"password": password},
    }


def _encrypted(manifest, recipient):
    flags = ("--age", recipient, "--encrypted-regex", "^stringData$", "--filename-override", "secret.json")
    return json.loads(run("sops", "encrypt", *flags, "/dev/stdin", stdin=json.dumps(manifest)))


def _password(secret):
    return base64.b64decode(secret["data"]["password"]).decode()


async def _everything_on(broker):
    """Through a client and not from the broker's files, which may be compressed."""
    async with AIOKafkaConsumer(
        bootstrap_servers=broker, auto_offset_reset="earliest", fetch_max_wait_ms=50
    ) as consumer:
        consumer.subscribe(await consumer.topics())
        partitions = await eventually(consumer.assignment)
        await consumer.seek_to_beginning(*partitions)
        records = []
        for partition, end in (await consumer.end_offsets(list(partitions))).items():
            while await consumer.position(partition) < end:
                records += (await consumer.getmany(partition, timeout_ms=100)).get(partition, ())
    return "\n".join(repr((record.key, record.value, record.headers)) for record in records)
